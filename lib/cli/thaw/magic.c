#include "lib/cli/thaw/magic.h"

#include "lib/base/bytes.h"

#include <string.h>
#include <unistd.h>

struct head head_of(const uint8_t *bytes, size_t size)
{
    struct head head = { .size = min_u64(size, HEAD_SIZE) };
    memcpy(head.bytes, bytes, head.size);
    return head;
}

struct head head_of_file(int fd)
{
    struct head head;
    ssize_t size = pread(fd, head.bytes, sizeof head.bytes, 0);
    head.size = size > 0 ? (size_t)size : 0;
    return head;
}

struct identity kind_of(const struct head *head)
{
    return identify_head(head->bytes, head->size);
}
