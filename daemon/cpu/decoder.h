/* What the CPU engine's decoders have in common. Each drives a format's library over the shared cursor, in steps. */
#ifndef THAW_CPU_DECODER_H
#define THAW_CPU_DECODER_H

#include "daemon/base/cursor.h"

/* Wiped memory that only grows. Zero it to start. */
struct byte_buffer {
    uint8_t *bytes;
    uint64_t capacity;
};

/* A decoder serves one connection for all its life, since the libraries copy whatever lies next to the bytes that they
 * want. A format's own decoder begins with this one. */
struct decoder {
    struct decoder_state state;
    const struct decoder_class *class;
    uint64_t client;
    struct byte_buffer input_copy; /* which the client cannot rewrite while a library reads it */

    /* The rest starts anew with each item, and with each feed that begins between frames. */
    struct cursor cursor;
    struct view undelivered; /* decoded bytes in the decoder's memory; the next step waits until they are in a room */
    uint64_t effort;         /* what steps have cost beyond the bytes that they moved, in such bytes */
    uint64_t fault_passed;   /* with a fault: how much of the faulty block or field the cursor has passed */
    bool stops;              /* the item or feed ends here, without a fault */
    struct split *split;     /* while tasks decode some of the input */
    struct item *inner;      /* work that has to be finished before the next step */
    uint64_t serial_until;   /* the cursor's position before which no split is tried */
};

/* Input that can be decoded without what comes before it: a frame, a member or a block. All of this is a claim. */
struct piece {
    uint64_t input_size, output_bound;
    bool is_exact;
    uint32_t headers; /* that were read to find it */
};

struct decoder_class {
    size_t size;
    void (*begin)(struct decoder *decoder, enum thaw_format format);

    /* Decodes about one block or header. THAW_E_TRUNCATED and THAW_E_NO_ROOM are no faults if another feed can help. */
    enum thaw_status (*step)(struct decoder *decoder);
    bool (*is_between_frames)(const struct decoder *decoder);

    /* What the format's own decoder has allocated: all of it, or only the bytes that it has touched. */
    uint64_t (*memory)(const struct decoder *decoder, bool touched_only);
    void (*free)(struct decoder *decoder);

    /* Whether a whole piece starts at these bytes, given that only pieces lie between the cursor and them. May be NULL.
     */
    bool (*find_piece)(const struct decoder *decoder, struct view input, struct piece *piece);

    /* These two may be NULL. The first sets up a task's decoder. The second is for pieces that are blocks of one frame:
     * it counts a task's output towards the frame, unless the frame cannot have that much. */
    void (*begin_task)(struct decoder *task, const struct decoder *whole);
    bool (*add_task_output)(struct decoder *whole, const uint8_t *bytes, uint64_t size);
};

extern const struct decoder_class zstd_decoder_class, token_decoder_class, deflate_decoder_class, chunk_decoder_class,
    stage_decoder_class;

enum {
    HEADER_EFFORT = 64,           /* what any step costs, in bytes decoded */
    MOST_HEADERS_SEARCHED = 16384 /* keeps a search for pieces to about a millisecond */
};

/* All memory that a library sees comes from here. It is zero, where malloc's may hold another connection's bytes. */
void *wiped_alloc(size_t size);
void wiped_free(void *bytes);

/* A context of libzstd in such memory. NULL without memory. */
struct ZSTD_DCtx_s *wiped_zstd_new(void);

/* Loses the contents. False without memory. */
bool byte_buffer_reserve(struct byte_buffer *buffer, uint64_t size);

/* The first bytes of the view, where the client cannot rewrite them. NULL without memory. */
const uint8_t *decoder_private_input(struct decoder *decoder, struct view view, uint64_t size);

static inline uint64_t room_left(const struct item *item)
{
    return item->room - item->size;
}

#endif
