/* Huffman codes of up to 65536 symbols and 20 bits. No table of that size fits local memory, so a code is found by
 * its weight, among the symbols sorted by weight. */
#ifndef THAW_CL_HUFFMAN_WIDE_H
#define THAW_CL_HUFFMAN_WIDE_H

#include "cl/entropy/huffman.h"

enum {
    WIDE_CODE_BITS = 20,
    WIDE_WEIGHTS = 32
};

struct wide_code {
    uint log; /* 0 if the code is corrupt */
    uint first_slot[WIDE_WEIGHTS], first_symbol[WIDE_WEIGHTS];
    uint cursors[WIDE_WEIGHTS][NARROW_LANES];
};

INLINE void wide_code_arrange(local struct wide_code *code)
{
    ulong slots = 0;
    uint present = 0;
    for (uint weight = 1; weight < WIDE_WEIGHTS; weight++) {
        code->first_slot[weight] = slots;
        code->first_symbol[weight] = present;
        for (uint lane = 0; lane < NARROW_LANES; lane++) {
            uint count = code->cursors[weight][lane];
            code->cursors[weight][lane] = present;
            present += count;
            slots += (ulong)count << (weight - 1);
        }
    }
    code->log = present >= 2 && slots <= 1 << WIDE_CODE_BITS && popcount((uint)slots) == 1 ? highest_bit(slots) : 0;
}

/* Every lane of a narrow group calls this, and sorts a range of the symbols. */
INLINE void wide_code_build(local struct wide_code *code, global const uchar *weights, uint symbols,
                            global ushort *sorted)
{
    uint each = symbols / NARROW_LANES + 1, end = min((LANE + 1) * each, symbols);
    for (uint weight = 0; weight < WIDE_WEIGHTS; weight++)
        code->cursors[weight][LANE] = 0;
    for (uint symbol = LANE * each; symbol < end; symbol++)
        code->cursors[min((uint)weights[symbol], WIDE_WEIGHTS - 1u)][LANE]++;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE == 0)
        wide_code_arrange(code);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint symbol = LANE * each; symbol < end; symbol++) {
        uint weight = min((uint)weights[symbol], WIDE_WEIGHTS - 1u);
        if (weight)
            sorted[code->cursors[weight][LANE]++] = symbol;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

/* The next symbol's place among the sorted ones. */
INLINE uint wide_code_take(local const struct wide_code *code, struct backward_bits *bits)
{
    bits_fill(bits, 32);
    uint slot = top_bits(bits_below(bits, bits->at), code->log), weight = 0;
#pragma unroll
    for (uint step = WIDE_WEIGHTS / 2; step > 0; step /= 2)
        weight += code->first_slot[weight + step] <= slot ? step : 0;
    bits->at -= code->log + 1 - weight;
    return code->first_symbol[weight] + ((slot - code->first_slot[weight]) >> (weight - 1));
}

#endif
