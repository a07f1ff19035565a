/* What the filters start from. Where a codec has failed they get zeros, so no filter reads what nobody has written. */
#include "cl/common/copy.h"
#include "cl/lz/records.h"
#include "cl/stage/run.h"

/* By all the lanes of a wide group. */
INLINE void fill(global uchar *arena, uint to, uint size, uint byte)
{
    uint head = min(-to % QUAD_BYTES, size), tail = size - (size - head) % QUAD_BYTES;
    for (uint i = head + LANE * QUAD_BYTES; i < tail; i += WIDE_LANES * QUAD_BYTES)
        *IN_ARENA(uint4, to + i) = (uint4)(byte * 0x01010101u);
    uint loose = LANE < head ? LANE : tail + LANE - head;
    if (loose < size)
        arena[to + loose] = byte;
}

struct blank_run {
    struct run_head head; /* an element is a chunk */
    uint chunks, progress, output_in;
    uint output;
    struct receipt receipt;
    uint first_chunk;
};

/* Clears a chunk, unless its frames have all succeeded and fill it. */
KERNEL(stage_blank, WIDE_LANES)
{
    local uint total;
    struct blank_run run = THIS_RUN(struct blank_run);
    struct coded_chunk chunk = IN_ARENA(const struct coded_chunk, run.chunks)[run.first_chunk + GROUP_IN(run)];
    if (LANE == 0)
        total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint size = 0;
    for (uint i = LANE; i < chunk.frame_count; i += WIDE_LANES) {
        struct lz_progress progress = IN_ARENA(const struct lz_progress, run.progress)[chunk.first_frame + i];
        size += lz_status_after_execution(progress, generation) == THAW_OK ? progress.size : 0;
    }
    if (LANE < chunk.frame_count)
        atomic_add(&total, size);
    barrier(CLK_LOCAL_MEM_FENCE);

    fill(arena, run.output + chunk.at, total == chunk.size ? 0 : chunk.size, 0);
    WRITE_RECEIPT(run, 1);
}

struct join_run {
    struct run_head head; /* an element is a tile */
    uint splits, progress, source;
    uint unfiltered, output;
    struct receipt receipt;
    uint split_count;
};

/* Puts the splits of Blosc's blocks end to end, wherever they come from. */
KERNEL(stage_join_splits, WIDE_LANES)
{
    struct join_run run = THIS_RUN(struct join_run);
    global const struct joined_split *splits = IN_ARENA(const struct joined_split, run.splits);
    struct joined_split split = splits[ROW_HOLDING(splits, run.split_count, first_tile, GROUP_IN(run))];
    uint tile = GROUP_IN(run) - split.first_tile, to = (split.is_filtered ? run.unfiltered : run.output) + split.to;
    uint first = tile * COPY_TILE, size = min(split.size - first, (uint)COPY_TILE), from = run.source + split.from;
    bool is_copied = split.source == SPLIT_FROM_INPUT && split.period == split.size;
    if (split.source == SPLIT_FROM_FRAME) {
        struct lz_progress progress = IN_ARENA(const struct lz_progress, run.progress)[split.from];
        is_copied = lz_status_after_execution(progress, generation) == THAW_OK && progress.size == split.size;
        from = progress.out;
    }
    if (is_copied)
        copy_tile(arena, from, to, split.size, tile);
    else if (split.source == SPLIT_FROM_INPUT)
        for (uint i = first + LANE; i < first + size; i += WIDE_LANES)
            arena[to + i] = arena[from + i % split.period];
    else
        fill(arena, to + first, size, split.source == SPLIT_FROM_BYTE ? split.from : 0);
    WRITE_RECEIPT(run, 1);
}
