/* Takes the units of LZ4 or Snappy from an item's input. Both engines read through it, so that they refuse alike. */
#ifndef THAW_TOKEN_READER_H
#define THAW_TOKEN_READER_H

#include "daemon/base/cursor.h"
#include "daemon/formats/format.h"
#include "lib/framing/token_frames.h"

/* Set the format, and zero the rest. */
struct token_reader {
    enum thaw_format format;
    struct token_cursor framing;
};

/* The next unit, or TOKEN_INPUT_END if the item has no more for now. It passes every unit but a block, which lies in
 * the cursor's view and is read again until the caller passes it. Sets the item's detail if it refuses a frame. */
enum thaw_status token_reader_next(struct token_reader *reader, struct cursor *cursor, struct token_unit *unit);

static inline bool token_reader_is_between_frames(const struct token_reader *reader)
{
    return reader->framing.phase == TOKEN_BETWEEN_FRAMES;
}

/* The others have none. */
static inline struct memory *token_dictionary_of(const struct token_reader *reader, const struct item *item)
{
    return reader->format == THAW_FORMAT_LZ4 || reader->format == THAW_FORMAT_LZ4_BLOCK ||
                   reader->format == THAW_FORMAT_LZ4_SIZED
               ? item->dictionary
               : NULL;
}

struct first_frame token_peek(enum thaw_format format, const uint8_t *bytes, uint64_t size);

#endif
