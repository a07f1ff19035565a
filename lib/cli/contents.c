#include "lib/cli/contents.h"

#include "lib/base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int read_up_to(int fd, size_t most, struct contents *contents)
{
    size_t capacity = 0;
    while (contents->size < most) {
        if (contents->size == capacity) {
            capacity = min_u64(most, max_u64(2 * capacity, 64 * KIB));
            uint8_t *grown = realloc(contents->data, capacity);
            if (!grown)
                return ENOMEM;
            contents->data = grown;
        }
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, contents->data + contents->size, capacity - contents->size));
        if (got <= 0)
            return got ? errno : 0;
        contents->size += got;
    }
    return 0;
}

int read_descriptor(int fd, size_t limit, enum excess excess, struct contents *contents)
{
    *contents = (struct contents){ 0 };
    struct stat status;
    if (excess == EXCESS_REFUSED && fstat(fd, &status) == 0 && (uint64_t)status.st_size > limit)
        return EFBIG;

    int error = read_up_to(fd, excess == EXCESS_REFUSED ? limit + 1 : limit, contents);
    if (!error && contents->size > limit)
        error = EFBIG;
    if (error) {
        free(contents->data);
        *contents = (struct contents){ 0 };
    }
    return error;
}

int read_path(const char *path, size_t limit, enum excess excess, struct contents *contents)
{
    if (strcmp(path, "-") == 0)
        return read_descriptor(STDIN_FILENO, limit, excess, contents);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    int error = read_descriptor(fd, limit, excess, contents);
    close(fd);
    return error;
}
