/* Turns a block of tokens into spans and sequence records. One work-group takes the block a tile at a time.
 *
 * Where a token starts depends on all those before it. So each lane first works backwards through its chunk of the
 * tile, and notes for every byte where parsing would leave the chunk if a token started there. Hopping from chunk to
 * chunk along those exits then gives each lane its true entry. That takes a bounded time whatever the bytes are, which
 * guessing an entry and waiting for the guesses to agree would not. Last, each lane reads its own tokens twice: to
 * count them, and, after a scan, to write their records. Literals stay where they are. */
#ifndef THAW_CL_TOKENS_PARSE_H
#define THAW_CL_TOKENS_PARSE_H

#include "cl/common/group_scan.h"
#include "cl/common/unaligned.h"
#include "cl/tokens/lanes.h"
#include "cl/tokens/serial.h"

enum {
    TOKEN_TILE = TOKEN_LANES * TOKEN_CHUNK,
    TOKEN_QUADS = (TOKEN_TILE + TOKEN_PADDING) / 16,
    QUADS_PER_LANE = (TOKEN_QUADS + TOKEN_LANES - 1) / TOKEN_LANES,
    NO_ENTRY = 0xFFFF,
    ROW_LANES = 16, /* hops go first along rows of this many chunks, and then over the rows */
    ROW_BYTES = ROW_LANES * TOKEN_CHUNK,
    ROWS = TOKEN_LANES / ROW_LANES
};

struct parse_run {
    struct run_head head; /* an element is a block */
    uint blocks, input, results_in;
    uint results, spans, records;
    uint round;
};

struct parse_memory {
    uint4 quads[TOKEN_QUADS];
    uint2 sums[SCAN_SLOTS];  /* of records and of bytes */
    uchar exits[TOKEN_TILE]; /* from the chunk's start; one inside the chunk is a token that guess_next gave up on */
    ushort entries[TOKEN_LANES];
    ushort row_exits[TOKEN_LANES]; /* from each of a row's first bytes */
    uint stop;                     /* where the first token that the tile cannot take starts */
    uint ran_out;                  /* of tile, and not of room */

    /* The sums up to there. They are no vector, since Rusticl 22.3 would build that inside the loop which they leave,
     * and go on changing it for a lane that has left before its neighbours. */
    uint taken_records, taken_size;
    struct parser parser;
};

/* Zeros follow its bytes. */
INLINE void load_tile(local struct parse_memory *memory, global const uint4 *quads, uint length)
{
    uint whole = length / QUAD_BYTES;
    bool has_rest = length % QUAD_BYTES && LANE == whole % TOKEN_LANES;
    uint4 loaded[QUADS_PER_LANE], rest = has_rest ? quads[whole] : (uint4)0;
#pragma unroll
    for (uint n = 0; n < QUADS_PER_LANE; n++)
        loaded[n] = LANE + n * TOKEN_LANES < whole ? quads[LANE + n * TOKEN_LANES] : (uint4)0;
#pragma unroll
    for (uint n = 0; n < QUADS_PER_LANE; n++)
        if (LANE + n * TOKEN_LANES < TOKEN_QUADS)
            memory->quads[LANE + n * TOKEN_LANES] = loaded[n];
    if (has_rest)
        memory->quads[whole] = first_bytes(rest, length % QUAD_BYTES);
    memory->entries[LANE] = NO_ENTRY;
}

INLINE void find_exits(local struct parse_memory *memory, uint length)
{
    local const uchar *chunk = (local const uchar *)memory->quads + LANE * TOKEN_CHUNK;
    local uchar *exits = memory->exits + LANE * TOKEN_CHUNK;
    uint later = ((local const uint *)chunk)[TOKEN_CHUNK / 4];
    if (LANE * TOKEN_CHUNK >= length)
        return;
#pragma unroll
    for (uint words = TOKEN_CHUNK / 4; words > 0; words--) {
        uint word = ((local const uint *)chunk)[words - 1];
#pragma unroll
        for (uint n = 4; n > 0; n--) {
            uint at = 4 * (words - 1) + n - 1, following = n == 4 ? later : funnel_right(later, word, 8 * n);
            uint next = guess_next(chunk, at, word >> 8 * (n - 1) & 0xFF, following);
            uint exit = select(at, next, next < TOKEN_FAR);
            if (next < TOKEN_CHUNK)
                exit = exits[next];
            exits[at] = exit;
        }
        later = word;
    }
}

/* From a token to the first that starts past the row, or past the tile. */
INLINE uint hop_along_row(local struct parse_memory *memory, uint row, uint at, uint length, bool notes_entries)
{
    for (uint row_end = min((row + 1) * ROW_BYTES, length); at < row_end;) {
        uint chunk = at / TOKEN_CHUNK, start = chunk * TOKEN_CHUNK, end = min(start + TOKEN_CHUNK, length);
        if (notes_entries)
            memory->entries[chunk] = at;
        at = start + memory->exits[at];
        while (at < end) {
            at = read_token((local const uchar *)memory->quads, at, start + TOKEN_CHUNK, length).next;
            at = at < end ? start + memory->exits[at] : at;
        }
    }
    return at;
}

/* Tokens are mostly short, so a row is mostly entered at a byte whose exit is known. */
INLINE void find_entries(local struct parse_memory *memory, uint row, uint at, uint length)
{
    for (uint before = 0; before < row; before++) {
        uint offset = at - before * ROW_BYTES;
        at = offset < ROW_LANES ? memory->row_exits[before * ROW_LANES + offset]
                                : hop_along_row(memory, before, at, length, false);
    }
    hop_along_row(memory, row, at, length, true);
}

INLINE uint2 count_tokens(local const struct parse_memory *memory, uint length)
{
    uint2 sum = 0;
    uint chunk_end = (LANE + 1) * TOKEN_CHUNK;
    for (uint at = memory->entries[LANE]; at < chunk_end;) {
        struct token token = read_token((local const uchar *)memory->quads, at, chunk_end, length);
        if (token.next >= length)
            break;
        sum += (uint2)(1, token.literal_count + token.match);
        at = token.next;
    }
    return sum;
}

INLINE uint2 both_sums(uint2 first, uint2 second)
{
    return first + second;
}

DEFINE_GROUP_SCAN(sums_before, uint2, both_sums, (uint2)0)

/* The last token that starts in a tile never ends inside it, so exactly one lane comes to a stop. */
INLINE void write_records(local struct parse_memory *memory, struct site site, uint start, uint length, uint2 sum)
{
    global uchar *arena = site.arena;
    struct parser parser = memory->parser;
    global uint2 *records = IN_ARENA(uint2, site.records) + parser.records + sum.x;
    uint2 most = (uint2)(site.block->record_quota - parser.records, room_in_span(&parser));
    uint chunk_end = (LANE + 1) * TOKEN_CHUNK;
    for (uint at = sum.x <= most.x && sum.y <= most.y ? memory->entries[LANE] : NO_ENTRY; at < chunk_end;) {
        struct token token = read_token((local const uchar *)memory->quads, at, chunk_end, length);
        uint size = sum.y + token.literal_count + token.match;
        if (token.next >= length || size > most.y || sum.x == most.x) {
            memory->taken_records = sum.x;
            memory->taken_size = sum.y;
            memory->stop = at;
            memory->ran_out = token.next >= length;
            break;
        }
        *records++ =
            lz_pack_scattered(parser.size - parser.span_position + size, start - parser.span_input + token.literals_at,
                              token.literal_count, token.offset);
        sum = (uint2)(sum.x + 1, size);
        at = token.next;
    }
}

/* A token that the tile's end has cut is left to the next tile, unless it may be too long for any. */
INLINE void pass_tile(local struct parse_memory *memory, struct site site, uint start)
{
    struct parser parser = memory->parser;
    parser.at = start + memory->stop;
    parser.records += memory->taken_records;
    parser.size += memory->taken_size;
    if (memory->ran_out && memory->stop >= TOKEN_TILE - TOKEN_PADDING && parser.input_end - start > TOKEN_TILE)
        close_span_if_full(&parser, site);
    else
        parse_serially(&parser, site);
    parser.wants_tile &= parser.status == UNFINISHED;
    memory->parser = parser;
}

INLINE void parse_tile(local struct parse_memory *memory, struct site site)
{
    global uchar *arena = site.arena;
    uint first = memory->parser.at % 16, start = memory->parser.at - first;
    uint length = min(memory->parser.input_end - start, (uint)TOKEN_TILE);
    load_tile(memory, IN_ARENA(const uint4, start), length);
    barrier(CLK_LOCAL_MEM_FENCE);

    find_exits(memory, length);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint row = LANE / ROW_LANES;
    memory->row_exits[LANE] = hop_along_row(memory, row, row * ROW_BYTES + LANE % ROW_LANES, length, false);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE < ROWS)
        find_entries(memory, LANE, first, length);
    barrier(CLK_LOCAL_MEM_FENCE);

    write_records(memory, site, start, length, sums_before(memory->sums, count_tokens(memory, length)));
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE == 0)
        pass_tile(memory, site, start);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void parse_block(global uchar *arena, struct parse_run run, uint generation, local struct parse_memory *memory)
{
    global const struct token_block *block = IN_ARENA(const struct token_block, run.blocks) + GROUP_IN(run);
    global struct token_result *result = IN_ARENA(struct token_result, run.results) + GROUP_IN(run);
    struct site site = { arena, block, run.input + block->at, run.records + block->first_record * LZ_SEQUENCE_BYTES,
                         run.spans + block->first_span * (uint)sizeof(struct lz_span) };
    bool takes_part = LANE == 0 && (run.round == 0 || result->verdict == make_verdict(generation, UNFINISHED));
    if (LANE == 0)
        memory->parser.wants_tile = false;
    if (takes_part) {
        struct token_result so_far = { .state = block->state };
        if (run.round > 0)
            so_far = *result;
        struct parser parser = begin_round(site, so_far);
        parse_serially(&parser, site);
        memory->parser = parser;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    while (memory->parser.wants_tile)
        parse_tile(memory, site);
    if (takes_part) {
        struct parser parser = memory->parser;
        *result = end_round(&parser, site, generation);
    }
}

#endif
