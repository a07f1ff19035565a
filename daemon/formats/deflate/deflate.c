/* gzip, zlib and raw Deflate, as the service sees them. */
#include "daemon/formats/deflate/planner.h"
#include "daemon/formats/format.h"

#include <libdeflate.h>

#define SAMPLE_LEVEL 6

/* One work-group parses a member, at about the pace of one core. */
#define SERIAL_NS_PER_INPUT_BYTE 8

typedef size_t compress_function(struct libdeflate_compressor *compressor, const void *plain, size_t size, void *frame,
                                 size_t room);

static struct first_frame peek_member(const uint8_t *bytes, uint64_t size)
{
    uint64_t stated = gzip_stated_member_size(bytes, size);
    return (struct first_frame){ .history = DEFLATE_WINDOW,
                                 .serial_ns = (stated ? stated : size) * SERIAL_NS_PER_INPUT_BYTE };
}

static enum thaw_status has_no_size(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    (void)bytes;
    (void)size;
    *decoded = 0;
    *kind = THAW_SIZE_UNKNOWN;
    return THAW_OK;
}

static size_t encode_with(compress_function *function, const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(SAMPLE_LEVEL);
    size_t encoded = compressor ? function(compressor, plain, size, frame, room) : 0;
    libdeflate_free_compressor(compressor);
    return encoded;
}

static size_t encode_gzip(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_gzip_compress, plain, size, frame, room);
}

static size_t encode_zlib(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_zlib_compress, plain, size, frame, room);
}

static size_t encode_deflate(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    return encode_with(libdeflate_deflate_compress, plain, size, frame, room);
}

const struct format gzip_format = {
    .id = THAW_FORMAT_GZIP,
    .name = "gzip",
    .recognises = gzip_recognises,
    .peek = peek_member,
    .measure = gzip_measure,
    .encode = encode_gzip,
    .planner = &deflate_planner_class,
};

const struct format zlib_format = {
    .id = THAW_FORMAT_ZLIB,
    .name = "zlib",
    .peek = peek_member,
    .measure = has_no_size,
    .encode = encode_zlib,
    .planner = &deflate_planner_class,
};

const struct format deflate_format = {
    .id = THAW_FORMAT_DEFLATE,
    .name = "deflate",
    .peek = peek_member,
    .measure = has_no_size,
    .encode = encode_deflate,
    .planner = &deflate_planner_class,
};
