/* Deflate's prefix codes (RFC 1951, 3.2.2), and what their symbols mean (3.2.5). */
#ifndef THAW_CL_DEFLATE_CODES_H
#define THAW_CL_DEFLATE_CODES_H

#include "cl/common/unaligned.h"
#include "cl/deflate/tables.h"

enum {
    LONGEST_CODE = 15,
    END_OF_BLOCK = 256,
    USED_LITERAL_SYMBOLS = 286,
    USED_DISTANCE_SYMBOLS = 30,
    LITERAL_TABLE_BITS = 10,
    DISTANCE_TABLE_BITS = 8
};

/* An entry describes a symbol. From its lowest bit: the bits that it takes with its extra ones (5), flags (3), the
 * length of its code (8), and its least value (16). */
enum {
    ENTRY_BITS_MASK = 31,
    ENTRY_MATCH = 1 << 5,
    ENTRY_STOP = 1 << 6, /* its value is the status: THAW_OK for the end of the block */
    ENTRY_LONG = 1 << 7, /* in a table: the code is longer than the index */
    ENTRY_LENGTH_SHIFT = 8,
    ENTRY_VALUE_SHIFT = 16,
    ENTRY_PER_CODE_BIT = 1 << ENTRY_LENGTH_SHIFT | 1,
    ENTRY_INVALID = THAW_E_SEQUENCES << ENTRY_VALUE_SHIFT | ENTRY_STOP
};

enum alphabet {
    LITERALS_AND_LENGTHS,
    DISTANCES
};

INLINE uint entry_bits(uint entry)
{
    return entry & ENTRY_BITS_MASK;
}

INLINE uint entry_base(uint entry)
{
    return entry >> ENTRY_VALUE_SHIFT;
}

/* `bits` start with the symbol's code. */
INLINE uint entry_value(uint entry, uint bits)
{
    return entry_base(entry) + ((bits & ~(~0u << entry_bits(entry))) >> (entry >> ENTRY_LENGTH_SHIFT & 31));
}

/* Lengths and distances both come in groups of symbols, each group with one more extra bit than the last. */
INLINE uint grouped_entry(uint index, uint group_log, uint least)
{
    uint group = 1u << group_log, extra = sub_sat(index >> group_log, 1u);
    uint base = index < group ? index : (group + index % group) << extra;
    return (least + base) << ENTRY_VALUE_SHIFT | extra;
}

/* The caller adds the length of the symbol's code. */
INLINE uint entry_of_symbol(enum alphabet alphabet, uint symbol)
{
    if (alphabet == DISTANCES)
        return symbol < USED_DISTANCE_SYMBOLS ? grouped_entry(symbol, 1, 1) : ENTRY_INVALID;
    if (symbol < END_OF_BLOCK)
        return symbol << ENTRY_VALUE_SHIFT;
    if (symbol == END_OF_BLOCK)
        return ENTRY_STOP;
    if (symbol < USED_LITERAL_SYMBOLS - 1)
        return grouped_entry(symbol - END_OF_BLOCK - 1, 2, DEFLATE_SHORTEST_MATCH) | ENTRY_MATCH;
    return symbol < USED_LITERAL_SYMBOLS ? DEFLATE_LONGEST_MATCH << ENTRY_VALUE_SHIFT | ENTRY_MATCH : ENTRY_INVALID;
}

/* Read as numbers of LONGEST_CODE bits, first bit highest, codes ascend with their length. */
struct prefix_code {
    uint limits[LONGEST_CODE + 1]; /* for each length, the first number past its codes */
    uint shifts[LONGEST_CODE + 1]; /* from a code of that length to its index in the sorted entries */
    ushort counts[LONGEST_CODE + 1], firsts[LONGEST_CODE + 1]; /* for building: its codes, and the index of the first */
};

INLINE uint code_number(uint bits)
{
    return reverse_bits(bits) >> (32 - LONGEST_CODE);
}

/* The entry of the code that starts `bits`, whose length is known to lie between two constants. */
INLINE uint search_code(local const struct prefix_code *code, local const uint *sorted, uint bits, uint shortest,
                        uint longest)
{
    uint number = code_number(bits), length = shortest;
#pragma unroll
    for (uint shorter = shortest; shorter < longest; shorter++)
        length += number >= code->limits[shorter];
    return sorted[code->shifts[length] + (number >> (LONGEST_CODE - length))];
}

/* By all the lanes. */
INLINE void fill_table(local uint *table, uint table_bits, local const struct prefix_code *code,
                       local const uint *sorted, bool wanted)
{
    for (uint bits = LANE; bits < (wanted ? 1u << table_bits : 0); bits += get_local_size(0))
        table[bits] =
            code_number(bits) < code->limits[table_bits] ? search_code(code, sorted, bits, 1, table_bits) : ENTRY_LONG;
}

INLINE uint look_up(local const uint *table, uint table_bits, local const struct prefix_code *code,
                    local const uint *sorted, uint bits)
{
    uint entry = table[bits & ((1u << table_bits) - 1)];
    if (entry & ENTRY_LONG)
        entry = search_code(code, sorted, bits, table_bits + 1, LONGEST_CODE);
    return entry;
}

enum {
    LITERAL_SET_WORDS = DEFLATE_LITERAL_SYMBOLS / 32,
    SET_WORDS = LITERAL_SET_WORDS + 1 /* the last is the distances' */
};

/* A block's two codes. */
struct block_codes {
    uint literal_table[1 << LITERAL_TABLE_BITS], distance_table[1 << DISTANCE_TABLE_BITS];
    struct prefix_code literals, distances;
    uint sorted_literals[DEFLATE_LITERAL_SYMBOLS], sorted_distances[DEFLATE_DISTANCE_SYMBOLS];
    uint common_length;                  /* whose codes make up 3/4 of the literals' code, or 0: see map_exits */
    uint sets[LONGEST_CODE * SET_WORDS]; /* the symbols of each length, while the codes are built; else empty */
};

INLINE void clear_code_sets(local struct block_codes *codes, bool wanted)
{
    for (uint word = LANE; word < (wanted ? LONGEST_CODE * SET_WORDS : 0); word += get_local_size(0))
        codes->sets[word] = 0;
}

/* Here the distances' symbols are numbered from DEFLATE_LITERAL_SYMBOLS on. */
INLINE uint length_of_symbol(local const struct deflate_checkpoint *block, uint symbol)
{
    uint distance = symbol - DEFLATE_LITERAL_SYMBOLS;
    if (symbol < DEFLATE_LITERAL_SYMBOLS)
        return symbol < block->literal_symbols ? block->lengths[symbol] : 0;
    return distance < block->distance_symbols ? block->lengths[block->literal_symbols + distance] : 0;
}

/* How many of the alphabet's symbols before this one have the length. */
INLINE uint count_in_set(local const struct block_codes *codes, uint length, enum alphabet alphabet, uint end)
{
    local const uint *set = codes->sets + (length - 1) * SET_WORDS;
    uint count = 0;
#pragma unroll 1
    for (uint word = alphabet == DISTANCES ? LITERAL_SET_WORDS : 0; 32 * word < end; word++)
        count += popcount(low_bits(set[word], end - 32 * word));
    return count;
}

/* A lane takes one length. Encoders write two incomplete codes for want of symbols: none, and a single
 * one of one bit. Those get invalid symbols to complete them. */
INLINE void set_limits(local struct block_codes *codes, enum alphabet alphabet, uint length)
{
    local struct prefix_code *code = alphabet == DISTANCES ? &codes->distances : &codes->literals;
    local uint *sorted = alphabet == DISTANCES ? codes->sorted_distances : codes->sorted_literals;
    uint first = 0, limit = 0, all = 0, of_one_bit = code->counts[1];
#pragma unroll 1
    for (uint other = 1; other <= LONGEST_CODE; other++) {
        uint count = code->counts[other];
        all += count;
        first += other < length ? count : 0;
        limit += other < length ? count << (LONGEST_CODE - other) : 0;
    }
    bool is_completed = all == of_one_bit && all < 2;
    code->shifts[length] = first - (limit >> (LONGEST_CODE - length));
    code->limits[length] =
        is_completed ? 1u << LONGEST_CODE : limit + (code->counts[length] << (LONGEST_CODE - length));
    code->firsts[length] = first;
    if (alphabet == LITERALS_AND_LENGTHS && 4 * code->counts[length] >= 3 << length)
        atomic_max(&codes->common_length, length);
    if (is_completed && length == 1)
        sorted[0] = sorted[1] = ENTRY_INVALID + ENTRY_PER_CODE_BIT;
}

INLINE void sort_symbol(local struct block_codes *codes, uint symbol, uint length)
{
    if (symbol < DEFLATE_LITERAL_SYMBOLS)
        codes->sorted_literals[codes->literals.firsts[length] +
                               count_in_set(codes, length, LITERALS_AND_LENGTHS, symbol)] =
            entry_of_symbol(LITERALS_AND_LENGTHS, symbol) + length * ENTRY_PER_CODE_BIT;
    else
        codes->sorted_distances[codes->distances.firsts[length] + count_in_set(codes, length, DISTANCES, symbol)] =
            entry_of_symbol(DISTANCES, symbol - DEFLATE_LITERAL_SYMBOLS) + length * ENTRY_PER_CODE_BIT;
}

/* All the lanes call it, and it ends with a barrier. Without `wanted` it only passes the barriers, and leaves the codes
 * as they are. False if the lengths make no valid codes. */
INLINE bool build_block_codes(local struct block_codes *codes, local const struct deflate_checkpoint *block,
                              bool wanted)
{
    uint symbols = wanted ? DEFLATE_LITERAL_SYMBOLS + DEFLATE_DISTANCE_SYMBOLS : 0;
    for (uint symbol = LANE; symbol < symbols; symbol += get_local_size(0)) {
        uint length = length_of_symbol(block, symbol);
        if (length > 0)
            atomic_or(&codes->sets[(length - 1) * SET_WORDS + symbol / 32], 1u << symbol % 32);
    }
    if (wanted && LANE == 0)
        codes->common_length = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    enum alphabet alphabet = LANE < LONGEST_CODE ? LITERALS_AND_LENGTHS : DISTANCES;
    uint own_length = 1 + LANE % LONGEST_CODE;
    bool has_a_length = wanted && LANE < 2 * LONGEST_CODE;
    if (has_a_length)
        (alphabet == DISTANCES ? &codes->distances : &codes->literals)->counts[own_length] =
            count_in_set(codes, own_length, alphabet, alphabet == DISTANCES ? symbols : DEFLATE_LITERAL_SYMBOLS);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (has_a_length)
        set_limits(codes, alphabet, own_length);
    barrier(CLK_LOCAL_MEM_FENCE);

    bool are_complete = wanted && codes->literals.limits[LONGEST_CODE] == 1u << LONGEST_CODE &&
                        codes->distances.limits[LONGEST_CODE] == 1u << LONGEST_CODE;
    for (uint symbol = LANE; symbol < (are_complete ? symbols : 0); symbol += get_local_size(0)) {
        uint length = length_of_symbol(block, symbol);
        if (length > 0)
            sort_symbol(codes, symbol, length);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    fill_table(codes->literal_table, LITERAL_TABLE_BITS, &codes->literals, codes->sorted_literals, are_complete);
    fill_table(codes->distance_table, DISTANCE_TABLE_BITS, &codes->distances, codes->sorted_distances, are_complete);
    clear_code_sets(codes, wanted);
    barrier(CLK_LOCAL_MEM_FENCE);
    return are_complete || !wanted;
}

INLINE uint look_up_literal(local const struct block_codes *codes, uint bits)
{
    return look_up(codes->literal_table, LITERAL_TABLE_BITS, &codes->literals, codes->sorted_literals, bits);
}

INLINE uint look_up_distance(local const struct block_codes *codes, uint bits)
{
    return look_up(codes->distance_table, DISTANCE_TABLE_BITS, &codes->distances, codes->sorted_distances, bits);
}

#endif
