/* Raw Snappy, its framing format, and what others put around its blocks. */
#include "daemon/formats/snappy.h"

#include "cl/snappy/rules.h"
#include "daemon/formats/token_planner.h"
#include "daemon/formats/token_reader.h"
#include "lib/base/bytes.h"
#include "lib/framing/snappy_headers.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <snappy-c.h>
#include <string.h>

uint32_t snappy_checksum(const uint8_t *bytes, size_t size)
{
    return snappy_masked(~crc32_iscsi((uint8_t *)bytes, (int)size, ~0u));
}

static size_t encode_raw(const uint8_t *plain, size_t size, uint8_t *block, size_t room)
{
    return snappy_compress((const char *)plain, size, (char *)block, &room) == SNAPPY_OK ? room : 0;
}

static size_t encode_framed(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    size_t end = SNAPPY_IDENTIFIER_BYTES;
    if (room < end)
        return 0;
    memcpy(frame, SNAPPY_IDENTIFIER, end);
    for (size_t at = 0; at < size; at += SNAPPY_LARGEST_CHUNK) {
        uint32_t header[2];
        size_t length = min_u64(size - at, SNAPPY_LARGEST_CHUNK), start = end + sizeof header;
        size_t encoded = start < room ? encode_raw(plain + at, length, frame + start, room - start) : 0;
        if (encoded == 0)
            return 0;
        header[0] = htole32((uint32_t)(SNAPPY_CHECKSUM_BYTES + encoded) << 8);
        header[1] = htole32(snappy_checksum(plain + at, length));
        memcpy(frame + end, header, sizeof header);
        end = start + encoded;
    }
    return end;
}

const struct format snappy_format = { THAW_FORMAT_SNAPPY, &token_planner_class, token_peek, .encode = encode_raw };
const struct format snappy_framed_format = { THAW_FORMAT_SNAPPY_FRAMED, &token_planner_class, token_peek,
                                             .encode = encode_framed };
const struct format snappy_java_format = { THAW_FORMAT_SNAPPY_JAVA, &token_planner_class, .peek = token_peek };
const struct format hadoop_snappy_format = { THAW_FORMAT_HADOOP_SNAPPY, &token_planner_class, .peek = token_peek };
