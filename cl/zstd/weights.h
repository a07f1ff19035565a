/* A Huffman tree description (RFC 8878, 4.2.1), read by one lane. */
#ifndef THAW_CL_ZSTD_WEIGHTS_H
#define THAW_CL_ZSTD_WEIGHTS_H

#include "cl/entropy/fse.h"
#include "cl/entropy/huffman.h"
#include "cl/zstd/tables.h"

enum {
    WEIGHT_LOG_LIMIT = 6
};

/* Returns how many weights there were, or 0 if they are corrupt. `space` holds the FSE table and its counts. */
INLINE uint read_coded_weights(global const uchar *arena, uint at, uint size, local struct huffman_code *code,
                               local ushort *space, local uint *ring, uint ring_stride)
{
    local short *counts = (local short *)space + (1 << WEIGHT_LOG_LIMIT);
    struct fse_distribution distribution = fse_read_counts(arena + at, size, HUFFMAN_WEIGHTS, WEIGHT_LOG_LIMIT, counts);
    struct backward_bits bits;
    if (!distribution.size || !bits_open(&bits, arena, at + distribution.size, size - distribution.size, ring,
                                         HUFFMAN_RING_WORDS, ring_stride))
        return 0;
    uint log = distribution.log, bias = 1u << log;
    fse_build(space, counts, distribution.symbols, log);

    /* Two states take turns, until one of them asks for more bits than are left. */
    bits_fill(&bits, 64);
    uint entry = space[fse_first_state(&bits, log) - bias], other = space[fse_first_state(&bits, log) - bias];
    if (bits.at < bits.first)
        return 0;
    for (uint given = 0; given < HUFFMAN_SYMBOLS - 2; given++) {
        huffman_set_weight(code, given, fse_symbol(entry));
        bits_fill(&bits, 32);
        uint bit_count = fse_bit_count(entry, log),
             state = fse_next_state(entry, bits_below(&bits, bits.at), bit_count);
        bits.at -= bit_count;
        if (bits.at < bits.first) {
            huffman_set_weight(code, given + 1, fse_symbol(other));
            return given + 2;
        }
        entry = other;
        other = space[state - bias];
    }
    return 0;
}

/* Returns the description's size. The code's log stays 0 if it is corrupt. */
INLINE uint read_huffman_code(global const uchar *arena, uint at, uint available, local struct huffman_code *code,
                              local ushort *space, local uint *ring, uint ring_stride)
{
    uint header = arena[at], size = zstd_huffman_description_size(header), given = 0;
    huffman_begin(code);
    if (size > available)
        return 0;
    if (header < ZSTD_DIRECT_WEIGHTS) {
        given = read_coded_weights(arena, at + 1, size - 1, code, space, ring, ring_stride);
    } else {
        for (; given <= header - ZSTD_DIRECT_WEIGHTS; given++)
            huffman_set_weight(code, given, arena[at + 1 + given / 2] >> (given % 2 ? 0 : 4) & 15);
    }
    if (given)
        huffman_complete(code, given, ZSTD_LONGEST_HUFFMAN_CODE);
    return size;
}

#endif
