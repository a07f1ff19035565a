/* XXH32. Its four accumulators are independent, so four lanes share one hash. */
#ifndef THAW_CL_LZ4_XXH32_H
#define THAW_CL_LZ4_XXH32_H

#include "cl/common/unaligned.h"

#define XXH32_PRIME_1 0x9E3779B1u
#define XXH32_PRIME_2 0x85EBCA77u
#define XXH32_PRIME_3 0xC2B2AE3Du
#define XXH32_PRIME_4 0x27D4EB2Fu
#define XXH32_PRIME_5 0x165667B1u

enum {
    XXH32_LANES = 4,
    XXH32_STRIPE = 16,
    XXH32_BURST = 32 /* stripes loaded before any is used, to hide the memory's latency */
};

INLINE uint xxh32_round(uint accumulator, uint input)
{
    return rotate(accumulator + input * XXH32_PRIME_2, 13u) * XXH32_PRIME_1;
}

INLINE uint xxh32_accumulate(global const uchar *arena, uint at, uint size, uint seed, uint lane)
{
    uint accumulator = seed + (lane < 2 ? XXH32_PRIME_2 : 0) +
                       (lane == 0   ? XXH32_PRIME_1
                        : lane == 3 ? -XXH32_PRIME_1
                                    : 0);
    uint left = size / XXH32_STRIPE;
    for (at += lane * 4; left >= XXH32_BURST; left -= XXH32_BURST, at += XXH32_BURST * XXH32_STRIPE) {
        uint words[XXH32_BURST];
#pragma unroll
        for (uint i = 0; i < XXH32_BURST; i++)
            words[i] = load_word(arena + i * XXH32_STRIPE, at);
#pragma unroll
        for (uint i = 0; i < XXH32_BURST; i++)
            accumulator = xxh32_round(accumulator, words[i]);
    }
    for (uint i = 0; i < left; i++)
        accumulator = xxh32_round(accumulator, load_word(arena, at + i * XXH32_STRIPE));
    return accumulator;
}

INLINE uint xxh32_digest(global const uchar *arena, uint at, uint size, uint seed, local const uint *accumulators)
{
    uint hash = size + (size < XXH32_STRIPE ? seed + XXH32_PRIME_5
                                            : rotate(accumulators[0], 1u) + rotate(accumulators[1], 7u) +
                                                  rotate(accumulators[2], 12u) + rotate(accumulators[3], 18u));
    uint end = at + size;
    for (at = end - size % XXH32_STRIPE; end - at >= 4; at += 4)
        hash = rotate(hash + load_word(arena, at) * XXH32_PRIME_3, 17u) * XXH32_PRIME_4;
    for (; at < end; at++)
        hash = rotate(hash + arena[at] * XXH32_PRIME_5, 11u) * XXH32_PRIME_1;

    hash = (hash ^ hash >> 15) * XXH32_PRIME_2;
    hash = (hash ^ hash >> 13) * XXH32_PRIME_3;
    return hash ^ hash >> 16;
}

#endif
