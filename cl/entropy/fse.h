/* FSE decoding tables (RFC 8878, 4.1), of up to 512 states and 64 symbols, each built by one lane.
 *
 * An entry is x << 6 | symbol, where x counts the symbol's states upward from their number. Shifting bits into x
 * until it has log + 1 of them gives the next state plus the table's size, so 16 bits hold all that is needed.
 * States are kept with that size added. */
#ifndef THAW_CL_FSE_H
#define THAW_CL_FSE_H

#include "cl/entropy/backward_bits.h"
#include "cl/entropy/fse_counts.h"

enum {
    FSE_SYMBOL_BITS = 6
};

INLINE ushort fse_entry(uint x, uint symbol)
{
    return x << FSE_SYMBOL_BITS | symbol;
}

INLINE uint fse_symbol(uint entry)
{
    return entry & ((1u << FSE_SYMBOL_BITS) - 1);
}

INLINE uint fse_bit_count(uint entry, uint log)
{
    return log + FSE_SYMBOL_BITS - find_top_bit(entry);
}

/* The stream's next bits are the word's highest. */
INLINE uint fse_next_state(uint entry, uint word, uint bit_count)
{
    return funnel_left(entry >> FSE_SYMBOL_BITS, word, bit_count);
}

INLINE uint fse_first_state(struct backward_bits *bits, uint log)
{
    return (1u << log) + bits_take(bits, log);
}

/* Gives each state its symbol. */
INLINE void fse_spread(local ushort *table, local const short *counts, uint symbols, uint log)
{
    uint size = 1u << log, common = size;
    for (uint symbol = 0; symbol < symbols; symbol++)
        if (counts[symbol] == FSE_RARE)
            table[--common] = symbol;

    /* One loop over states, not one per symbol, so that lanes with different tables stay in step. */
    uint step = size / 2 + size / 8 + 3, position = 0, next_symbol = 0;
    int left = 0;
    for (uint n = 0; n < size; n++, position = (position + step) & (size - 1)) {
        if (position >= common)
            continue;
        while (left <= 0)
            left = counts[next_symbol++];
        table[position] = next_symbol - 1;
        left--;
    }
}

INLINE uint fse_next_x(local short *counts, uint symbol)
{
    uint x = abs(counts[symbol]);
    counts[symbol] = x + 1;
    return x;
}

/* Uses up the counts. */
INLINE void fse_build(local ushort *table, local short *counts, uint symbols, uint log)
{
    fse_spread(table, counts, symbols, log);
    for (uint state = 0; state < 1u << log; state++) {
        uint symbol = table[state];
        table[state] = fse_entry(fse_next_x(counts, symbol), symbol);
    }
}

#endif
