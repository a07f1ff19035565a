/* Deflate streams (RFC 1951). Nothing but decoding finds where their blocks end, so the codec takes a range of input as
 * its block, and the device reports how far it got. */
#ifndef THAW_CODECS_DEFLATE_H
#define THAW_CODECS_DEFLATE_H

#include "cl/deflate/tables.h"
#include "daemon/codecs/lz.h"

/* Zero one to start. */
struct deflate_codec {
    struct lz_tables lz;
    VECTOR(struct deflate_part) parts; /* one for each of lz.frames, as are the results */
    VECTOR(struct deflate_checkpoint) checkpoints;
    uint32_t literal_bytes, sequence_bytes;

    /* The device's reports. */
    VECTOR(struct deflate_result) results;
    VECTOR(struct deflate_checkpoint) next_checkpoints;
    VECTOR(struct deflate_sum) sums;
};

/* What a member has decoded to so far. */
struct member_sum {
    uint64_t size;
    uint32_t checksum; /* of no account while the size is 0 */
};

/* Where parsing stopped, and why: see struct deflate_result. */
struct deflate_stop {
    enum thaw_status reason;
    uint32_t end_bit;
};

void deflate_rewind(struct deflate_codec *codec, const struct deflate_codec *mark);
void deflate_free(struct deflate_codec *codec);

/* Adds the open frame's only block, which comes with its input, capacity, first bit and checksum. With a checkpoint,
 * it goes on from there and leaves another. */
bool deflate_add_part(struct deflate_codec *codec, struct deflate_part part, const struct deflate_checkpoint *from);

/* Adds the runs for all the frames, given the input and the output. */
void deflate_add_runs(struct deflate_codec *codec, struct plan *plan, struct lz_buffers buffers);

/* Adds the frame's output to the sum. If the frame was given a checkpoint, `next` gets the one that it left. */
struct deflate_stop deflate_outcome(const struct deflate_codec *codec, uint32_t frame, uint32_t generation,
                                    struct member_sum *sum, struct deflate_checkpoint *next);

#endif
