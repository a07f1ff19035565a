/* LZ77 execution of one span by one work-group, a tile at a time, with one work-item per output byte.
 *
 * Each lane first describes one sequence; a tile ends when the lanes or its bytes run out. Then each byte finds its
 * sequence by counting marks, and becomes a cell: its value if that can be had, or else the position that it
 * copies. Last, cells that point inside the tile are followed. */
#ifndef THAW_CL_LZ_TILE_H
#define THAW_CL_LZ_TILE_H

#include "cl/common/kernel.h"
#include "cl/lz/resident.h"
#include "cl/lz/sequence.h"

enum {
    TILE = LZ_LANES * LZ_BYTES_PER_LANE,
    TILE_WORDS = TILE / 32,
    SPLIT_BITS = 13,
    CELL_POINTER = 256 /* a cell below this is a byte; any other is this plus a position in the frame's part */
};

struct tile_memory {
    /* For each 32 bytes: x marks the sequences that start after the first byte, and y is the one that holds it.
     * Tiles alternate, so that one set can be cleared while the other is filled. */
    uint2 marks[2][TILE_WORDS];

    /* For each sequence: x is (literal index - byte index) << SPLIT_BITS | where the match starts; y is the offset. */
    uint2 sequences[LZ_LANES];
    uint cells[TILE];
    uint next_sequence;
};

struct execution {
    global uchar *arena;
    global const uchar *resident;
    global const uint *pages;
    global const struct lz_frame *frame;
    global struct lz_progress *progress;
    global uint *cells; /* the frame's, if it is chased */
    uint out;
    uint window, history_size, dictionary_size;
};

INLINE struct execution begin_execution(global uchar *arena, global const uchar *resident, uint pages,
                                        global const struct lz_frame *frame, global struct lz_progress *progress,
                                        local struct tile_memory *tile)
{
    for (uint word = LANE; word < 2 * TILE_WORDS; word += LZ_LANES)
        tile->marks[word / TILE_WORDS][word % TILE_WORDS].x = 0;
    struct execution execution = { .arena = arena,
                                   .resident = resident,
                                   .pages = IN_ARENA(const uint, pages),
                                   .frame = frame,
                                   .progress = progress,
                                   .out = progress->out,
                                   .window = frame->window,
                                   .history_size = frame->history.size,
                                   .dictionary_size = frame->dictionary.size };
    return execution;
}

/* The records that a lane needs for a tile: the one before its own, its own, and the last lane's. */
struct records {
    uint2 before, own, last;
};

INLINE struct records load_records(global const uchar *arena, const struct lz_span *span, uint first)
{
    global const uint2 *records = IN_ARENA(const uint2, span->sequences);
    uint own = first + LANE, last = first + LZ_LANES - 1;
    struct records loaded = { (uint2)0, (uint2)0, (uint2)0 };
    if (own - 1 < span->sequence_count)
        loaded.before = records[own - 1];
    if (own < span->sequence_count)
        loaded.own = records[own];
    if (last < span->sequence_count)
        loaded.last = records[last];
    return loaded;
}

/* The offset of a match at this position of the span, or 0 if it reaches too far (RFC 8878, 3.1.1.4 and 5). */
INLINE uint checked_offset(const struct execution *execution, const struct lz_span *span, uint index, uint offset,
                           uint position)
{
    global const uchar *arena = execution->arena;
    if (span->flags & LZ_WIDE_OFFSETS)
        offset = IN_ARENA(const uint, span->sequences + span->sequence_count * LZ_SEQUENCE_BYTES)[index];
    if (offset >= LZ_RELATIVE)
        offset = lz_pick(lz_relative_to(offset), span->recent[0], span->recent[1], span->recent[2]) -
                 lz_relative_less(offset);
    uint decoded = execution->history_size + span->position + position;
    uint reach = decoded <= execution->window ? decoded + execution->dictionary_size : execution->window;
    return offset <= reach ? offset : 0;
}

/* The tile is [base, end) of the span. The literals after the last sequence count as one more. */
INLINE void describe_sequence(const struct execution *execution, const struct lz_span *span, struct records records,
                              uint index, uint base, uint end, local struct tile_memory *tile, local uint2 *marks)
{
    struct lz_sequence before = lz_unpack(records.before), own = lz_unpack(records.own);
    if (index == 0)
        before.end = 0;
    if (index > span->sequence_count || before.end >= end)
        return;

    uint match_at = before.end + own.literals_end - before.literals_end, offset = 0;
    uint literal_shift = before.literals_end + base - before.end;
    if (index == span->sequence_count) {
        own.end = match_at = span->size;
    } else {
        offset = checked_offset(execution, span, index, own.offset, match_at);
        if (offset == 0) { /* the frame has failed; any bytes that are safe to read will do */
            atomic_max(&execution->progress->fault, THAW_E_OFFSET);
            match_at = end;
            literal_shift = 0;
        }
    }
    tile->sequences[LANE] = (uint2)(literal_shift << SPLIT_BITS | (clamp(match_at, base, end) - base), offset);

    uint start = max(before.end, base) - base, stop = min(own.end, end) - base;
    if (start % 32)
        atomic_or((local uint *)&marks[start / 32], 1u << start % 32);
    for (uint word = (start + 31) / 32; word * 32 < stop; word++)
        ((local uint *)&marks[word])[1] = LANE;
    if (own.end >= end)
        tile->next_sequence = index + (own.end == end);
}

/* Byte i of the tile, as a cell. A chased frame has only the cells of this span to read, not its output. */
INLINE uint gather_byte(const struct execution *execution, const struct lz_span *span, uint base, uint i,
                        local const struct tile_memory *tile, local const uint2 *marks, bool chased, bool has_resident)
{
    uint2 mark = marks[i / 32];
    uint2 sequence = tile->sequences[mark.y + popcount(mark.x & (~0u >> (31 - LANE % 32)))];
    uint offset = sequence.y, position = span->position + base + i, cell = CELL_POINTER + position - offset;
    bool is_literal = i < (sequence.x & ((1u << SPLIT_BITS) - 1));
    uint literal_mask = span->flags & LZ_ONE_LITERAL ? 0 : ~0u;
    uint literal = span->literals + ((i + ((int)sequence.x >> SPLIT_BITS)) & literal_mask);

    if (has_resident && !is_literal && offset > position)
        cell = execution->resident[offset_before_frame(execution->pages, execution->frame, offset - position)];
    else if (is_literal || (!chased && offset > i))
        cell = execution->arena[is_literal ? literal : execution->out + position - offset];
    else if (chased && offset > i && offset <= base + i)
        cell = execution->cells[position - offset];
    return cell;
}

INLINE void gather_tile(const struct execution *execution, const struct lz_span *span, uint base, uint length,
                        local struct tile_memory *tile, local const uint2 *marks, bool chased, bool has_resident,
                        uint *mine)
{
#pragma unroll
    for (uint n = 0; n < LZ_BYTES_PER_LANE; n++) {
        uint i = LANE + n * LZ_LANES;
        mine[n] = i < length ? gather_byte(execution, span, base, i, tile, marks, chased, has_resident) : 0;
    }
#pragma unroll
    for (uint n = 0; n < LZ_BYTES_PER_LANE; n++)
        tile->cells[LANE + n * LZ_LANES] = mine[n];
}

/* Lanes publish their progress so that others skip ahead, the same deliberate race as in chase.cl. */
INLINE void finish_tile(const struct execution *execution, uint position, uint length, local struct tile_memory *tile,
                        bool chased, uint *mine)
{
    volatile local uint *cells = tile->cells;
    uint first_inside = CELL_POINTER + position;
#pragma unroll
    for (uint n = 0; n < LZ_BYTES_PER_LANE; n++) {
        uint i = LANE + n * LZ_LANES;
        while (mine[n] >= first_inside)
            cells[i] = mine[n] = cells[mine[n] - first_inside];
        if (i < length && chased)
            (execution->cells + position + LANE)[n * LZ_LANES] = mine[n];
        else if (i < length)
            (execution->arena + execution->out + position + LANE)[n * LZ_LANES] = mine[n];
    }
}

/* Every lane of the group calls this with the same span. Returns the parity for the next one. */
INLINE uint execute_span(const struct execution *execution, const struct lz_span *span, local struct tile_memory *tile,
                         uint parity, bool chased)
{
    uint first = 0, mine[LZ_BYTES_PER_LANE];
    struct records records = load_records(execution->arena, span, first);
    for (uint base = 0, end = 0; base < span->size; base = end, parity ^= 1) {
        local uint2 *marks = tile->marks[parity];
        end = min(base + TILE, first + LZ_LANES <= span->sequence_count ? lz_unpack(records.last).end : span->size);
        describe_sequence(execution, span, records, first + LANE, base, end, tile, marks);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        first = tile->next_sequence;
        records = load_records(execution->arena, span, first);
        if (LANE < TILE_WORDS)
            tile->marks[parity ^ 1][LANE].x = 0;
        if (execution->history_size | execution->dictionary_size)
            gather_tile(execution, span, base, end - base, tile, marks, chased, true, mine);
        else
            gather_tile(execution, span, base, end - base, tile, marks, chased, false, mine);
        barrier(CLK_LOCAL_MEM_FENCE);

        finish_tile(execution, span->position + base, end - base, tile, chased, mine);
    }
    return parity;
}

#endif
