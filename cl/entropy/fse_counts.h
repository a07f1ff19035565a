/* The description of an FSE table (RFC 8878, 4.1.1). */
#ifndef THAW_CL_FSE_COUNTS_H
#define THAW_CL_FSE_COUNTS_H

#include "cl/common/shared.h"

enum {
    FSE_LEAST_LOG = 5,
    FSE_RARE = -1 /* the count of a symbol with "less than one" state */
};

struct fse_distribution {
    uint32_t size; /* of the description; 0 if it is corrupt */
    uint32_t log, symbols;
};

struct forward_bits {
    GLOBAL const uint8_t *bytes;
    uint32_t size, loaded; /* past the end it loads zeros, and counts them */
    uint32_t bits, held;
};

/* At least 16 bits, the next one lowest. */
INLINE uint32_t forward_peek(struct forward_bits *reader)
{
    for (; reader->held < 16; reader->held += 8, reader->loaded++)
        if (reader->loaded < reader->size)
            reader->bits |= (uint32_t)reader->bytes[reader->loaded] << reader->held;
    return reader->bits;
}

INLINE uint32_t forward_take(struct forward_bits *reader, uint32_t count)
{
    uint32_t value = forward_peek(reader) & ((1u << count) - 1);
    reader->bits >>= count;
    reader->held -= count;
    return value;
}

/* A value from 0 to `most`; the smallest ones are written with one bit less. */
INLINE uint32_t forward_take_up_to(struct forward_bits *reader, uint32_t most)
{
    uint32_t short_width = highest_bit(most), top_bit = 1u << short_width, short_values = 2 * top_bit - 1 - most;
    bool is_short = (forward_peek(reader) & (top_bit - 1)) < short_values;
    uint32_t value = forward_take(reader, short_width + !is_short);
    return value < top_bit ? value : value - short_values;
}

/* Fills counts[0 .. symbols), which add up to 1 << log with FSE_RARE taken as one. */
INLINE struct fse_distribution fse_read_counts(GLOBAL const uint8_t *bytes, uint32_t size, uint32_t symbol_limit,
                                               uint32_t log_limit, LOCAL int16_t *counts)
{
    struct forward_bits reader = { bytes, size, 0, 0, 0 };
    struct fse_distribution found = { 0, forward_take(&reader, 4) + FSE_LEAST_LOG, 0 };
    if (found.log > log_limit)
        return found;
    uint32_t unassigned = 1u << found.log, zeros_owed = 0;
    bool in_zero_run = false;
    for (; unassigned > 0 && found.symbols < symbol_limit; found.symbols++) {
        if (in_zero_run && zeros_owed == 0) {
            zeros_owed = forward_take(&reader, 2);
            in_zero_run = zeros_owed == 3;
        }
        int count = 0;
        if (zeros_owed > 0) {
            zeros_owed--;
        } else {
            count = (int)forward_take_up_to(&reader, unassigned + 1) - 1;
            unassigned -= count == FSE_RARE ? 1 : (uint32_t)count;
            in_zero_run = count == 0;
        }
        counts[found.symbols] = (int16_t)count;
    }
    uint32_t used = reader.loaded - reader.held / 8;
    found.size = unassigned == 0 && used <= size ? used : 0;
    return found;
}

#endif
