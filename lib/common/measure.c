#include "lib/common/measure.h"

#include "lib/common/gzip_headers.h"
#include "lib/common/lz4_headers.h"
#include "lib/common/openzl_headers.h"
#include "lib/common/snappy_headers.h"
#include "lib/common/zstd_headers.h"

/* Input that is in no format goes to zstd, which says what is wrong with it. */
static enum thaw_format detect(const uint8_t *bytes, uint64_t size)
{
    uint64_t at = pass_skippable_frames(bytes, size);
    if (at == size)
        return THAW_FORMAT_ZSTD;
    if (lz4_recognises(bytes + at, size - at))
        return THAW_FORMAT_LZ4;
    if (gzip_recognises(bytes, size))
        return THAW_FORMAT_GZIP;
    if (snappy_recognises(bytes, size))
        return THAW_FORMAT_SNAPPY_FRAMED;
    return openzl_recognises(bytes, size) ? THAW_FORMAT_OPENZL : THAW_FORMAT_ZSTD;
}

enum thaw_status measure_frames(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                enum thaw_size_kind *kind)
{
    if (format == THAW_FORMAT_AUTO)
        format = detect(bytes, size);
    *decoded = 0;
    *kind = THAW_SIZE_UNKNOWN;
    switch (format) {
    case THAW_FORMAT_ZSTD:
        return zstd_measure(bytes, size, decoded, kind);
    case THAW_FORMAT_OPENZL:
        return openzl_measure(bytes, size, decoded, kind);
    case THAW_FORMAT_LZ4:
    case THAW_FORMAT_LZ4_BLOCK:
    case THAW_FORMAT_SNAPPY:
    case THAW_FORMAT_SNAPPY_FRAMED:
        return token_measure(format, bytes, size, decoded, kind);
    case THAW_FORMAT_GZIP:
        return gzip_measure(bytes, size, decoded, kind);
    default:
        return THAW_OK;
    }
}
