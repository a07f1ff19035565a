#include "daemon/formats/tokens/reader.h"

#include "lib/base/bytes.h"
#include "lib/framing/lz4_headers.h"

#define PARSING_NS_PER_BYTE 2 /* of one block, which one work-group takes */

struct token_reader token_reader_for(enum thaw_format format, const struct item *item)
{
    return (struct token_reader){ .format = format,
                                  .cursor.past_first_frame = item->feed && item->feed->past_first_frame };
}

/* A raw Snappy block may copy from anywhere in itself, so a stream has to keep it all. An item's output does that. */
static enum thaw_status admit_frame(const struct token_reader *reader, struct item *item)
{
    const struct token_frame *frame = &reader->cursor.frame;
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

/* A stream that was handed to LZ4 only because it had shown nothing but skippable frames ends its feed after them.
 * The next feed then shows its format. */
static bool meets_the_first_real_frame(const struct token_reader *reader, const struct item *item)
{
    return item->feed && item->format == THAW_FORMAT_AUTO && item->feed->format == THAW_FORMAT_AUTO &&
           item->consumed > 0 && token_reader_is_between_frames(reader) &&
           pass_skippable_frames(item->input + item->consumed, min_u64(item->input_size - item->consumed, 1)) == 0;
}

static enum thaw_status read_or_gather(struct token_reader *reader, struct item *item, struct token_unit *header,
                                       struct unit *unit, bool *starved)
{
    enum thaw_status status = THAW_OK;
    while (status == THAW_OK && !*starved) {
        *unit = unit_next(item, &reader->partial);
        status = token_read_unit(reader->format, &reader->cursor, unit->bytes, unit->size, !item->more_input, header);
        if (status != THAW_E_TRUNCATED)
            break;
        status = unit_gather(item, &reader->partial, header->size, starved);
    }
    return status;
}

enum thaw_status token_reader_next(struct token_reader *reader, struct item *item, struct token_unit *header,
                                   struct unit *unit)
{
    bool starved = false;
    enum thaw_status status = reader->left_to_skip ? unit_skip(item, &reader->left_to_skip, &starved) : THAW_OK;
    starved |= meets_the_first_real_frame(reader, item);
    if (status == THAW_OK)
        status = read_or_gather(reader, item, header, unit, &starved);
    if (status != THAW_OK || starved) {
        header->kind = TOKEN_INPUT_END;
        return status;
    }
    if (item->feed)
        item->feed->past_first_frame = reader->cursor.past_first_frame;
    if (header->kind != TOKEN_BLOCK)
        unit_pass(item, &reader->partial, *unit, header->size);
    reader->left_to_skip = header->skipped;
    return header->kind == TOKEN_FRAME_START ? admit_frame(reader, item) : THAW_OK;
}

struct first_frame token_peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    struct token_cursor cursor = { 0 };
    struct token_unit unit;
    if (token_read_unit(format, &cursor, bytes, size, false, &unit) != THAW_OK || unit.kind != TOKEN_FRAME_START)
        return (struct first_frame){ 0 };
    bool is_raw = cursor.phase == TOKEN_IN_RAW_BLOCK;
    return (struct first_frame){
        .content_size = cursor.frame.content_size,
        .history = format == THAW_FORMAT_SNAPPY ? min_u64(cursor.frame.content_size, MAX_WINDOW) : LZ4_WINDOW,
        .serial_ns = (is_raw ? size : min_u64(size, cursor.frame.largest_block / 2)) * PARSING_NS_PER_BYTE,
    };
}
