/* LZ4's frames, and its raw blocks. */
#include "daemon/formats/tokens/planner.h"
#include "lib/framing/lz4_headers.h"

#include <lz4.h>
#include <lz4frame.h>

TOKEN_HEADER_FUNCTIONS(frame, THAW_FORMAT_LZ4)
TOKEN_HEADER_FUNCTIONS(block, THAW_FORMAT_LZ4_BLOCK)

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

const struct format lz4_format = {
    .id = THAW_FORMAT_LZ4,
    .name = "lz4",
    .recognises = lz4_recognises,
    .peek = peek_frame,
    .measure = measure_frame,
    .encode = encode_frame,
    .planner = &token_planner_class,
};

const struct format lz4_block_format = {
    .id = THAW_FORMAT_LZ4_BLOCK,
    .name = "lz4-block",
    .peek = peek_block,
    .measure = measure_block,
    .encode = encode_block,
    .planner = &token_planner_class,
};
