/* Turns field_lz's tokens, and mux_lengths' bytes, into plain lengths and offsets. */
#include "cl/common/group_scan.h"
#include "cl/openzl/node.h"

struct mux_lengths_run {
    struct run_head head; /* an element is a pair of lengths */
    uint fault, bytes, extras, ranks;
    uint literal_lengths, match_lengths;
    uint codec, width, split, bias;
};

KERNEL(openzl_mux_lengths, WIDE_LANES)
{
    struct mux_lengths_run run = THIS_RUN(struct mux_lengths_run);
    uint literal_mask = (1u << run.split) - 1;
    FOR_EACH_ELEMENT (i, run) {
        uint byte = arena[run.bytes + i], rank = WORDS(run.ranks)[i];
        ulong literals = byte & literal_mask, match = byte >> run.split;
        if (literals == literal_mask)
            literals += load_number(arena, run.extras, rank++, run.width);
        if (match == 0xFFu >> run.split)
            match += load_number(arena, run.extras, rank, run.width);
        store_number(arena, run.literal_lengths, i, run.width, literals);
        store_number(arena, run.match_lengths, i, run.width, match + run.bias);
    }
}

/* What some tokens leave in the list of recent offsets, which a scan can compose. Each of the first three components
 * is the place in the list before them, or RECENT plus the number of the token that brought the offset. */
#define RECENT 3
#define UNCHANGED ((uint4)(0, 1, 2, 0))

INLINE uint recent_entry(uint4 list, uint entry)
{
    return entry == 0 ? list.x : entry == 1 ? list.y : entry == 2 ? list.z : entry;
}

INLINE uint4 one_list_after_another(uint4 first, uint4 then)
{
    return (uint4)(recent_entry(first, then.x), recent_entry(first, then.y), recent_entry(first, then.z), 0);
}

DEFINE_GROUP_SCAN(list_of_earlier_lanes, uint4, one_list_after_another, UNCHANGED)

INLINE uint4 list_after_token(uint4 list, uint token, uint index)
{
    uint choice = token & TOKEN_OFFSET;
    return (uint4)(recent_entry(list, choice == TOKEN_OFFSET ? RECENT + index : choice), choice >= 1 ? list.x : list.y,
                   choice >= 2 ? list.y : list.z, 0);
}

INLINE uint4 list_of_tokens(global const uchar *arena, uint tokens, uint first, uint end)
{
    uint4 list = UNCHANGED;
    for (uint i = first; i < end; i++)
        list = list_after_token(list, load_number(arena, tokens, i, sizeof(ushort)), i);
    return list;
}

struct recent_tiles_run {
    struct run_head head; /* an element is a token */
    uint fault, tokens;
    uint tiles;
    uint codec;
};

KERNEL(openzl_recent_tiles, WIDE_LANES)
{
    local uint4 slots[SCAN_SLOTS];
    struct recent_tiles_run run = THIS_RUN(struct recent_tiles_run);
    uint first = GROUP_IN(run) * OPENZL_TILE + LANE * ELEMENTS_PER_LANE;
    uint4 own = list_of_tokens(arena, run.tokens, first, min(first + ELEMENTS_PER_LANE, END_OF_TILE(run, OPENZL_TILE)));
    uint4 before = list_of_earlier_lanes(slots, own);
    if (LANE == WIDE_LANES - 1)
        IN_ARENA(uint4, run.tiles)[GROUP_IN(run)] = one_list_after_another(before, own);
}

struct scan_recent_run {
    struct run_head head; /* one element */
    uint fault, tiles_in;
    uint tiles;
    uint codec, tile_count;
};

KERNEL(openzl_scan_recent, WIDE_LANES)
{
    local uint4 slots[SCAN_SLOTS];
    struct scan_recent_run run = THIS_RUN(struct scan_recent_run);
    global uint4 *tiles = IN_ARENA(uint4, run.tiles);
    uint4 list = UNCHANGED;
    uint each = run.tile_count / WIDE_LANES + 1, end = min((LANE + 1) * each, run.tile_count);
    for (uint i = LANE * each; i < end; i++)
        list = one_list_after_another(list, tiles[i]);
    list = list_of_earlier_lanes(slots, list);
    for (uint i = LANE * each; i < end; i++) {
        uint4 own = tiles[i];
        tiles[i] = list;
        list = one_list_after_another(list, own);
    }
}

/* A buffer from which some tokens take the next element, and how many the tokens before each have taken. */
struct side_buffer {
    uint elements, ranks;
};

struct field_sequences_run {
    struct run_head head; /* an element is a token */
    uint fault, tokens, tiles;
    struct side_buffer new_offsets, long_literals, long_matches;
    uint literal_lengths, match_lengths, offsets; /* one that is too large stays too large */
    uint codec;
    uint scale; /* the width if they are to be in bytes, and 1 if in elements */
    uint shortest_match;
};

INLINE ulong element_of_token(global const uchar *arena, struct side_buffer side, uint index)
{
    return load_number(arena, side.elements, IN_ARENA(const uint, side.ranks)[index], sizeof(uint));
}

INLINE ulong length_of_token(global const uchar *arena, struct side_buffer side, uint index, uint bits)
{
    return (bits & TOKEN_LENGTH) + ((bits & TOKEN_LENGTH) == TOKEN_LENGTH ? element_of_token(arena, side, index) : 0);
}

KERNEL(openzl_field_sequences, WIDE_LANES)
{
    local uint4 slots[SCAN_SLOTS];
    local uint chosen[OPENZL_TILE + WIDE_LANES];
    struct field_sequences_run run = THIS_RUN(struct field_sequences_run);
    uint tile = GROUP_IN(run) * OPENZL_TILE, first = tile + LANE * ELEMENTS_PER_LANE;
    uint end = min(first + ELEMENTS_PER_LANE, run.head.elements);
    bool has_failed = HAS_FAILED(run);
    uint4 list = list_of_earlier_lanes(slots, list_of_tokens(arena, run.tokens, first, has_failed ? 0 : end));
    list = one_list_after_another(IN_ARENA(const uint4, run.tiles)[GROUP_IN(run)], list);
    for (uint i = first; i < end; i++) {
        list = list_after_token(list, has_failed ? 0 : load_number(arena, run.tokens, i, sizeof(ushort)), i);
        chosen[i - tile + LANE] = list.x;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_EACH_ELEMENT (i, run) {
        uint token = load_number(arena, run.tokens, i, sizeof(ushort)),
             entry = chosen[i - tile + (i - tile) / ELEMENTS_PER_LANE];
        ulong offset = entry < RECENT ? 1u << entry : element_of_token(arena, run.new_offsets, entry - RECENT);
        ulong literals = length_of_token(arena, run.long_literals, i, token >> TOKEN_LITERALS_SHIFT);
        ulong match = length_of_token(arena, run.long_matches, i, token >> TOKEN_MATCH_SHIFT) + run.shortest_match;
        WORDS(run.literal_lengths)[i] = convert_uint_sat(literals * run.scale);
        WORDS(run.match_lengths)[i] = convert_uint_sat(match * run.scale);
        WORDS(run.offsets)[i] = convert_uint_sat(offset * run.scale);
    }
}
