#include "lib/framing/token_frames.h"

#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"
#include "lib/framing/snappy_headers.h"

/* numcodecs and python-lz4 put a raw block's decoded size before it. */
static enum thaw_status read_lz4_size(struct token_cursor *cursor, const uint8_t *bytes, uint64_t size,
                                      struct token_unit *unit)
{
    if (!token_unit_has(unit, sizeof(uint32_t), size))
        return THAW_E_TRUNCATED;
    struct token_frame frame = { .content_size = read_le(bytes, sizeof(uint32_t)), .has_content_size = true };
    return frame.content_size <= INT32_MAX ? token_start_frame(cursor, unit, TOKEN_IN_RAW_BLOCK, frame)
                                           : THAW_E_FRAME_HEADER;
}

static enum thaw_status read_frame_start(enum thaw_format format, struct token_cursor *cursor, const uint8_t *bytes,
                                         uint64_t size, struct token_unit *unit)
{
    switch (format) {
    case THAW_FORMAT_LZ4:
        return lz4_read_frame_header(cursor, bytes, size, unit);
    case THAW_FORMAT_LZ4_BLOCK:
        return token_start_frame(cursor, unit, TOKEN_IN_RAW_BLOCK, (struct token_frame){ 0 });
    case THAW_FORMAT_LZ4_SIZED:
        return read_lz4_size(cursor, bytes, size, unit);
    case THAW_FORMAT_SNAPPY:
        return snappy_read_preamble(cursor, bytes, size, unit);
    default:
        return snappy_read_identifier(cursor, bytes, size, unit);
    }
}

enum thaw_status token_read_unit(enum thaw_format format, struct token_cursor *cursor, const uint8_t *bytes,
                                 uint64_t size, bool input_ends, struct token_unit *unit)
{
    *unit = (struct token_unit){ .kind = TOKEN_INPUT_END };
    bool has_end_mark = cursor->phase == TOKEN_IN_FRAME && format == THAW_FORMAT_LZ4;
    if (cursor->phase == TOKEN_BETWEEN_FRAMES) {
        /* The writers of framed Snappy make no bytes of no content. */
        if (size == 0 && (cursor->past_first_frame || format == THAW_FORMAT_SNAPPY_FRAMED))
            return THAW_OK;
        enum thaw_status status = read_frame_start(format, cursor, bytes, size, unit);
        return status == THAW_E_UNKNOWN_FORMAT && cursor->past_first_frame ? THAW_E_TRAILING_DATA : status;
    }
    if (cursor->phase == TOKEN_IN_RAW_BLOCK) {
        unit->kind = TOKEN_RAW_BLOCK;
        return THAW_OK;
    }
    if (cursor->phase == TOKEN_AFTER_RAW_BLOCK || (size == 0 && input_ends && !has_end_mark))
        return token_end_frame(cursor, unit, 0);
    return format == THAW_FORMAT_LZ4 ? lz4_read_block_header(cursor, bytes, size, unit)
                                     : snappy_read_chunk_header(cursor, bytes, size, unit);
}

/* A declared size that the blocks cannot reach is refused, so that a forged header makes nobody allocate more than
 * the input could decode to. */
enum thaw_status token_measure(enum thaw_format format, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                               enum thaw_size_kind *kind)
{
    struct token_cursor cursor = { 0 };
    struct token_unit unit;
    uint64_t at = 0, bound = 0;
    *decoded = 0;
    *kind = THAW_SIZE_EXACT;
    do {
        enum thaw_status status = token_read_unit(format, &cursor, bytes + at, size - at, true, &unit);
        if (status != THAW_OK || unit.skipped > size - at - unit.size)
            return status != THAW_OK ? status : THAW_E_TRUNCATED;
        at += (uint64_t)unit.size + unit.skipped;
        bound += unit.bound;
        if (unit.kind == TOKEN_RAW_BLOCK) {
            if (size == 0)
                return THAW_E_TRUNCATED;
            bound = token_output_bound(format, size - at);
            at = size;
            cursor.phase = TOKEN_AFTER_RAW_BLOCK;
        }
        if ((unit.kind == TOKEN_BLOCK || unit.kind == TOKEN_RAW_BLOCK) && !unit.exact && !cursor.frame.has_content_size)
            *kind = THAW_SIZE_BOUND;
        if (unit.kind == TOKEN_FRAME_END) {
            if (cursor.frame.content_size > bound)
                return THAW_E_CONTENT_SIZE;
            *decoded += cursor.frame.has_content_size ? cursor.frame.content_size : bound;
            bound = 0;
        }
    } while (unit.kind != TOKEN_INPUT_END);
    return THAW_OK;
}
