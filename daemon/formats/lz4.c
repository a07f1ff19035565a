/* LZ4's frames, and its raw blocks. */
#include "daemon/formats/token_planner.h"
#include "daemon/formats/token_reader.h"

#include <lz4.h>
#include <lz4frame.h>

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

const struct format lz4_format = { THAW_FORMAT_LZ4, &token_planner_class, token_peek, .encode = encode_frame };
const struct format lz4_block_format = { THAW_FORMAT_LZ4_BLOCK, &token_planner_class, token_peek,
                                         .encode = encode_block };
const struct format lz4_sized_format = { THAW_FORMAT_LZ4_SIZED, &token_planner_class, token_peek, .encode = NULL };
