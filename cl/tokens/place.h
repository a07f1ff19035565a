/* Gives every parsed block of a slice its place, and every lz_frame its verdict so far. */
#ifndef THAW_CL_TOKENS_PLACE_H
#define THAW_CL_TOKENS_PLACE_H

#include "cl/common/kernel.h"
#include "cl/tokens/tables.h"

struct place_run {
    struct run_head head; /* an element is a slice */
    uint slices, blocks, frames, results, spans_in;
    uint spans, progress, output;
};

/* What one block adds, or all of a slice's blocks up to some point. */
struct extent {
    uint size, size_in_frame;
    uint starts_frame;
    uint fault; /* the first */
};

INLINE struct extent extended(struct extent so_far, struct extent block)
{
    so_far.size += block.size;
    so_far.size_in_frame = block.size + (block.starts_frame ? 0 : so_far.size_in_frame);
    so_far.fault = so_far.fault ? so_far.fault : block.fault;
    return so_far;
}

INLINE void place_block(global uchar *arena, struct place_run run, uint generation, struct lz_slice slice,
                        global const struct token_block *block, uint size, struct extent through)
{
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.frames) + block->frame;
    uint position = through.size_in_frame - size, end_span = block->first_span + block->span_quota;
    for (uint i = block->first_span; position > 0 && !through.fault && i < end_span; i++)
        IN_ARENA(struct lz_span, run.spans)[i].position += position;
    if (end_span != frame->first_span + frame->span_count)
        return;
    bool fits = through.size <= slice.capacity && through.size_in_frame <= block->frame_bound;
    uint status = through.fault ? through.fault : fits ? THAW_OK : THAW_E_NO_ROOM;
    struct lz_progress progress = { .verdict = make_verdict(generation, status),
                                    .out = run.output + slice.out + through.size - through.size_in_frame,
                                    .size = through.size_in_frame,
                                    .spans_left = frame->span_count,
                                    .tiles_left = lz_tiles_of(frame, through.size_in_frame) };
    IN_ARENA(struct lz_progress, run.progress)[block->frame] = progress;
}

INLINE struct extent extent_of_block(global const uchar *arena, struct place_run run, uint generation, uint index)
{
    global const struct token_block *block = IN_ARENA(const struct token_block, run.blocks) + index;
    global const struct token_result *result = IN_ARENA(const struct token_result, run.results) + index;
    struct extent extent = { .fault = verdict_status(result->verdict, generation) };
    extent.size = extent.fault ? 0 : result->size;
    extent.starts_frame = block->first_span == IN_ARENA(const struct lz_frame, run.frames)[block->frame].first_span;
    return extent;
}

/* Each lane adds up the extents for itself: they are too few for a scan to be quicker. */
INLINE void place_slice(global uchar *arena, struct place_run run, uint generation, local struct extent *extents)
{
    struct lz_slice slice = IN_ARENA(const struct lz_slice, run.slices)[GROUP_IN(run)];
    struct extent so_far = { 0 };
    for (uint done = 0; done < slice.block_count; done += NARROW_LANES) {
        uint count = min(slice.block_count - done, (uint)NARROW_LANES), index = slice.first_block + done + LANE;
        if (LANE < count)
            extents[LANE] = extent_of_block(arena, run, generation, index);
        barrier(CLK_LOCAL_MEM_FENCE);

        struct extent through = so_far;
        for (uint i = 0; i < count; i++) {
            so_far = extended(so_far, extents[i]);
            if (i == LANE)
                through = so_far;
        }
        if (LANE < count)
            place_block(arena, run, generation, slice, IN_ARENA(const struct token_block, run.blocks) + index,
                        extents[LANE].size, through);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

#endif
