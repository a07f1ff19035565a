/* Execution for few or large frames: every span is expanded into cells at once, and then the chains are chased. */
#ifndef THAW_CL_LZ_CHASE_H
#define THAW_CL_LZ_CHASE_H

#include "cl/common/unaligned.h"
#include "cl/lz/tile.h"

enum {
    CELLS_PER_LANE = 16,
    MOST_FRAMES_IN_TURN = 16 /* the cache cannot hold the windows of many more */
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

INLINE void expand_span(global uchar *arena, global const uchar *resident, struct expand_run run, uint generation,
                        local struct tile_memory *memory, bool by_elements)
{
    global const struct lz_share *share = IN_ARENA(const struct lz_share, run.shares);
    share += ROW_HOLDING(share, run.share_count, first_span, GROUP_IN(run));
    global const struct lz_frame *frame = IN_ARENA(const struct lz_frame, run.frames) + share->frame;
    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress) + share->frame;
    struct lz_span span =
        IN_ARENA(const struct lz_span, run.spans)[frame->first_span + GROUP_IN(run) - share->first_span];
    bool skipped = verdict_status(progress->verdict, generation) != THAW_OK;
    if (skipped)
        span.size = span.sequence_count = 0;
    struct execution execution = begin_execution(arena, resident, run.pages, frame, progress, memory);
    execution.cells = run.cells + share->first_tile * LZ_CHASE_TILE * LZ_CELL_BYTES;
    execution.by_elements = by_elements;
    execution.literals = run.literals;
    uint end = span.position + span.size, first_tile = (span.position + LZ_CHASE_TILE - 1) / LZ_CHASE_TILE;
    global uint *states = IN_ARENA(uint, run.tile_states) + share->first_tile;
    for (uint i = first_tile + LANE; !skipped && i * LZ_CHASE_TILE < end; i += LZ_LANES)
        states[i] = sub_sat(end, (i + 1) * LZ_CHASE_TILE) < frame->window ? TILE_POINTED_TO : TILE_OUT_OF_REACH;
    barrier(CLK_LOCAL_MEM_FENCE);

    execute_span(&execution, &span, memory, 0, true);
    if (LANE == 0 && !skipped)
        atomic_dec(&progress->spans_left);
}

struct chase_run {
    struct run_head head; /* an element is a tile of a chased frame */
    uint literals, shares, progress_in, cells_in, tile_states_in;
    uint progress, cells, tile_states, output;
    uint share_count, round, element_width;
};

/* What a frame's finished cells become. */
struct destination {
    uint out;
    bool by_elements;
    uint literals, element_width;
};

/* A cell that is still a pointer is delivered again in the next round. */
INLINE void deliver_cell(global uchar *arena, struct destination to, uint position, uint cell)
{
    if (!to.by_elements)
        arena[to.out + position] = cell;
    else if (cell < first_pointer(true))
        store_number(arena, to.out, position, to.element_width,
                     load_number(arena, to.literals, cell, to.element_width));
}

/* Follows a few cells together, so that their loads overlap, and publishes each step so that others skip ahead.
 * The race is deliberate and nobody waits: whatever a cell holds, old or new, is true, and positions only go down. So
 * cells are not volatile, which would keep them out of the nearest cache. False if the hops ran out first. */
INLINE bool chase_cells(global uchar *arena, uint cells, struct destination to, uint first, uint end, bool publishes)
{
    const uint pointer = first_pointer(to.by_elements);
    global uint *own = IN_ARENA(uint, cells + first * LZ_CELL_BYTES);
    uint mine[CELLS_PER_LANE], highest = 0;
#pragma unroll
    for (uint n = 0; n < CELLS_PER_LANE; n++) {
        mine[n] = n * WIDE_LANES < end - first ? own[n * WIDE_LANES] : 0;
        highest |= mine[n];
    }
    for (uint hop = 0; hop < LZ_CHASE_HOPS && highest >= pointer; hop++) {
        uint next[CELLS_PER_LANE];
#pragma unroll
        for (uint n = 0; n < CELLS_PER_LANE; n++)
            next[n] = mine[n] >= pointer ? *IN_ARENA(uint, cells + (mine[n] - pointer) * LZ_CELL_BYTES) : mine[n];
        highest = 0;
#pragma unroll
        for (uint n = 0; n < CELLS_PER_LANE; n++) {
            if (publishes && mine[n] >= pointer)
                own[n * WIDE_LANES] = next[n];
            mine[n] = next[n];
            highest |= mine[n];
        }
    }
#pragma unroll
    for (uint n = 0; n < CELLS_PER_LANE; n++)
        if (n * WIDE_LANES < end - first)
            deliver_cell(arena, to, first + n * WIDE_LANES, mine[n]);
    return highest < pointer;
}

/* Groups start roughly in order, and a chain that meets a finished cell ends there. Several frames take turns, so that
 * fewer tiles of each are under way at once. That is exact for frames of one size, and harmless for others. */
INLINE uint tile_of_group(struct chase_run run)
{
    uint group = GROUP_IN(run), turns = min(run.share_count, (uint)MOST_FRAMES_IN_TURN);
    uint each = run.head.elements / turns;
    return group < each * turns ? group % turns * each + group / turns : group;
}

INLINE void chase_tile(global uchar *arena, struct chase_run run, uint generation, local uint *unfinished,
                       bool by_elements)
{
    uint tile = tile_of_group(run);
    global const struct lz_share *share = IN_ARENA(const struct lz_share, run.shares);
    share += ROW_HOLDING(share, run.share_count, first_tile, tile);
    global struct lz_progress *progress = IN_ARENA(struct lz_progress, run.progress) + share->frame;
    global uint *state = IN_ARENA(uint, run.tile_states) + tile;

    /* A group has little to do, so it must not wait for these one after another. */
    uint verdict = progress->verdict, spans_left = progress->spans_left, size = progress->size, out = progress->out;
    uint first = (tile - share->first_tile) * LZ_CHASE_TILE, old_state = *state;
    bool exists = (verdict_status(verdict, generation) == THAW_OK) & (spans_left == 0) & (first < size);
    bool wanted = exists && (run.round == 0 ? old_state == TILE_POINTED_TO : old_state != TILE_DONE);
    uint end = wanted ? min(first + LZ_CHASE_TILE, size) : 0;
    if (LANE == 0)
        *unfinished = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint cells = run.cells + share->first_tile * LZ_CHASE_TILE * LZ_CELL_BYTES;
    struct destination to = { out, by_elements, run.literals, run.element_width };
    for (uint at = first + LANE; at < end; at += WIDE_LANES * CELLS_PER_LANE)
        if (!chase_cells(arena, cells, to, at, end, old_state == TILE_POINTED_TO))
            atomic_or(unfinished, 1);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    if (LANE == 0 && wanted && !*unfinished) {
        *state = TILE_DONE;
        atomic_dec(&progress->tiles_left);
    }
}

#endif
