/* OpenZL as the service sees it, and the frame with which a device is tried. */
#include "daemon/formats/format.h"
#include "daemon/formats/openzl/checksums.h"
#include "daemon/formats/openzl/planner.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define LONG_VARINT_BYTES 5

static struct first_frame peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    (void)format;
    struct openzl_frame_header frame;
    bool valid = openzl_read_frame_header(bytes, size, &frame, NULL) == THAW_OK;
    return (struct first_frame){ .content_size = valid ? frame.decoded_size : 0 };
}

/* The format lets a varint be longer than it needs to be. */
static void write_long_varint(uint8_t *field, uint64_t value)
{
    for (unsigned i = 0; i < LONG_VARINT_BYTES; i++)
        field[i] = (uint8_t)((value >> 7 * i & 0x7F) | (i < LONG_VARINT_BYTES - 1 ? 0x80 : 0));
}

/* A frame of version 21, with a content checksum and one serial output. */
struct sample_header {
    uint8_t frame[6], size[LONG_VARINT_BYTES];
    uint8_t graph[13], stored_size[LONG_VARINT_BYTES];
    uint8_t numbers_header, delta_header, zstd_width;
};

/* One chunk: zstd, then its bytes as numbers, then their running sums, then those as bytes. */
static size_t encode(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    struct sample_header header = {
        .frame = { 0xD5, 0xA5, 0xB1, 0xD7, 0x01, 0x01 },
        .graph = { 5, 1, 0, 0x96, 0x12, 0x24, 0x06, 0, 0, 0, 0, 0, 0 }, /* four nodes, of ids 22, 10, 1 and 9 */
        .zstd_width = 1,
    };
    size_t zstd_at = sizeof header - ZSTD_MAGIC_BYTES, tail = OPENZL_CHECKSUM_BYTES + 1;
    uint8_t *deltas = size > 0 && room > sizeof header + tail ? malloc(size) : NULL;
    if (!deltas)
        return 0;
    for (size_t i = 1; i < size; i++)
        deltas[i - 1] = plain[i] - plain[i - 1];
    size_t packed = ZSTD_compress(frame + zstd_at, room - zstd_at - tail, deltas, size - 1, 1);
    free(deltas);
    if (ZSTD_isError(packed))
        return 0;
    write_long_varint(header.size, size + 1);
    write_long_varint(header.stored_size, 1 + packed - ZSTD_MAGIC_BYTES);
    header.delta_header = plain[0];
    memcpy(frame, &header, sizeof header);
    uint64_t checksum_and_end = openzl_checksum(plain, size);
    for (size_t i = 0; i < tail; i++)
        frame[zstd_at + packed + i] = (uint8_t)(checksum_and_end >> 8 * i);
    return zstd_at + packed + tail;
}

const struct format openzl_format = { THAW_FORMAT_OPENZL, &openzl_planner_class, peek, encode, .device_only = true };
