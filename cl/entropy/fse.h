/* How a kernel moves from state to state of an FSE table. */
#ifndef THAW_CL_FSE_H
#define THAW_CL_FSE_H

#include "cl/entropy/backward_bits.h"
#include "cl/entropy/fse_table.h"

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

#endif
