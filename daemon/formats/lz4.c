/* LZ4's frames, its raw blocks, and what others put around those. */
#include "cl/lz4/rules.h"
#include "daemon/formats/token_planner.h"
#include "daemon/formats/token_reader.h"
#include "lib/framing/jvm_headers.h"

#include <endian.h>
#include <lz4.h>
#include <lz4frame.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

static size_t encode_frame(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    LZ4F_preferences_t preferences = { .frameInfo = { .contentChecksumFlag = LZ4F_contentChecksumEnabled,
                                                      .blockChecksumFlag = LZ4F_blockChecksumEnabled } };
    size_t frame_size = LZ4F_compressFrame(frame, room, plain, size, &preferences);
    return LZ4F_isError(frame_size) ? 0 : frame_size;
}

static size_t encode_block(const uint8_t *plain, size_t size, uint8_t *block, size_t room)
{
    return (size_t)LZ4_compress_default((const char *)plain, (char *)block, (int)size, (int)room);
}

static void put_lz4_java_header(uint8_t *header, size_t length, size_t size, uint32_t checksum)
{
    const uint32_t fields[] = { htole32((uint32_t)length), htole32((uint32_t)size), htole32(checksum) };
    memcpy(header, LZ4_JAVA_MAGIC, LZ4_JAVA_MAGIC_BYTES);
    header[LZ4_JAVA_MAGIC_BYTES] = LZ4_JAVA_COMPRESSED | 0x0F; /* blocks of any size */
    memcpy(header + LZ4_JAVA_MAGIC_BYTES + 1, fields, sizeof fields);
}

/* Its checksum is the only thing of the other containers that the kernels see. */
static size_t encode_lz4_java(const uint8_t *plain, size_t size, uint8_t *frame, size_t room)
{
    const size_t headers = (size_t)2 * LZ4_JAVA_HEADER_BYTES;
    size_t length = room > headers ? encode_block(plain, size, frame + LZ4_JAVA_HEADER_BYTES, room - headers) : 0;
    if (length == 0)
        return 0;
    XXH32_state_t hash;
    XXH32_reset(&hash, LZ4_JAVA_SEED);
    XXH32_update(&hash, plain, size);
    put_lz4_java_header(frame, length, size, XXH32_digest(&hash) & LZ4_JAVA_CHECKSUM_MASK);
    put_lz4_java_header(frame + LZ4_JAVA_HEADER_BYTES + length, 0, 0, 0);
    return headers + length;
}

const struct format lz4_format = { THAW_FORMAT_LZ4, &token_planner_class, token_peek, .encode = encode_frame };
const struct format lz4_block_format = { THAW_FORMAT_LZ4_BLOCK, &token_planner_class, token_peek,
                                         .encode = encode_block };
const struct format lz4_sized_format = { THAW_FORMAT_LZ4_SIZED, &token_planner_class, token_peek, .encode = NULL };
const struct format lz4_java_format = { THAW_FORMAT_LZ4_JAVA, &token_planner_class, token_peek,
                                        .encode = encode_lz4_java };
const struct format hadoop_lz4_format = { THAW_FORMAT_HADOOP_LZ4, &token_planner_class, .peek = token_peek };
const struct format mozlz4_format = { THAW_FORMAT_MOZLZ4, &token_planner_class, .peek = token_peek };
