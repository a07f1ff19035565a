/* float_deconstruct: joins each exponent to its sign and fraction, whose lowest bit is the sign. */
#include "cl/openzl/node.h"

struct float_run {
    struct run_head head; /* an item is a quad of the output */
    uint fault, fractions, exponents;
    uint output;
    uint codec, format, size;
};

/* Moves the low two bytes of a word to the bottom of its halves. */
INLINE uint spread(uint bytes)
{
    return (bytes & 0xFF) | (bytes & 0xFF00) << 8;
}

INLINE uint4 spread_eight(uint2 bytes)
{
    return (uint4)(spread(bytes.x), spread(bytes.x >> 16), spread(bytes.y), spread(bytes.y >> 16));
}

INLINE uint4 bfloat16_quad(global const uchar *arena, struct float_run run, uint quad)
{
    uint4 fractions = spread_eight(load_pair(arena, run.fractions + 8 * quad));
    uint4 exponents = spread_eight(load_pair(arena, run.exponents + 8 * quad));
    return (fractions & 0x00010001u) << 15 | exponents << 7 | (fractions >> 1 & 0x007F007Fu);
}

INLINE uint4 float32_quad(global const uchar *arena, struct float_run run, uint quad)
{
    uint2 low = load_pair(arena, run.fractions + 12 * quad);
    uint high = load_word(arena, run.fractions + 12 * quad + 8);
    uint4 fractions = (uint4)(low.x, funnel_right(low.y, low.x, 24), funnel_right(high, low.y, 16), high >> 8);
    uint4 exponents = (uint4)load_word(arena, run.exponents + 4 * quad) >> (uint4)(0, 8, 16, 24) & 0xFFu;
    return fractions << 31 | exponents << 23 | (fractions >> 1 & 0x007FFFFFu);
}

INLINE uint4 float16_quad(global uchar *arena, struct float_run run, uint quad)
{
    uint4 fractions = load_quad(arena, run.fractions + 16 * quad);
    uint4 exponents = spread_eight(load_pair(arena, run.exponents + 8 * quad));
    ushort8 unused_bits = as_ushort8((fractions & 0xF800F800u) | (exponents & 0x00E000E0u));
    ushort present = min(run.size - 16 * quad, 16u) / 2;
    if (any((unused_bits != (ushort8)0) & ((ushort8)(0, 1, 2, 3, 4, 5, 6, 7) < (ushort8)present)))
        FAIL(run);
    return (fractions & 0x00010001u) << 15 | (exponents & 0x001F001Fu) << 10 | (fractions >> 1 & 0x03FF03FFu);
}

enum {
    QUADS_AT_ONCE = 4
};

/* All of a lane's loads come before its stores, so that they overlap. */
#define JOIN_QUADS(quad_at)                                                                                            \
    for (uint first = GROUP_IN(run) * OPENZL_FLOAT_TILE + LANE; first < end; first += QUADS_AT_ONCE * WIDE_LANES) {    \
        uint4 quads[QUADS_AT_ONCE];                                                                                    \
        _Pragma("unroll") for (uint n = 0; n < QUADS_AT_ONCE; n++) quads[n] =                                          \
            quad_at(arena, run, min(first + n * WIDE_LANES, end - 1));                                                 \
        _Pragma("unroll") for (uint n = 0, quad = first; n < QUADS_AT_ONCE; n++, quad += WIDE_LANES) store_quad(       \
            arena, run.output + quad * QUAD_BYTES, quads[n], quad < end ? run.size - quad * QUAD_BYTES : 0);           \
    }

KERNEL(openzl_float_deconstruct, WIDE_LANES)
{
    struct float_run run = THIS_RUN(struct float_run);
    uint end = END_OF_TILE(run, OPENZL_FLOAT_TILE);
    if (run.format == FORMAT_BFLOAT16) {
        JOIN_QUADS(bfloat16_quad)
    } else if (run.format == FORMAT_FLOAT32) {
        JOIN_QUADS(float32_quad)
    } else {
        JOIN_QUADS(float16_quad)
    }
}
