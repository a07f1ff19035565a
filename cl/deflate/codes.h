/* Deflate's prefix codes (RFC 1951, 3.2.2), and what their symbols mean (3.2.5). */
#ifndef THAW_CL_DEFLATE_CODES_H
#define THAW_CL_DEFLATE_CODES_H

#include "cl/common/kernel.h"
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
    DISTANCES,
    CODE_LENGTHS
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

/* Less its code. */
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
};

/* By one lane. False unless the code is complete, or is one of the two incomplete ones that encoders write for want of
 * symbols: none, or a single one of one bit. Those get invalid symbols to complete them.
 * Unrolled, these loops would take registers from every lane, and halve the groups that a GPU runs at once. */
INLINE bool build_code(local struct prefix_code *code, local uint *sorted, enum alphabet alphabet,
                       local const uchar *lengths, uint symbols)
{
    local uint *counts = code->limits, *next = code->shifts;
#pragma unroll 1
    for (uint length = 0; length <= LONGEST_CODE; length++)
        counts[length] = 0;
#pragma unroll 4
    for (uint symbol = 0; symbol < symbols; symbol++)
        counts[lengths[symbol]]++;
    if (alphabet != CODE_LENGTHS && counts[1] < 2 && counts[0] + counts[1] == symbols) {
        sorted[0] = sorted[1] = ENTRY_INVALID + ENTRY_PER_CODE_BIT;
        counts[1] = 2;
    }

    uint limit = 0;
#pragma unroll 1
    for (uint length = 1, first = 0; length <= LONGEST_CODE; length++) {
        next[length] = first;
        first += counts[length];
        limit += counts[length] << (LONGEST_CODE - length);
    }
    if (limit != 1u << LONGEST_CODE)
        return false;
#pragma unroll 1
    for (uint symbol = 0; symbol < symbols; symbol++) {
        uint length = lengths[symbol];
        if (length)
            sorted[next[length]++] = entry_of_symbol(alphabet, symbol) + length * ENTRY_PER_CODE_BIT;
    }

    limit = 0;
#pragma unroll 1
    for (uint length = 1, first = 0; length <= LONGEST_CODE; length++) {
        code->shifts[length] = first - (limit >> (LONGEST_CODE - length));
        first += counts[length];
        limit += counts[length] << (LONGEST_CODE - length);
        code->limits[length] = limit;
    }
    return true;
}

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

/* A block's two codes. */
struct block_codes {
    uint literal_table[1 << LITERAL_TABLE_BITS], distance_table[1 << DISTANCE_TABLE_BITS];
    struct prefix_code literals, distances;
    uint sorted_literals[DEFLATE_LITERAL_SYMBOLS], sorted_distances[DEFLATE_DISTANCE_SYMBOLS];
};

INLINE bool build_block_codes(local struct block_codes *codes, local const struct deflate_checkpoint *block)
{
    return block->lengths[END_OF_BLOCK] != 0 &&
           build_code(&codes->literals, codes->sorted_literals, LITERALS_AND_LENGTHS, block->lengths,
                      block->literal_symbols) &&
           build_code(&codes->distances, codes->sorted_distances, DISTANCES, block->lengths + block->literal_symbols,
                      block->distance_symbols);
}

INLINE void fill_block_tables(local struct block_codes *codes, bool wanted)
{
    fill_table(codes->literal_table, LITERAL_TABLE_BITS, &codes->literals, codes->sorted_literals, wanted);
    fill_table(codes->distance_table, DISTANCE_TABLE_BITS, &codes->distances, codes->sorted_distances, wanted);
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
