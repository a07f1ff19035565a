/* FSE decoding tables (RFC 8878, 4.1), of up to 512 states and 64 symbols, each built by one lane.
 *
 * An entry is x << 6 | symbol, where x counts the symbol's states upward from their number. Shifting bits into x
 * until it has log + 1 of them gives the next state plus the table's size, so 16 bits hold all that is needed.
 * States are kept with that size added. */
#ifndef THAW_CL_FSE_TABLE_H
#define THAW_CL_FSE_TABLE_H

#include "cl/entropy/fse_counts.h"

enum {
    FSE_SYMBOL_BITS = 6
};

INLINE uint16_t fse_entry(uint32_t x, uint32_t symbol)
{
    return x << FSE_SYMBOL_BITS | symbol;
}

INLINE uint32_t fse_symbol(uint32_t entry)
{
    return entry & ((1u << FSE_SYMBOL_BITS) - 1);
}

/* Gives each state its symbol. */
INLINE void fse_spread(LOCAL uint16_t *table, LOCAL const int16_t *counts, uint32_t symbols, uint32_t log)
{
    uint32_t size = 1u << log, common = size;
    for (uint32_t symbol = 0; symbol < symbols; symbol++)
        if (counts[symbol] == FSE_RARE)
            table[--common] = symbol;

    /* One loop over states, not one per symbol, so that lanes with different tables stay in step. */
    uint32_t step = size / 2 + size / 8 + 3, position = 0, next_symbol = 0;
    int left = 0;
    for (uint32_t n = 0; n < size; n++, position = (position + step) & (size - 1)) {
        if (position >= common)
            continue;
        while (left <= 0)
            left = counts[next_symbol++];
        table[position] = next_symbol - 1;
        left--;
    }
}

INLINE uint32_t fse_next_x(LOCAL int16_t *counts, uint32_t symbol)
{
    uint32_t x = abs(counts[symbol]);
    counts[symbol] = x + 1;
    return x;
}

/* Uses up the counts. */
INLINE void fse_build(LOCAL uint16_t *table, LOCAL int16_t *counts, uint32_t symbols, uint32_t log)
{
    fse_spread(table, counts, symbols, log);
    for (uint32_t state = 0; state < 1u << log; state++) {
        uint32_t symbol = table[state];
        table[state] = fse_entry(fse_next_x(counts, symbol), symbol);
    }
}

#endif
