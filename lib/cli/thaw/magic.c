#include "lib/cli/thaw/magic.h"

#include "lib/common/bytes.h"
#include "lib/common/gzip_headers.h"
#include "lib/common/lz4_headers.h"
#include "lib/common/openzl_headers.h"
#include "lib/common/snappy_headers.h"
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
} others[] = {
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

static enum thaw_format format_of(const struct head *head)
{
    struct zstd_frame_header frame;
    if (head->size >= GZIP_MAGIC_BYTES && gzip_recognises(head->bytes, head->size))
        return THAW_FORMAT_GZIP;
    if (head->size < sizeof(uint32_t))
        return THAW_FORMAT_AUTO;
    if (zstd_read_frame_header(head->bytes, head->size, &frame) != THAW_E_UNKNOWN_FORMAT)
        return THAW_FORMAT_ZSTD;
    if (lz4_recognises(head->bytes, head->size))
        return THAW_FORMAT_LZ4;
    if (snappy_recognises(head->bytes, head->size))
        return THAW_FORMAT_SNAPPY_FRAMED;
    return openzl_recognises(head->bytes, head->size) ? THAW_FORMAT_OPENZL : THAW_FORMAT_AUTO;
}

struct kind kind_of(const struct head *head)
{
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (head->size >= others[i].size && memcmp(head->bytes, others[i].magic, others[i].size) == 0)
            return others[i].kind;
    return (struct kind){ .format = format_of(head), .remark = "" };
}
