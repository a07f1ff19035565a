#include "lib/common/measure.h"

#include "lib/common/openzl_headers.h"
#include "lib/common/zstd_headers.h"

enum thaw_status measure_frames(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                enum thaw_size_kind *kind)
{
    if (format == THAW_FORMAT_AUTO)
        format = openzl_recognises(bytes, size) ? THAW_FORMAT_OPENZL : THAW_FORMAT_ZSTD;
    *decoded = 0;
    *kind = THAW_SIZE_UNKNOWN;
    switch (format) {
    case THAW_FORMAT_ZSTD:
        return zstd_measure(bytes, size, decoded, kind);
    case THAW_FORMAT_OPENZL:
        return openzl_measure(bytes, size, decoded, kind);
    default:
        return THAW_OK;
    }
}
