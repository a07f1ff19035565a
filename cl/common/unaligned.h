/* Little-endian loads at any place in the arena. Those of words may read a few bytes on either side, and shift them
 * out. Vectors are built from scalars, since Oclgrind 21.10 crashes on one that is built from vectors. */
#ifndef THAW_CL_UNALIGNED_H
#define THAW_CL_UNALIGNED_H

#include "cl/common/kernel.h"

/* The lowest `count` bits of a word, for any count. What follows a buffer may be another client's, so a kernel that
 * loads past the end drops it with this. */
INLINE uint low_bits(uint word, int count)
{
    uint unwanted = max(32 - count, 0);
    return count > 0 ? word << unwanted >> unwanted : 0;
}

/* The same for a quad's bytes. */
INLINE uint4 first_bytes(uint4 quad, int count)
{
    return (uint4)(low_bits(quad.x, 8 * count), low_bits(quad.y, 8 * count - 32), low_bits(quad.z, 8 * count - 64),
                   low_bits(quad.w, 8 * count - 96));
}

/* Element `index` of a buffer whose width is 1, 2, 4 or 8. */
INLINE ulong load_number(global const uchar *arena, uint buffer, uint index, uint width)
{
    uint at = buffer + index * width;
    if (buffer & (width - 1)) {
        ulong value = 0;
        for (uint i = width; i-- > 0;)
            value = value << 8 | arena[at + i];
        return value;
    }
    return width == 1   ? arena[at]
           : width == 2 ? *IN_ARENA(const ushort, at)
           : width == 4 ? *IN_ARENA(const uint, at)
                        : *IN_ARENA(const ulong, at);
}

/* The buffer is aligned. */
INLINE void store_number(global uchar *arena, uint buffer, uint index, uint width, ulong value)
{
    if (width == 1)
        arena[buffer + index] = value;
    else if (width == 2)
        IN_ARENA(ushort, buffer)[index] = value;
    else if (width == 4)
        IN_ARENA(uint, buffer)[index] = value;
    else
        IN_ARENA(ulong, buffer)[index] = value;
}

INLINE uint load_word(global const uchar *arena, uint at)
{
    global const uint *words = IN_ARENA(const uint, at & ~3u);
    return funnel_right(words[1], words[0], 8 * at);
}

INLINE uint2 load_pair(global const uchar *arena, uint at)
{
    global const uint *words = IN_ARENA(const uint, at & ~3u);
    return (uint2)(funnel_right(words[1], words[0], 8 * at), funnel_right(words[2], words[1], 8 * at));
}

INLINE uint4 load_quad(global const uchar *arena, uint at)
{
    if (at % QUAD_BYTES == 0)
        return *IN_ARENA(const uint4, at);
    uint2 low = load_pair(arena, at), high = load_pair(arena, at + 8);
    return (uint4)(low.x, low.y, high.x, high.y);
}

/* Stores the first `size` bytes of a quad, or all of it, at an aligned place. */
INLINE void store_quad(global uchar *arena, uint at, uint4 quad, uint size)
{
    if (size >= QUAD_BYTES) {
        *IN_ARENA(uint4, at) = quad;
        return;
    }
    for (uint i = 0; i < size; i++)
        arena[at + i] = (i < 4 ? quad.x : i < 8 ? quad.y : i < 12 ? quad.z : quad.w) >> i % 4 * 8;
}

/* A field of up to 64 bits that starts, with its lowest, at this bit of a buffer. */
INLINE ulong load_bits(global const uchar *arena, uint buffer, ulong first, uint count)
{
    uint at = buffer + (uint)(first / 8), shift = at % 4 * 8 + (uint)first % 8;
    global const uint *words = IN_ARENA(const uint, at & ~3u);
    uint middle = shift + count > 32 ? words[1] : 0, high = shift + count > 64 ? words[2] : 0;
    ulong field = join_words(funnel_right(high, middle, shift), funnel_right(middle, words[0], shift));
    return count == 0 ? 0 : field << (64 - count) >> (64 - count);
}

#endif
