/* Turns blocks into spans. A scan over each slice gives every block its place and the repeat offsets that it
 * inherits, and every frame its verdict so far. */
#include "cl/common/kernel.h"
#include "cl/lz/sequence.h"
#include "cl/zstd/tables.h"

enum {
    ABSOLUTE = 3
};

struct place_run {
    struct run_head head; /* an element is a slice */
    uint slices, blocks, frames, lz_frames, sections, literal_verdicts, sequence_results;
    uint input, literals, sequences;
    uint spans, progress, results, output;
};

/* What some consecutive blocks do. Repeat offset i becomes value[i], plus the one numbered from[i] at their start
 * unless that is ABSOLUTE. Only blocks that hold a frame's start have `starts_frame`. */
struct effect {
    uint size, size_in_frame;
    uint value[3];
    uchar from[3];
    uchar starts_frame;
    uint fault; /* the first: its status, and above that its block */
};

INLINE struct effect no_effect(void)
{
    struct effect effect = { .from = { 0, 1, 2 } };
    return effect;
}

INLINE struct effect one_after_another(struct effect first, struct effect then)
{
    struct effect both = then;
    both.size = add_sat(first.size, then.size);
    both.size_in_frame = then.starts_frame ? then.size_in_frame : add_sat(first.size_in_frame, then.size_in_frame);
    both.starts_frame |= first.starts_frame;
    both.fault = first.fault ? first.fault : then.fault;
#pragma unroll
    for (uint i = 0; i < 3; i++) {
        if (then.from[i] != ABSOLUTE) {
            both.value[i] += lz_pick(then.from[i], first.value[0], first.value[1], first.value[2]);
            both.from[i] = lz_pick(then.from[i], first.from[0], first.from[1], first.from[2]);
        }
    }
    return both;
}

INLINE struct effect start_of_frame(global const struct zstd_frame *frame)
{
    struct effect effect = { .value = { frame->repeats[0], frame->repeats[1], frame->repeats[2] },
                             .from = { ABSOLUTE, ABSOLUTE, ABSOLUTE },
                             .starts_frame = 1 };
    return effect;
}

INLINE struct effect effect_of_block(global const uchar *arena, struct place_run run, uint generation,
                                     struct zstd_block block)
{
    struct effect effect = no_effect();
    effect.size = block.literal_count;
    if (block.sequences_section != ZSTD_NO_SECTION) {
        struct zstd_sequences_result result =
            IN_ARENA(const struct zstd_sequences_result, run.sequence_results)[block.sequences_section];
        effect.fault = verdict_status(result.verdict, generation);
        if (!effect.fault) {
            effect.size += result.matched;
#pragma unroll
            for (uint i = 0; i < 3; i++) {
                uint offset = result.repeats[i];
                effect.from[i] = offset >= LZ_RELATIVE ? lz_relative_to(offset) : ABSOLUTE;
                effect.value[i] = offset >= LZ_RELATIVE ? -lz_relative_less(offset) : offset;
            }
        }
    }
    if (block.literals_section != ZSTD_NO_SECTION) {
        uint fault = verdict_status(IN_ARENA(const uint, run.literal_verdicts)[block.literals_section], generation);
        effect.fault = fault ? fault : effect.fault;
    }
    effect.size_in_frame = effect.size;
    return effect;
}

INLINE struct lz_span span_of_block(global const uchar *arena, struct place_run run, struct zstd_block block,
                                    struct effect before, struct effect through)
{
    struct lz_span span = { .position = before.size_in_frame,
                            .size = through.size_in_frame - before.size_in_frame,
                            .literals =
                                block.literals + (block.literals_section == ZSTD_NO_SECTION ? run.input : run.literals),
                            .literal_count = block.literal_count,
                            .flags = block.flags,
                            .recent = { before.value[0], before.value[1], before.value[2] } };
    if (block.sequences_section != ZSTD_NO_SECTION) {
        global const struct zstd_sequences_section *section =
            IN_ARENA(const struct zstd_sequences_section, run.sections) + block.sequences_section;
        span.sequences = run.sequences + section->out;
        span.sequence_count = section->count;
    }
    return span;
}

INLINE void close_frame(global uchar *arena, struct place_run run, uint generation, struct lz_slice slice, uint index,
                        struct effect through)
{
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.lz_frames) + index;
    uint size = through.size_in_frame, status = through.fault % (1 << VERDICT_STATUS_BITS);
    if (!status && (through.size > slice.capacity || size > IN_ARENA(const struct zstd_frame, run.frames)[index].bound))
        status = THAW_E_NO_ROOM;
    struct lz_progress progress = { .verdict = make_verdict(generation, status),
                                    .out = run.output + slice.out + through.size - size,
                                    .size = size,
                                    .spans_left = frame->span_count,
                                    .tiles_left = lz_tiles_of(frame, size) };
    IN_ARENA(struct lz_progress, run.progress)[index] = progress;
    IN_ARENA(struct zstd_frame_result, run.results)[index].faulty_block = through.fault >> VERDICT_STATUS_BITS;
#pragma unroll
    for (uint i = 0; i < 3; i++)
        IN_ARENA(struct zstd_frame_result, run.results)[index].repeats[i] = through.value[i];
}

KERNEL(zstd_place, NARROW_LANES)
{
    local struct effect scan[NARROW_LANES];
    struct place_run run = THIS_RUN(struct place_run);
    struct lz_slice slice = IN_ARENA(const struct lz_slice, run.slices)[GROUP_IN(run)];
    struct effect carried = no_effect();

    for (uint done = 0; done < slice.block_count; done += NARROW_LANES) {
        uint count = min(slice.block_count - done, (uint)NARROW_LANES),
             index = slice.first_block + done + min(LANE, count - 1);
        struct zstd_block block = IN_ARENA(const struct zstd_block, run.blocks)[index];
        global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.lz_frames) + block.frame;
        struct effect opening = no_effect();
        if (index == frame->first_span)
            opening = start_of_frame(IN_ARENA(const struct zstd_frame, run.frames) + block.frame);
        struct effect own = effect_of_block(arena, run, generation, block);
        own.fault |= own.fault ? index << VERDICT_STATUS_BITS : 0;
        struct effect through = one_after_another(opening, own);
        scan[LANE] = through;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (uint reach = 1; reach < count; reach *= 2) {
            if (LANE >= reach)
                through = one_after_another(scan[LANE - reach], through);
            barrier(CLK_LOCAL_MEM_FENCE);
            scan[LANE] = through;
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        if (LANE < count) {
            struct effect before =
                one_after_another(LANE ? one_after_another(carried, scan[LANE - 1]) : carried, opening);
            through = one_after_another(before, own);
            IN_ARENA(struct lz_span, run.spans)[index] = span_of_block(arena, run, block, before, through);
            if (index == frame->first_span + frame->span_count - 1)
                close_frame(arena, run, generation, slice, block.frame, through);
        }
        carried = one_after_another(carried, scan[count - 1]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
