/* float_deconstruct: joins each exponent to its sign and fraction, whose lowest bit is the sign. */
#include "cl/openzl/node.h"

struct float_run {
    struct run_head head; /* an element is a quad of the output */
    uint fault, fractions, exponents;
    uint output;
    uint codec, format, size;
};

/* Moves the low two bytes of a word to the bottom of its halves. */
INLINE uint spread(uint bytes)
{
    return (bytes & 0xFF) | (bytes & 0xFF00) << 8;
}

INLINE uint4 spread_eight(global const uchar *arena, uint at, uint count)
{
    uint2 pair = load_pair(arena, at);
    uint low = low_bits(pair.x, 8 * count), high = low_bits(pair.y, 8 * count - 32);
    return (uint4)(spread(low), spread(low >> 16), spread(high), spread(high >> 16));
}

/* These three give the first `size` bytes of a quad, and take nothing from past their inputs. */
INLINE uint4 bfloat16_quad(global const uchar *arena, struct float_run run, uint quad, uint size)
{
    uint4 fractions = spread_eight(arena, run.fractions + 8 * quad, size / 2);
    uint4 exponents = spread_eight(arena, run.exponents + 8 * quad, size / 2);
    return (fractions & 0x00010001u) << 15 | exponents << 7 | (fractions >> 1 & 0x007F007Fu);
}

INLINE uint4 float32_quad(global const uchar *arena, struct float_run run, uint quad, uint size)
{
    uint2 low = load_pair(arena, run.fractions + 12 * quad);
    uint4 packed = first_bytes((uint4)(low.x, low.y, load_word(arena, run.fractions + 12 * quad + 8), 0), size / 4 * 3);
    uint4 fractions =
        (uint4)(packed.x, funnel_right(packed.y, packed.x, 24), funnel_right(packed.z, packed.y, 16), packed.z >> 8);
    uint bytes = low_bits(load_word(arena, run.exponents + 4 * quad), size / 4 * 8);
    uint4 exponents = (uint4)bytes >> (uint4)(0, 8, 16, 24) & 0xFFu;
    return fractions << 31 | exponents << 23 | (fractions >> 1 & 0x007FFFFFu);
}

INLINE uint4 float16_quad(global uchar *arena, struct float_run run, uint quad, uint size)
{
    uint4 fractions = first_bytes(load_quad(arena, run.fractions + 16 * quad), size);
    uint4 exponents = spread_eight(arena, run.exponents + 8 * quad, size / 2);
    uint4 unused_bits = (fractions & 0xF800F800u) | (exponents & 0x00E000E0u);
    if (unused_bits.x | unused_bits.y | unused_bits.z | unused_bits.w)
        FAIL(run);
    return (fractions & 0x00010001u) << 15 | (exponents & 0x001F001Fu) << 10 | (fractions >> 1 & 0x03FF03FFu);
}

enum {
    QUADS_AT_ONCE = 4
};

/* All of a lane's loads come before its stores, so that they overlap. One lane takes a last quad that is not whole. */
#define JOIN_QUADS(quad_at)                                                                                            \
    if (LANE == 0 && whole < end)                                                                                      \
        store_quad(arena, run.output + whole * QUAD_BYTES, quad_at(arena, run, whole, rest), rest);                    \
    for (uint first = GROUP_IN(run) * OPENZL_FLOAT_TILE + LANE; first < whole; first += QUADS_AT_ONCE * WIDE_LANES) {  \
        uint4 quads[QUADS_AT_ONCE];                                                                                    \
        _Pragma("unroll") for (uint n = 0; n < QUADS_AT_ONCE; n++) quads[n] =                                          \
            quad_at(arena, run, min(first + n * WIDE_LANES, whole - 1), QUAD_BYTES);                                   \
        _Pragma("unroll") for (uint n = 0, quad = first; n < QUADS_AT_ONCE; n++, quad += WIDE_LANES)                   \
            store_quad(arena, run.output + quad * QUAD_BYTES, quads[n], quad < whole ? QUAD_BYTES : 0);                \
    }

KERNEL(openzl_float_deconstruct, WIDE_LANES)
{
    struct float_run run = THIS_RUN(struct float_run);
    uint end = END_OF_TILE(run, OPENZL_FLOAT_TILE);
    uint whole = min(end, run.size / QUAD_BYTES), rest = run.size % QUAD_BYTES;
    if (run.format == FORMAT_BFLOAT16) {
        JOIN_QUADS(bfloat16_quad)
    } else if (run.format == FORMAT_FLOAT32) {
        JOIN_QUADS(float32_quad)
    } else {
        JOIN_QUADS(float16_quad)
    }
}
