#include "daemon/formats/token_reader.h"

#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"

#define PARSING_NS_PER_BYTE 2 /* of one block, which one work-group takes */
#define ALWAYS_HELD (8 * MIB) /* the largest block of LZ4's own frames */
#define PEEKED_BYTES 64       /* more than any header, and too few for a block to be scanned */

/* A raw Snappy block may copy from anywhere in itself, so a stream has to keep it all. An item's output does that. */
static enum thaw_status admit_frame(const struct token_reader *reader, struct item *item)
{
    const struct token_frame *frame = &reader->framing.frame;
    if (reader->format == THAW_FORMAT_SNAPPY && item->feed && frame->content_size > item->max_window) {
        item->detail = frame->content_size;
        return THAW_E_WINDOW;
    }
    if (frame->dictionary_id && !item->dictionary) {
        item->detail = frame->dictionary_id;
        return THAW_E_DICTIONARY_NEEDED;
    }
    return THAW_OK;
}

/* A stream holds a block whole, and may have to hold its content. */
static bool is_too_large_to_hold(struct item *item, const struct token_unit *unit)
{
    const uint64_t limit = max_u64(item->max_window, ALWAYS_HELD);
    const uint64_t size = max_u64(unit->size / 2, unit->kind == TOKEN_BLOCK ? unit->bound : 0);
    if (item->feed && size > limit)
        item->detail = size;
    return item->feed && size > limit;
}

enum thaw_status token_reader_next(struct token_reader *reader, struct cursor *cursor, struct token_unit *unit)
{
    struct item *item = cursor->item;
    *unit = (struct token_unit){ .kind = TOKEN_INPUT_END };
    if (cursor->left_to_skip > 0)
        return item->more_input ? THAW_OK : THAW_E_TRUNCATED;
    reader->framing.past_first_frame = cursor->past_first_frame;
    enum thaw_status status;
    for (;;) {
        struct view view = cursor_view(cursor);
        struct token_input input = { view.bytes, view.size, !item->more_input && view.size == cursor_left(cursor) };
        status = token_read_unit(reader->format, &reader->framing, input, unit);
        if ((status == THAW_OK || status == THAW_E_TRUNCATED) && is_too_large_to_hold(item, unit))
            status = THAW_E_WINDOW;
        if (status != THAW_E_TRUNCATED || input.ends)
            break;
        status = cursor_need(cursor, item->more_input ? unit->size : min_u64(unit->size, cursor_left(cursor)));
        if (status != THAW_OK)
            break;
    }
    if (status != THAW_OK) {
        unit->kind = TOKEN_INPUT_END;
        return status == THAW_E_TRUNCATED && item->more_input ? THAW_OK : status;
    }
    if (reader->framing.past_first_frame)
        cursor_begin_frame(cursor);
    if (unit->kind == TOKEN_FRAME_START && (status = admit_frame(reader, item)) != THAW_OK)
        return status;
    if (unit->kind != TOKEN_BLOCK)
        cursor_skip(cursor, (uint64_t)unit->size + unit->skipped);
    return THAW_OK;
}

struct first_frame token_peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    struct token_cursor framing = { 0 };
    struct token_unit unit;
    struct token_input input = { bytes, min_u64(size, PEEKED_BYTES), false };
    enum thaw_status status = token_read_unit(format, &framing, input, &unit);
    if (status != THAW_OK || unit.kind != TOKEN_FRAME_START)
        return (struct first_frame){ .serial_ns =
                                         status == THAW_E_TRUNCATED ? (uint64_t)unit.size * PARSING_NS_PER_BYTE : 0 };
    uint64_t longest_block = framing.phase == TOKEN_IN_RAW_BLOCK ? size : framing.frame.largest_block / 2;
    if (longest_block == 0) { /* the first is likely to be typical */
        input = (struct token_input){ bytes + unit.size, input.size - unit.size, false };
        token_read_unit(format, &framing, input, &unit);
        longest_block = unit.size;
    }
    return (struct first_frame){
        .content_size = framing.frame.content_size,
        .history = format == THAW_FORMAT_SNAPPY ? min_u64(framing.frame.content_size, MAX_WINDOW) : LZ4_WINDOW,
        .serial_ns = min_u64(size, longest_block) * PARSING_NS_PER_BYTE,
    };
}
