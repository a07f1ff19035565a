/* Places inside the members of gzip, zlib and raw Deflate at which a new stream can start. The daemon lists those that
 * a feed has passed, and some are kept here, each with the output before it. All of this needs the client's lock. */
#ifndef THAW_LIB_CHECKPOINTS_H
#define THAW_LIB_CHECKPOINTS_H

#include "lib/client/decode/pacing.h"

/* `wire` and the history are what follows an OPEN_STREAM. Its offsets count from the source's start. */
struct checkpoint {
    uint64_t number; /* counts upward as they are kept */
    struct thaw_wire_checkpoint wire;
    uint8_t history[];
};

static inline size_t history_size(const struct thaw_wire_checkpoint *wire)
{
    return min_u64(wire->member_size, THAW_WIRE_HISTORY_BYTES);
}

/* All zero at first. Without memory it only knows less. */
struct checkpoints {
    struct checkpoint **at; /* in order */
    size_t count;
    uint64_t ever_kept;
    const struct checkpoint *in_use; /* or NULL. Any other may be freed whenever one is noted. */
};

/* The history lies just before `history_end`. */
void thawlib_checkpoints_note(struct checkpoints *checkpoints, const struct thaw_wire_checkpoint *wire,
                              const uint8_t *history_end);

/* The last one at or before this offset in the output; or else the source's start. */
struct place thawlib_checkpoints_find(const struct checkpoints *checkpoints, uint64_t output);

void thawlib_checkpoints_free(struct checkpoints *checkpoints);

#endif
