/* Deflate streams (RFC 1951). Nothing but decoding finds where their blocks end, so the codec takes a range of input as
 * a frame's one block, which it calls a part, and the device reports how far it got. cl/deflate/tables.h says how. */
#ifndef THAW_CODECS_DEFLATE_H
#define THAW_CODECS_DEFLATE_H

#include "cl/deflate/tables.h"
#include "daemon/codecs/lz.h"

/* Zero one to start. */
struct deflate_codec {
    struct lz_tables lz;
    VECTOR(struct deflate_part) parts; /* one for each of lz.frames, as are the results */
    VECTOR(struct deflate_checkpoint) checkpoints;
    uint32_t scratch_bytes, section_count;
    bool reports_sections; /* which deflate_pause_after needs */

    /* The device's reports. Those of parsing come early if any part has a checkpoint. */
    VECTOR(struct deflate_result) results;
    VECTOR(struct deflate_checkpoint) next_checkpoints;
    VECTOR(struct deflate_sum) sums;
    VECTOR(struct deflate_result) section_results;
    VECTOR(struct deflate_checkpoint) section_checkpoints;
    VECTOR(struct deflate_place) section_places;
};

/* What a stream's last part used, which the sizes of the next one go by. Zero it to start. */
struct deflate_pace {
    uint32_t input, output, spans, steps;
    uint32_t most_input; /* 0: no limit */
};

/* What a member has decoded to so far. */
struct member_sum {
    uint64_t size;
    uint32_t checksum; /* of no account while the size is 0 */
};

void deflate_rewind(struct deflate_codec *codec, const struct deflate_codec *mark);
void deflate_free(struct deflate_codec *codec);

/* These two give a part its sizes. The first is for a stream that is known to end with this input, within this
 * capacity. False if the budget has no room for it. */
bool deflate_size_whole_part(const struct budget *budget, uint64_t input, uint64_t capacity, struct deflate_part *part);

/* The second takes as much of the input as is likely to fit the budget and the room. With `all_must_fit`, a stream that
 * overflows the room has failed anyway. */
struct deflate_part deflate_size_open_part(const struct budget *budget, const struct deflate_pace *pace, uint64_t input,
                                           uint64_t room, bool all_must_fit);

/* For a part that has its input and capacity, and cannot be tried again: one work-group parses it, with all the scratch
 * that it can need. */
void deflate_size_uncut_part(struct deflate_part *part);

/* Adds the open frame's part. It has its sizes, its uploaded input and the fields that follow `checkpoint`. With a
 * checkpoint, it goes on from there and leaves another. */
bool deflate_add_part(struct deflate_codec *codec, const struct deflate_part *part,
                      const struct deflate_checkpoint *from);

/* Adds the runs for all the frames, given the input and the output. */
void deflate_add_runs(struct deflate_codec *codec, struct plan *plan, struct lz_buffers buffers);

/* Why the frame's parsing stopped, and in *result, where. After THAW_E_DEVICE that is all zero. */
enum thaw_status deflate_result_of(const struct deflate_codec *codec, uint32_t frame, uint32_t generation,
                                   struct deflate_result *result);

/* For a frame that had a checkpoint, and whose result that is: what the stream's next part starts from. */
void deflate_go_on(const struct deflate_codec *codec, uint32_t frame, const struct deflate_result *result,
                   struct deflate_checkpoint *checkpoint, struct deflate_pace *pace);

/* Where a section or a part ended in the middle of a body. */
struct deflate_pause {
    const struct deflate_checkpoint *block; /* NULL: none did */
    uint32_t bit;                           /* counted from the part's first byte */
};

/* The pause after so many spans of a frame that had a checkpoint. Ask in rising order, with *section 0 at first. */
struct deflate_pause deflate_pause_after(const struct deflate_codec *codec, uint32_t frame, uint32_t spans,
                                         uint32_t generation, uint32_t *section);

/* Adds the frame's span to its member's sum. With THAW_E_OFFSET, only the bytes before that fault count. */
enum thaw_status deflate_join_span(const struct deflate_codec *codec, uint32_t frame, uint32_t span,
                                   uint32_t generation, struct member_sum *sum);

static inline const struct deflate_sum *deflate_span(const struct deflate_codec *codec, uint32_t frame, uint32_t span)
{
    return &codec->sums.at[codec->parts.at[frame].first_span + span];
}

#endif
