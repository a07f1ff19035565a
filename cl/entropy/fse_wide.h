/* FSE decoding tables of up to 4096 states and 256 symbols, built by one lane. A state keeps the x of fse.h, and has
 * its symbol apart. */
#ifndef THAW_CL_FSE_WIDE_H
#define THAW_CL_FSE_WIDE_H

#include "cl/entropy/fse.h"

enum {
    FSE_WIDE_LOG = 12
};

struct fse_wide_table {
    ushort xs[1 << FSE_WIDE_LOG];
    uchar symbols[1 << FSE_WIDE_LOG];
    uint log;
};

/* Uses up the counts. False if they make no table. */
INLINE bool fse_wide_build(local struct fse_wide_table *table, local short *counts, uint symbols)
{
    uint size = 0;
    for (uint symbol = 0; symbol < symbols; symbol++)
        size += counts[symbol] == FSE_RARE ? 1 : (ushort)counts[symbol];
    if (popcount(size) != 1 || size < 1 << FSE_LEAST_LOG || size > 1 << FSE_WIDE_LOG)
        return false;
    table->log = highest_bit(size);
    fse_spread(table->xs, counts, symbols, table->log);
    for (uint state = 0; state < size; state++) {
        uint symbol = table->xs[state];
        table->symbols[state] = symbol;
        table->xs[state] = fse_next_x(counts, symbol);
    }
    return true;
}

/* The window holds the stream's next bits, and moves on with it. */
INLINE uint fse_wide_next_state(local const struct fse_wide_table *table, struct backward_bits *bits, ulong *window,
                                uint state)
{
    uint x = table->xs[state], count = table->log - find_top_bit(x), next = funnel_left(x, *window >> 32, count);
    *window <<= count;
    bits->at -= count;
    return next - (1u << table->log);
}

INLINE uint fse_wide_take_two(local const struct fse_wide_table *table, struct backward_bits *bits, ulong *window,
                              uint2 *states)
{
    uint symbols = table->symbols[states->x] | table->symbols[states->y] << 8;
    states->x = fse_wide_next_state(table, bits, window, states->x);
    states->y = fse_wide_next_state(table, bits, window, states->y);
    return symbols;
}

#endif
