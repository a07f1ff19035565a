/* LZ77 execution of one span by one work-group, a tile at a time, with one work-item per output byte.
 *
 * Each lane first describes one sequence; a tile ends when the lanes or its bytes run out. A sequence has up to two
 * *strands*, its literals and its match, and a mark stands where each starts. Then each byte finds the last mark before
 * it, and becomes a cell: its value if that can be had, or else the position that it copies. Last, cells that point
 * inside the tile are followed.
 *
 * A chased frame can also go *by elements*: its lengths and offsets then count elements of several bytes, and what is
 * said here of a byte holds for an element. */
#ifndef THAW_CL_LZ_TILE_H
#define THAW_CL_LZ_TILE_H

#include "cl/common/kernel.h"
#include "cl/lz/resident.h"
#include "cl/lz/sequence.h"

enum {
    TILE = LZ_LANES * LZ_BYTES_PER_LANE,
    CELLS = TILE + 4, /* a tile may start at any cell of the first quad */
    MARK_BITS = 32,
    MARK_WORDS = TILE / MARK_BITS,

    /* A strand is known by its distance: byte i of the tile copies byte i - distance. A match's is its offset, or 0 if
     * that is bad. Literals have a negative one, as if the span's literals followed the tile at this index. */
    FIRST_LITERAL = 2 * TILE
};

/* A cell under this is a byte, or by elements the index of a literal. A larger one is this plus a position in the
 * frame's part. Until its tile is finished, a cell may also be negative: the index of another cell of the tile, less
 * CELLS. No arena holds 2^30 cells. */
INLINE uint first_pointer(bool by_elements)
{
    return by_elements ? 1 << 30 : 256;
}

struct tile_memory {
    uint4 cells[CELLS / 4];
    uint marks[2][MARK_WORDS]; /* tiles alternate, so that one set can be cleared while the other is filled */
    uint distances[TILE];      /* at each mark, and at the first byte of each word of marks */
    uint next_sequence;
    uint has_failed; /* on a bad offset; such a match yields zeros, so that later kernels read no stale byte */
};

struct execution {
    global uchar *arena;
    global const uchar *resident;
    global const uint *pages;
    global const struct lz_frame *frame;
    global struct lz_progress *progress;
    uint out, cells; /* arena offsets; only a chased frame has cells */
    uint window, history_size, dictionary_size;
    uint resident_reach; /* from this position on, no match can start before the frame's part */
    bool by_elements;
    uint literals; /* by elements: the arena offset of the first */
};

INLINE struct execution begin_execution(global uchar *arena, global const uchar *resident, uint pages,
                                        global const struct lz_frame *frame, global struct lz_progress *progress,
                                        local struct tile_memory *memory)
{
    for (uint word = LANE; word < MARK_WORDS; word += LZ_LANES)
        memory->marks[0][word] = memory->marks[1][word] = memory->distances[word * MARK_BITS] = 0;
    if (LANE == 0)
        memory->has_failed = false;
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

/* Most offsets are plain numbers that stay within the frame's part, and need no more than this test. */
INLINE bool is_surely_in_reach(const struct execution *execution, const struct lz_span *span, uint offset,
                               uint position)
{
    uint before = span->flags & LZ_LIMITED_REACH ? min(span->position, span->recent[0]) : span->position;
    return offset - 1 < min(before + position, span->flags & LZ_WIDE_OFFSETS ? 0 : execution->window);
}

/* Cells take four times the room of bytes, so most that a tile reads have left the cache, and each turn of gathering
 * would wait for memory. A walk gains nothing from this. */
INLINE void prefetch_sources(const struct execution *execution, const struct lz_span *span, uint literal, uint match_at,
                             uint offset)
{
    if (offset <= match_at)
        prefetch_line(execution->arena + (execution->cells + (span->position + match_at - offset) * LZ_CELL_BYTES));
    if (!execution->by_elements && !(span->flags & LZ_ONE_LITERAL))
        prefetch_line(execution->arena + (span->literals + literal));
}

/* One tile, [base, base + length) of the span. Its cells start at `skew`, so that quads of them match aligned words
 * of what they are stored to. */
struct tile {
    uint base, length;
    uint position; /* in the frame's part */
    uint skew;
    local uint *marks;
};

INLINE void mark_strand(local struct tile_memory *memory, const struct tile *tile, uint start, uint distance)
{
    memory->distances[start] = distance;
    atomic_or(&tile->marks[start / MARK_BITS], 1u << start % MARK_BITS);
}

/* The literals after the last sequence count as one more. */
INLINE void describe_sequence(const struct execution *execution, const struct lz_span *span, struct records records,
                              uint index, const struct tile *tile, local struct tile_memory *memory, bool chased)
{
    struct lz_sequence before = lz_unpack(records.before), own = lz_unpack(records.own);
    const uint base = tile->base, end = base + tile->length;
    if (index == 0)
        before.end = 0;
    if (index > span->sequence_count || before.end >= end)
        return;

    struct lz_literals literals = { before.literals_end, own.literals_end - before.literals_end };
    if (span->flags & LZ_SCATTERED_LITERALS) {
        literals = lz_scattered_literals(records.own);
        own.offset = literals.count ? records.own.y >> 16 : records.own.y;
    }
    uint match_at = before.end + literals.count;
    if (index == span->sequence_count) {
        own.end = match_at = span->size;
    } else if (!is_surely_in_reach(execution, span, own.offset, match_at)) {
        own.offset = checked_offset(execution, span, index, own.offset, match_at);
        if (own.offset == 0) {
            atomic_max(&execution->progress->bad_match, ~(span->position + match_at));
            atomic_or(&memory->has_failed, true);
        }
    }
    if (chased)
        prefetch_sources(execution, span, literals.source, match_at, own.offset);
    if (own.end >= end)
        memory->next_sequence = index + (own.end == end);

    const uint start = max(before.end, base) - base, stop = min(own.end, end) - base;
    const uint split = max(match_at, base) - base;
    const uint to_literals = before.end - base - (FIRST_LITERAL + literals.source);
    if (start < split)
        mark_strand(memory, tile, start, to_literals);
    if (split < stop)
        mark_strand(memory, tile, split, own.offset);
#pragma unroll 1
    for (uint i = (start | (MARK_BITS - 1)) + 1; i < stop; i += MARK_BITS)
        memory->distances[i] = i < split ? to_literals : own.offset;
}

/* Of this lane's byte among those of a word of marks. */
INLINE uint own_distance(uint marks, local const uint *distances)
{
    const uint up_to_own = ~0u >> (MARK_BITS - 1 - LANE % MARK_BITS);
    return distances[find_top_bit((marks | 1) & up_to_own)];
}

INLINE bool leads_to_literal(uint distance)
{
    return distance >= LZ_RELATIVE; /* as no offset is once it has been checked */
}

/* Byte i of the tile, as a cell; past the tile's end, anything. It has no branches, so that the loads of several
 * bytes overlap. A chased frame has only the cells of this span to read, not its output. */
INLINE uint gather_byte(const struct execution *execution, const struct lz_span *span, const struct tile *tile, uint i,
                        uint distance, bool chased)
{
    const uint origin = tile->skew - CELLS, cell = origin + i - distance;
    const uint literals = span->literals - FIRST_LITERAL - origin, earlier = tile->position - origin;
    const bool exists = i < tile->length, is_literal = leads_to_literal(distance);
    const bool is_outside = distance > i;
    if (!chased)
        return load_byte_if(exists & is_outside,
                            execution->arena + (cell + (is_literal ? literals : execution->out + earlier)), cell);
    const bool is_in_span = is_outside & (distance <= tile->base + i);
    const uint pointer = is_outside ? first_pointer(execution->by_elements) + earlier + cell : cell;
    global const uchar *source =
        execution->arena + (is_literal ? literals + cell : execution->cells + (earlier + cell) * LZ_CELL_BYTES);
    const uint copied = load_word_if(exists & is_in_span, source, pointer);
    if (execution->by_elements)
        return is_literal ? literals + cell - execution->literals : copied;
    return load_byte_if(exists & is_literal, source, copied);
}

/* Each 32 lanes take neighbouring words of marks, so that few of them run past the tile's end. */
INLINE void gather_tile(const struct execution *execution, const struct lz_span *span, const struct tile *tile,
                        uint length, local struct tile_memory *memory, bool chased)
{
    const uint first = LANE / MARK_BITS * LZ_LOADS * MARK_BITS, stride = LZ_LANES * LZ_LOADS;
    local const uint *marks = tile->marks + first / MARK_BITS, *distances = memory->distances + first;
    local uint *cells = (local uint *)memory->cells + tile->skew + first + LANE % MARK_BITS;
#pragma unroll 1
    for (uint i = first + LANE % MARK_BITS; i < length;
         i += stride, marks += stride / MARK_BITS, distances += stride, cells += stride) {
        uint mine[LZ_LOADS];
#pragma unroll
        for (uint n = 0; n < LZ_LOADS; n++)
            mine[n] = gather_byte(execution, span, tile, i + n * MARK_BITS,
                                  own_distance(marks[n], distances + n * MARK_BITS), chased);
#pragma unroll
        for (uint n = 0; n < LZ_LOADS; n++)
            cells[n * MARK_BITS] = mine[n];
    }
}

/* For the rarer tiles: those that may reach into a history or a dictionary, have one literal repeated, or have
 * a bad offset. */
INLINE void gather_any_tile(const struct execution *execution, const struct lz_span *span, const struct tile *tile,
                            uint length, local struct tile_memory *memory, bool chased)
{
#pragma unroll 1
    for (uint i = LANE; i < length; i += LZ_LANES) {
        uint distance = own_distance(tile->marks[i / MARK_BITS], memory->distances + i / MARK_BITS * MARK_BITS);
        uint position = tile->position + i, cell;
        bool is_match = !leads_to_literal(distance);
        if (distance == 0)
            cell = 0;
        else if (is_match && distance > position)
            cell = execution->resident[offset_before_frame(execution->pages, execution->frame, distance - position)];
        else if (!is_match && span->flags & LZ_ONE_LITERAL)
            cell = execution->arena[span->literals];
        else
            cell = gather_byte(execution, span, tile, i, distance, chased);
        ((local uint *)memory->cells)[tile->skew + i] = cell;
    }
}

INLINE void store_cell(const struct execution *execution, uint position, uint cell, bool chased)
{
    if (chased)
        *(global uint *)(execution->arena + (execution->cells + position * LZ_CELL_BYTES)) = cell;
    else
        execution->arena[execution->out + position] = cell;
}

INLINE int hop(local const int *cells, int cell)
{
    return cell < 0 ? (cells + CELLS)[cell] : cell;
}

/* In these two, lanes publish their progress so that others skip ahead: the same deliberate race as in chase.h.
 * If the cells were volatile, NVIDIA's warps would take the loops for spin locks, and stay split after them. */
INLINE uint follow_in_tile(local int *cells, uint i)
{
    int cell = cells[i];
    while (cell < 0)
        cells[i] = cell = hop(cells, cell);
    return cell;
}

INLINE int4 follow_four_in_tile(local int *cells, uint i)
{
    local int4 *own = (local int4 *)cells + i / 4;
    int4 quad = *own;
    while ((quad.x | quad.y | quad.z | quad.w) < 0) {
        quad = (int4)(hop(cells, quad.x), hop(cells, quad.y), hop(cells, quad.z), hop(cells, quad.w));
        *own = quad;
    }
    return quad;
}

/* Stores whole quads, and then any loose bytes before and after them. Here i counts cells, not the tile's bytes. */
INLINE void finish_tile(const struct execution *execution, const struct tile *tile, local struct tile_memory *memory,
                        bool chased)
{
    local int *cells = (local int *)memory->cells;
    const uint origin = tile->position - tile->skew, end = tile->skew + tile->length;
    const uint head = tile->skew ? 4 : 0, tail = end / 4 * 4;
#pragma unroll 1
    for (uint i = head + 4 * LANE; i < tail; i += 4 * LZ_LANES) {
        uint4 quad = as_uint4(follow_four_in_tile(cells, i));
        if (chased)
            *(global uint4 *)(execution->arena + (execution->cells + (origin + i) * LZ_CELL_BYTES)) = quad;
        else
            *(global uint *)(execution->arena + (execution->out + origin + i)) =
                quad.x + (quad.y << 8) + (quad.z << 16) + (quad.w << 24);
    }
    if ((tile->skew | end) % 4 == 0)
        return;
    const uint i = LANE < head ? LANE : max(head, tail) + LANE - head;
    if (i >= tile->skew && i < end)
        store_cell(execution, origin + i, follow_in_tile(cells, i), chased);
}

/* Every lane of the group calls this with the same span. Returns the parity for the next one. */
INLINE uint execute_span(const struct execution *execution, const struct lz_span *span,
                         local struct tile_memory *memory, uint parity, bool chased)
{
    const uint span_start = span->position + (chased ? 0 : execution->out);
    uint first = 0;
    struct records records = load_records(execution->arena, span, first);
    for (uint base = 0, end = 0; base < span->size; base = end, parity ^= 1) {
        end = min(base + TILE, first + LZ_LANES <= span->sequence_count ? lz_unpack(records.last).end : span->size);
        if (end < span->size) /* so that only a span's first and last tiles store loose bytes */
            end -= (span_start + end) % 4;
        const uint position = span->position + base;
        struct tile tile = { base, end - base, position, (span_start + base) % 4, memory->marks[parity] };
        describe_sequence(execution, span, records, first + LANE, &tile, memory, chased);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

        first = memory->next_sequence;
        uint has_failed = memory->has_failed;
        records = load_records(execution->arena, span, first);
        if (LANE < MARK_WORDS)
            memory->marks[parity ^ 1][LANE] = 0;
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
