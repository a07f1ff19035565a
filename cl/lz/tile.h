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

    /* A cell under this is a byte, and a larger one is this plus a position in the frame's part. Until its tile is
     * finished, a cell may also be negative: the index of another cell of the tile, less TILE. */
    CELL_POINTER = 256
};

struct tile_memory {
    /* For each 32 bytes: x marks the sequences that start after the first byte, and y is the one that holds it.
     * Tiles alternate, so that one set can be cleared while the other is filled. */
    uint2 marks[2][TILE_WORDS];

    /* For each sequence: x is (literal index - byte index) << SPLIT_BITS | where the match starts; y is the offset. */
    uint2 sequences[LZ_LANES];
    uint4 cells[TILE / 4 + 1];
    uint next_sequence;
    uint has_failed; /* on a bad offset; such a match yields zeros, so that later kernels read no stale byte */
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
    uint resident_reach; /* from this position on, no match can start before the frame's part */
};

INLINE struct execution begin_execution(global uchar *arena, global const uchar *resident, uint pages,
                                        global const struct lz_frame *frame, global struct lz_progress *progress,
                                        local struct tile_memory *tile)
{
    for (uint word = LANE; word < 2 * TILE_WORDS; word += LZ_LANES)
        tile->marks[word / TILE_WORDS][word % TILE_WORDS] = 0;
    if (LANE == 0)
        tile->has_failed = false;
    struct execution execution = { .arena = arena,
                                   .resident = resident,
                                   .pages = IN_ARENA(const uint, pages),
                                   .frame = frame,
                                   .progress = progress,
                                   .out = progress->out,
                                   .window = frame->window,
                                   .history_size = frame->history.size,
                                   .dictionary_size = frame->dictionary.size };
    if (execution.history_size | execution.dictionary_size)
        execution.resident_reach = execution.window + (1 << LZ_SPAN_BITS);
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
    if (span->flags & LZ_LIMITED_REACH)
        reach = min(reach, span->recent[0] + position);
    return offset <= reach ? offset : 0;
}

/* A tile's bytes are gathered in several turns, and each would otherwise wait for memory. */
INLINE void prefetch_sources(const struct execution *execution, const struct lz_span *span, uint literal, uint match_at,
                             uint offset, bool chased)
{
    uint from = span->position + match_at - offset;
    if (chased && offset <= match_at)
        prefetch_line(execution->cells + from);
    if (!chased && offset <= span->position + match_at)
        prefetch_line(execution->arena + (execution->out + from));
    if (!(span->flags & LZ_ONE_LITERAL))
        prefetch_line(execution->arena + (span->literals + literal));
}

/* The tile is [base, end) of the span. The literals after the last sequence count as one more. */
INLINE void describe_sequence(const struct execution *execution, const struct lz_span *span, struct records records,
                              uint index, uint base, uint end, local struct tile_memory *tile, local uint2 *marks,
                              bool chased)
{
    struct lz_sequence before = lz_unpack(records.before), own = lz_unpack(records.own);
    if (index == 0)
        before.end = 0;
    if (index > span->sequence_count || before.end >= end)
        return;

    struct lz_literals literals = { before.literals_end, own.literals_end - before.literals_end };
    if (span->flags & LZ_SCATTERED_LITERALS) {
        literals = lz_scattered_literals(records.own);
        own.offset = literals.count ? records.own.y >> 16 : records.own.y;
    }
    uint match_at = before.end + literals.count, literal_shift = literals.source + base - before.end, offset = 0;
    if (index == span->sequence_count) {
        own.end = match_at = span->size;
    } else {
        offset = checked_offset(execution, span, index, own.offset, match_at);
        if (offset == 0) {
            atomic_max(&execution->progress->bad_match, ~(span->position + match_at));
            atomic_or(&tile->has_failed, true);
        }
    }
    prefetch_sources(execution, span, literals.source, match_at, offset, chased);
    tile->sequences[LANE] = (uint2)(literal_shift << SPLIT_BITS | (clamp(match_at, base, end) - base), offset);

    uint start = max(before.end, base) - base, stop = min(own.end, end) - base;
    if (start % 32)
        atomic_or((local uint *)&marks[start / 32], 1u << start % 32);
#pragma unroll 1
    for (uint word = (start + 31) / 32; word * 32 < stop; word++)
        ((local uint *)&marks[word])[1] = LANE;
    if (own.end >= end)
        tile->next_sequence = index + (own.end == end);
}

/* One tile, [base, base + length) of the span. Its cells start at `skew`, so that quads of them match aligned words
 * of what they are stored to. */
struct tile {
    uint base, length;
    uint position; /* in the frame's part */
    uint skew;
    local const uint2 *marks;
};

INLINE uint2 sequence_of_byte(local const struct tile_memory *memory, const struct tile *tile, uint i)
{
    uint2 mark = tile->marks[i / 32];
    return memory->sequences[mark.y + popcount(mark.x & (~0u >> (31 - LANE % 32)))];
}

/* Byte i of the tile, as a cell; past the tile's end, anything. It has no branches, so that the loads of several
 * bytes overlap. A chased frame has only the cells of this span to read, not its output. */
INLINE uint gather_byte(const struct execution *execution, const struct lz_span *span, const struct tile *tile, uint i,
                        uint2 sequence, uint literal_mask, bool chased)
{
    uint offset = sequence.y, from = tile->position + i - offset, cell = i - offset - TILE;
    uint literal = span->literals + ((i + ((int)sequence.x >> SPLIT_BITS)) & literal_mask);
    bool exists = i < tile->length, is_literal = i < (sequence.x & ((1u << SPLIT_BITS) - 1));
    if (!chased)
        return load_byte_if(exists & (is_literal | (offset > i)),
                            execution->arena + (is_literal ? literal : execution->out + from), cell);
    cell = offset > i ? CELL_POINTER + from : cell;
    cell =
        load_word_if(exists & (offset > i) & (offset <= tile->base + i) & !is_literal, execution->cells + from, cell);
    return load_byte_if(exists & is_literal, execution->arena + literal, cell);
}

INLINE void gather_tile(const struct execution *execution, const struct lz_span *span, const struct tile *tile,
                        uint length, local struct tile_memory *memory, bool chased)
{
    local uint *cells = (local uint *)memory->cells + tile->skew;
#pragma unroll 1
    for (uint first = LANE; first < length; first += LZ_LOADS * LZ_LANES) {
        uint mine[LZ_LOADS];
#pragma unroll
        for (uint n = 0, i = first; n < LZ_LOADS; n++, i += LZ_LANES)
            mine[n] = gather_byte(execution, span, tile, i, sequence_of_byte(memory, tile, i), ~0u, chased);
#pragma unroll
        for (uint n = 0; n < LZ_LOADS; n++)
            cells[first + n * LZ_LANES] = mine[n];
    }
}

/* For the rarer tiles: those that may reach into a history or a dictionary, have one literal repeated, or have
 * a bad offset. */
INLINE void gather_any_tile(const struct execution *execution, const struct lz_span *span, const struct tile *tile,
                            uint length, local struct tile_memory *memory, bool chased)
{
#pragma unroll 1
    for (uint i = LANE; i < length; i += LZ_LANES) {
        uint2 sequence = sequence_of_byte(memory, tile, i);
        uint position = tile->position + i, cell;
        bool is_match = i >= (sequence.x & ((1u << SPLIT_BITS) - 1));
        if (is_match && sequence.y == 0)
            cell = 0;
        else if (is_match && sequence.y > position)
            cell = execution->resident[offset_before_frame(execution->pages, execution->frame, sequence.y - position)];
        else
            cell = gather_byte(execution, span, tile, i, sequence, span->flags & LZ_ONE_LITERAL ? 0 : ~0u, chased);
        ((local uint *)memory->cells)[tile->skew + i] = cell;
    }
}

INLINE void store_cell(const struct execution *execution, uint position, uint cell, bool chased)
{
    if (chased)
        execution->cells[position] = cell;
    else
        execution->arena[execution->out + position] = cell;
}

/* In these two, lanes publish their progress so that others skip ahead: the same deliberate race as in chase.cl. */
INLINE uint follow_in_tile(volatile local int *cells, uint i)
{
    int cell = cells[i];
    while (cell < 0)
        cells[i] = cell = cells[TILE + cell];
    return cell;
}

INLINE int4 follow_four_in_tile(volatile local int *cells, uint i)
{
    volatile local int4 *own = (volatile local int4 *)(cells + i);
    int4 quad = *own;
    while ((quad.x | quad.y | quad.z | quad.w) < 0) {
        if (quad.x < 0)
            quad.x = cells[TILE + quad.x];
        if (quad.y < 0)
            quad.y = cells[TILE + quad.y];
        if (quad.z < 0)
            quad.z = cells[TILE + quad.z];
        if (quad.w < 0)
            quad.w = cells[TILE + quad.w];
        *own = quad;
    }
    return quad;
}

INLINE void finish_tile(const struct execution *execution, const struct tile *tile, local struct tile_memory *memory,
                        bool chased)
{
    volatile local int *cells = (local int *)memory->cells + tile->skew;
    uint head = min((4 - tile->skew) % 4, tile->length), tail = head + (tile->length - head) / 4 * 4;
#pragma unroll 1
    for (uint i = head + 4 * LANE; i < tail; i += 4 * LZ_LANES) {
        uint4 quad = as_uint4(follow_four_in_tile(cells, i));
        if (chased)
            *(global uint4 *)(execution->cells + tile->position + i) = quad;
        else
            *(global uint *)(execution->arena + (execution->out + tile->position + i)) =
                quad.x + (quad.y << 8) + (quad.z << 16) + (quad.w << 24);
    }
    uint loose = LZ_LANES - 1 - LANE, i = loose < head ? loose : tail + loose - head;
    if (i < tile->length)
        store_cell(execution, tile->position + i, follow_in_tile(cells, i), chased);
}

/* Every lane of the group calls this with the same span. Returns the parity for the next one. */
INLINE uint execute_span(const struct execution *execution, const struct lz_span *span,
                         local struct tile_memory *memory, uint parity, bool chased)
{
    uint first = 0;
    struct records records = load_records(execution->arena, span, first);
    for (uint base = 0, end = 0; base < span->size; base = end, parity ^= 1) {
        local uint2 *marks = memory->marks[parity];
        end = min(base + TILE, first + LZ_LANES <= span->sequence_count ? lz_unpack(records.last).end : span->size);
        describe_sequence(execution, span, records, first + LANE, base, end, memory, marks, chased);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        first = memory->next_sequence;
        uint has_failed = memory->has_failed;
        records = load_records(execution->arena, span, first);
        if (LANE < TILE_WORDS)
            memory->marks[parity ^ 1][LANE] = 0;
        uint position = span->position + base;
        struct tile tile = { base, end - base, position, (position + (chased ? 0 : execution->out)) % 4, marks };
        /* One of the two gets no bytes. An if and else between barriers here crashes PoCL 5's compiler. */
        bool is_rare = position < execution->resident_reach || (span->flags & LZ_ONE_LITERAL) | has_failed;
        gather_any_tile(execution, span, &tile, is_rare ? tile.length : 0, memory, chased);
        gather_tile(execution, span, &tile, is_rare ? 0 : tile.length, memory, chased);
        barrier(CLK_LOCAL_MEM_FENCE);

        finish_tile(execution, &tile, memory, chased);
    }
    return parity;
}

#endif
