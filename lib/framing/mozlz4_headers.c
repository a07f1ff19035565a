#include "lib/framing/mozlz4_headers.h"

#include "lib/base/bytes.h"

enum {
    HEADER_BYTES = sizeof MOZLZ4_MAGIC + sizeof(uint32_t),
    LARGEST_CONTENT = 0x7E000000 /* that liblz4 compresses */
};

bool mozlz4_recognises(const uint8_t *bytes, uint64_t size)
{
    return may_begin_with(bytes, size, MOZLZ4_MAGIC, sizeof MOZLZ4_MAGIC);
}

enum thaw_status mozlz4_read_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!mozlz4_recognises(input.bytes, input.size))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, HEADER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    const uint32_t size = (uint32_t)read_le(input.bytes + sizeof MOZLZ4_MAGIC, sizeof size);
    if (size > LARGEST_CONTENT)
        return THAW_E_FRAME_HEADER;
    if (size == 0) { /* the block is then one zero, or is left out */
        if (!token_unit_has(unit, HEADER_BYTES + 1, input.size) && !input.ends)
            return THAW_E_TRUNCATED;
        unit->size = HEADER_BYTES + (input.size > HEADER_BYTES && input.bytes[HEADER_BYTES] == 0);
    }
    return token_start_frame(
        cursor, unit, TOKEN_IN_FRAME,
        (struct token_frame){ .content_size = size, .largest_block = size, .has_content_size = true });
}

/* Nothing states where the block ends, and another frame may follow it. */
enum thaw_status mozlz4_read_block(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (cursor->yield == cursor->frame.content_size)
        return token_end_frame(cursor, unit, 0);
    enum thaw_status status = lz4_scan(&cursor->scan, input.bytes, input.size, cursor->frame.content_size);
    const uint32_t size = (uint32_t)cursor->scan.needed;
    *unit = (struct token_unit){ TOKEN_BLOCK, size, .payload_size = size, .bound = cursor->frame.largest_block,
                                 .exact = true };
    return status;
}
