/* An engine's position in the input of an item or a stream. Every decoder reads through one.
 *
 * An item is a stream with one final feed. A feed may end inside a header or a block. The cursor then keeps what has
 * come of it, and shows it together with the start of the next feed. Nothing else in the daemon keeps input. */
#ifndef THAW_CURSOR_H
#define THAW_CURSOR_H

#include "daemon/base/item.h"

/* Zero it to start. It lasts as long as the decoder's state, and cursor_free ends it. */
struct cursor {
    struct item *item;     /* the cursor moves its `consumed`, which counts kept bytes too */
    uint64_t position;     /* bytes passed since the cursor was zeroed */
    uint64_t left_to_skip; /* of feeds that have not come yet */
    bool past_first_frame;
    bool outlasts_frames; /* its decoder keeps something of the input that later frames need */

    uint8_t *kept;
    uint64_t kept_at, kept_size, kept_capacity;
};

/* Bytes that lie together. Unless they are kept, the client may rewrite them at any moment. */
struct view {
    const uint8_t *bytes;
    uint64_t size;
    bool is_kept; /* then they last only until the next cursor_need */
};

/* Call it before each turn or slice. */
void cursor_attach(struct cursor *cursor, struct item *item);
void cursor_free(struct cursor *cursor);

/* The bytes from the position on. While some are kept, it shows only those. */
static inline struct view cursor_view(const struct cursor *cursor)
{
    const struct item *item = cursor->item;
    if (cursor->kept_size > 0)
        return (struct view){ cursor->kept + cursor->kept_at, cursor->kept_size, true };
    return (struct view){ item->input + item->consumed, item->input_size - item->consumed, false };
}

/* All the bytes from the position to the end of the feed, kept or not. */
static inline uint64_t cursor_left(const struct cursor *cursor)
{
    return cursor->kept_size + (cursor->item->input_size - cursor->item->consumed);
}

/* Makes the view at least this long. THAW_E_TRUNCATED if the feed has too little: if more input will come, that is no
 * fault, and the cursor has kept all that there is. */
enum thaw_status cursor_need(struct cursor *cursor, uint64_t size);

/* The part of cursor_pass that is seldom needed. */
void cursor_pass_kept(struct cursor *cursor, uint64_t size);

/* Moves on by at most cursor_left bytes. */
static inline void cursor_pass(struct cursor *cursor, uint64_t size)
{
    cursor->position += size;
    if (cursor->kept_size > 0)
        cursor_pass_kept(cursor, size);
    else
        cursor->item->consumed += size;
}

/* Moves on by any number of bytes. Those that have not come yet are passed as their feeds are attached. */
void cursor_skip(struct cursor *cursor, uint64_t size);

/* The position, counted from the start of the item's input. It is negative while bytes of an earlier feed are kept. */
static inline int64_t cursor_offset(const struct cursor *cursor)
{
    return (int64_t)(cursor->item->consumed - cursor->kept_size);
}

/* Whether it keeps nothing and has nothing to skip. */
static inline bool cursor_is_clear(const struct cursor *cursor)
{
    return cursor->kept_size == 0 && cursor->left_to_skip == 0;
}

/* Between two frames: whether a stream can do without it and its decoder. */
static inline bool cursor_is_dispensable(const struct cursor *cursor)
{
    return cursor_is_clear(cursor) &&
           !(cursor->outlasts_frames && (cursor->item->more_input || cursor_left(cursor) > 0));
}

/* Between two frames: whether the input may end here, and has nothing more for now. */
static inline bool cursor_is_at_end(const struct cursor *cursor)
{
    return cursor->past_first_frame && cursor->left_to_skip == 0 && cursor_left(cursor) == 0;
}

/* A frame of any kind has been recognised. */
static inline void cursor_begin_frame(struct cursor *cursor)
{
    cursor->past_first_frame = true;
    if (cursor->item->feed)
        cursor->item->feed->past_first_frame = true;
}

/* The status for bytes that should begin a frame, and do not. */
static inline enum thaw_status cursor_refuse_format(const struct cursor *cursor)
{
    return cursor->past_first_frame ? THAW_E_TRAILING_DATA : THAW_E_UNKNOWN_FORMAT;
}

/* These two are for an engine that has decoded and verified all that it has passed. Call the first whenever the cursor
 * is between two frames, and the second with a fault, before the faulty bytes are passed. */
void cursor_report_boundary(const struct cursor *cursor);
void cursor_report_fault(const struct cursor *cursor);

/* A place to go back to. It is good until the next cursor_need, or the next feed. */
struct cursor_mark {
    uint64_t position, consumed, left_to_skip, kept_at, kept_size;
};

static inline struct cursor_mark cursor_mark(const struct cursor *cursor)
{
    return (struct cursor_mark){ cursor->position, cursor->item->consumed, cursor->left_to_skip, cursor->kept_at,
                                 cursor->kept_size };
}

void cursor_rewind(struct cursor *cursor, struct cursor_mark mark);

#endif
