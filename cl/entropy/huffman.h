/* Huffman codes given by weights (RFC 8878, 4.2.1), decoded through a table of symbol << 8 | length. */
#ifndef THAW_CL_HUFFMAN_H
#define THAW_CL_HUFFMAN_H

#include "cl/entropy/backward_bits.h"

enum {
    HUFFMAN_SYMBOLS = 256,
    HUFFMAN_WEIGHTS = 16,
    HUFFMAN_RING_WORDS = 16,
    HUFFMAN_FILL_BITS = 12 * 12 + 64 /* sixteen codes of up to 12 bits: the fourth window starts after twelve */
};

struct huffman_code {
    uint symbols, log;                 /* log is 0 if the code is corrupt */
    ushort of_weight[HUFFMAN_WEIGHTS]; /* how many symbols have it; once complete, where their entries begin */
    uchar weight[HUFFMAN_SYMBOLS];
    uchar rank[HUFFMAN_SYMBOLS]; /* among the symbols of the same weight */
};

INLINE void huffman_begin(local struct huffman_code *code)
{
    code->log = 0;
    for (uint weight = 0; weight < HUFFMAN_WEIGHTS; weight++)
        code->of_weight[weight] = 0;
}

INLINE void huffman_set_weight(local struct huffman_code *code, uint symbol, uint weight)
{
    code->weight[symbol] = weight;
    code->rank[symbol] = code->of_weight[weight]++;
}

/* The entries that the symbols so far take in a table. */
INLINE uint huffman_slots(local const struct huffman_code *code)
{
    uint slots = 0;
    for (uint weight = 1; weight < HUFFMAN_WEIGHTS; weight++)
        slots += code->of_weight[weight] << (weight - 1);
    return slots;
}

/* Once every symbol has its weight. Sets the log if they make a complete code of two symbols or more. */
INLINE void huffman_arrange(local struct huffman_code *code, uint symbols, uint log_limit)
{
    uint slots = huffman_slots(code), log = highest_bit(slots | 1);
    if (popcount(slots) != 1 || log > log_limit || code->of_weight[log + 1] > 0)
        return;
    for (uint weight = 1, first = 0; weight <= log; weight++) {
        uint count = code->of_weight[weight];
        code->of_weight[weight] = first;
        first += count << (weight - 1);
    }
    code->symbols = symbols;
    code->log = log;
}

/* Adds the last symbol, whose weight is whatever completes the code. */
INLINE void huffman_complete(local struct huffman_code *code, uint given, uint log_limit)
{
    uint slots = huffman_slots(code);
    if (slots == 0 || slots >= 1u << log_limit)
        return;
    uint missing = (2u << highest_bit(slots)) - slots;
    huffman_set_weight(code, given, highest_bit(missing) + 1);
    if (code->of_weight[1] >= 2)
        huffman_arrange(code, given + 1, log_limit);
}

/* Several lanes share the symbols. Each symbol's entries are aligned to their number. */
INLINE void huffman_fill(local uint4 *table, local const struct huffman_code *code, uint helper, uint helpers)
{
    for (uint symbol = helper; symbol < code->symbols; symbol += helpers) {
        uint weight = code->weight[symbol], count = (1u << weight) / 2;
        uint first = code->of_weight[weight] + code->rank[symbol] * count,
             entry = symbol << 8 | (code->log + 1 - weight);
        for (uint i = 0; i < count / 8; i++)
            table[first / 8 + i] = (uint4)(entry << 16 | entry);
        for (uint i = 0; i < count % 8; i++)
            ((local ushort *)table)[first + i] = entry;
    }
}

struct huffman_reader {
    struct backward_bits bits;
    local const ushort *table;
    uint index_shift; /* 32 less the table's log */
};

INLINE uint huffman_take_one(struct huffman_reader *reader)
{
    uint entry = reader->table[bits_below(&reader->bits, reader->bits.at) >> reader->index_shift];
    reader->bits.at -= entry & 0xFF;
    return entry >> 8;
}

INLINE uint huffman_take_four(struct huffman_reader *reader)
{
    ulong window = bits_window(&reader->bits);
    uint packed = 0, lengths = 0;
#pragma unroll
    for (uint i = 0; i < 4; i++) {
        uint entry = reader->table[(uint)(window >> 32) >> reader->index_shift];
        window = upsample(funnel_left(window >> 32, window, entry), funnel_left(window, 0, entry));
        lengths += entry;
        packed |= entry >> 8 << (8 * i);
    }
    reader->bits.at -= lengths & 0xFF;
    return packed;
}

INLINE uint4 huffman_take_sixteen(struct huffman_reader *reader)
{
    uint4 packed;
    bits_fill(&reader->bits, HUFFMAN_FILL_BITS);
    packed.x = huffman_take_four(reader);
    packed.y = huffman_take_four(reader);
    packed.z = huffman_take_four(reader);
    packed.w = huffman_take_four(reader);
    return packed;
}

#endif
