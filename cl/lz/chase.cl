/* Execution for few or large frames: every span is expanded into cells at once, and then the chains are chased. */
#include "cl/lz/tile.h"

enum {
    CELLS_PER_LANE = 8
};

/* Pointers lead only to the cells within a window of a span's end. The first round chases the tiles that have such
 * cells, so that the others then need one hop. */
enum tile_state {
    TILE_DONE,
    TILE_POINTED_TO,
    TILE_OUT_OF_REACH
};

struct expand_run {
    struct run_head head; /* an element is a span of a chased frame */
    uint frames, pages, spans, sequences, literals, input, shares, progress_in;
    uint progress, cells, tile_states;
    uint share_count;
};

KERNEL(lz_expand, LZ_LANES)
{
    local struct tile_memory tile;
    struct expand_run run = THIS_RUN(struct expand_run);
    global const struct lz_share *share = IN_ARENA(const struct lz_share, run.shares);
    share += ROW_HOLDING(share, run.share_count, first_span, GROUP_IN(run));
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.frames) + share->frame;
    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress) + share->frame;
    struct lz_span span =
        IN_ARENA(const struct lz_span, run.spans)[frame->first_span + GROUP_IN(run) - share->first_span];
    bool skipped = verdict_status(progress->verdict, generation) != THAW_OK;
    if (skipped)
        span.size = span.sequence_count = 0;
    struct execution execution = begin_execution(arena, resident, run.pages, frame, progress, &tile);
    execution.cells = IN_ARENA(uint, run.cells) + share->first_tile * LZ_CHASE_TILE;
    uint end = span.position + span.size, first_tile = (span.position + LZ_CHASE_TILE - 1) / LZ_CHASE_TILE;
    for (uint i = first_tile + LANE; !skipped && i * LZ_CHASE_TILE < end; i += LZ_LANES)
        IN_ARENA(uint, run.tile_states)
    [share->first_tile + i] =
        sub_sat(end, (i + 1) * LZ_CHASE_TILE) < frame->window ? TILE_POINTED_TO : TILE_OUT_OF_REACH;
    barrier(CLK_LOCAL_MEM_FENCE);

    execute_span(&execution, &span, &tile, 0, true);
    if (LANE == 0 && !skipped)
        atomic_dec(&progress->spans_left);
}

struct chase_run {
    struct run_head head; /* an element is a tile of a chased frame */
    uint shares, progress_in, cells_in, tile_states_in;
    uint progress, cells, tile_states, output;
    uint share_count, round;
};

/* Follows a few cells together, so that their loads overlap, and publishes each step so that others skip ahead.
 * The race is deliberate and nobody waits: whatever a cell holds, old or new, is true, and positions only go down.
 * False if the hops ran out first. */
INLINE bool chase_cells(volatile global uint *cells, global uchar *out, uint first, uint end, bool publishes)
{
    uint mine[CELLS_PER_LANE], highest = 0;
#pragma unroll
    for (uint n = 0; n < CELLS_PER_LANE; n++) {
        mine[n] = first + n * WIDE_LANES < end ? cells[first + n * WIDE_LANES] : 0;
        highest |= mine[n];
    }
    for (uint hop = 0; hop < LZ_CHASE_HOPS && highest >= CELL_POINTER; hop++) {
        uint next[CELLS_PER_LANE];
#pragma unroll
        for (uint n = 0; n < CELLS_PER_LANE; n++)
            next[n] = mine[n] >= CELL_POINTER ? cells[mine[n] - CELL_POINTER] : mine[n];
        highest = 0;
#pragma unroll
        for (uint n = 0; n < CELLS_PER_LANE; n++) {
            if (publishes && mine[n] >= CELL_POINTER)
                cells[first + n * WIDE_LANES] = next[n];
            mine[n] = next[n];
            highest |= mine[n];
        }
    }
#pragma unroll
    for (uint n = 0; n < CELLS_PER_LANE; n++)
        if (first + n * WIDE_LANES < end)
            out[first + n * WIDE_LANES] = mine[n];
    return highest < CELL_POINTER;
}

/* Groups start roughly in order, so most chains meet a finished cell within a hop or two. */
KERNEL(lz_chase, WIDE_LANES)
{
    local uint unfinished;
    struct chase_run run = THIS_RUN(struct chase_run);
    global uint *state = IN_ARENA(uint, run.tile_states) + GROUP_IN(run);
    bool wanted = run.round == 0 || *state != TILE_DONE;
    if (LANE == 0)
        unfinished = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress);
    uint first = 0, end = 0;
    if (wanted) {
        global const struct lz_share *share = IN_ARENA(const struct lz_share, run.shares);
        share += ROW_HOLDING(share, run.share_count, first_tile, GROUP_IN(run));
        progress += share->frame;
        first = (GROUP_IN(run) - share->first_tile) * LZ_CHASE_TILE;
        if (verdict_status(progress->verdict, generation) == THAW_OK && progress->spans_left == 0)
            end = min(first + LZ_CHASE_TILE, progress->size);
        global uint *cells = IN_ARENA(uint, run.cells) + share->first_tile * LZ_CHASE_TILE;
        bool is_pointed_to = first < end && *state == TILE_POINTED_TO;
        wanted = first >= end || is_pointed_to || run.round > 0;
        for (uint at = first + LANE; wanted && at < end; at += WIDE_LANES * CELLS_PER_LANE)
            if (!chase_cells(cells, arena + progress->out, at, end, is_pointed_to))
                atomic_or(&unfinished, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    if (LANE == 0 && wanted && !unfinished) {
        *state = TILE_DONE;
        if (first < end)
            atomic_dec(&progress->tiles_left);
    }
}
