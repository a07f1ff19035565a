#include "lib/cli/thaw/magic.h"

#include "lib/common/bytes.h"
#include "lib/common/openzl_headers.h"
#include "lib/common/zstd_headers.h"

#include <string.h>
#include <unistd.h>

#define MAGIC(bytes) (bytes), sizeof(bytes) - 1
#define NOT_DECODED(name) .remark = "; it is " name " data, which thaw does not decode"
#define ZLIB .remark = "; if it is zlib data, give --format zlib"

static const struct {
    const char *magic;
    size_t size;
    struct kind kind;
} kinds[] = {
    { MAGIC("\x04\x22\x4d\x18"), { .format = THAW_FORMAT_LZ4 } },
    { MAGIC("\x02\x21\x4c\x18"), { .format = THAW_FORMAT_LZ4 } },
    { MAGIC("\xff\x06\x00\x00sN"), { .format = THAW_FORMAT_SNAPPY_FRAMED } },
    { MAGIC("\x1f\x8b"), { .format = THAW_FORMAT_GZIP } },
    { MAGIC("\xfd\x37zXZ\x00"), { NOT_DECODED("xz"), .never_plain = true } },
    { MAGIC("\x5d\x00\x00"), { NOT_DECODED("lzma"), .never_plain = true } },
    { MAGIC("BZh"), { NOT_DECODED("bzip2") } },
    { MAGIC("PK\x03\x04"), { NOT_DECODED("zip") } },
    { MAGIC("PK\x05\x06"), { NOT_DECODED("zip") } },
    { MAGIC("PK\x07\x08"), { NOT_DECODED("zip") } },
    { MAGIC("7z\xbc\xaf\x27\x1c"), { NOT_DECODED("7z") } },
    { MAGIC("Rar!\x1a\x07"), { NOT_DECODED("rar") } },
    { MAGIC("LZIP"), { NOT_DECODED("lzip") } },
    { MAGIC("\x89LZO\x00"), { NOT_DECODED("lzop") } },
    { MAGIC("\x1f\x9d"), { NOT_DECODED("compress (.Z)") } },
    { MAGIC("\x82SNAPP"), { NOT_DECODED("snappy-java") } },
    { MAGIC("\x25\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.5"), .never_plain = true } },
    { MAGIC("\x26\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.6"), .never_plain = true } },
    { MAGIC("\x27\xb5\x2f\xfd"), { NOT_DECODED("zstd 0.7"), .never_plain = true } },
    { MAGIC("\x78\x01"), { ZLIB } },
    { MAGIC("\x78\x5e"), { ZLIB } },
    { MAGIC("\x78\x9c"), { ZLIB } },
    { MAGIC("\x78\xda"), { ZLIB } },
};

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

static struct kind find_kind(const struct head *head)
{
    struct zstd_frame_header frame;
    if (head->size >= ZSTD_MAGIC_BYTES &&
        zstd_read_frame_header(head->bytes, head->size, &frame) != THAW_E_UNKNOWN_FORMAT)
        return (struct kind){ .format = THAW_FORMAT_ZSTD };
    if (head->size >= sizeof(uint32_t) && openzl_recognises(head->bytes, head->size))
        return (struct kind){ .format = THAW_FORMAT_OPENZL };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (head->size >= kinds[i].size && memcmp(head->bytes, kinds[i].magic, kinds[i].size) == 0)
            return kinds[i].kind;
    return (struct kind){ 0 };
}

struct kind kind_of(const struct head *head)
{
    struct kind kind = find_kind(head);
    kind.remark = kind.remark ? kind.remark : "";
    return kind;
}
