/* XXH64 with seed 0. Its four accumulators are independent, so four lanes share one hash. */
#ifndef THAW_CL_XXH64_H
#define THAW_CL_XXH64_H

#include "cl/common/unaligned.h"

#define XXH_PRIME_1 0x9E3779B185EBCA87ul
#define XXH_PRIME_2 0xC2B2AE3D27D4EB4Ful
#define XXH_PRIME_3 0x165667B19E3779F9ul
#define XXH_PRIME_4 0x85EBCA77C2B2AE63ul
#define XXH_PRIME_5 0x27D4EB2F165667C5ul

enum {
    XXH_LANES = 4,
    XXH_STRIPE = 32,
    XXH_BURST = 16 /* stripes loaded before any is used, to hide the memory's latency */
};

INLINE ulong load_unaligned(global const uchar *arena, uint at)
{
    uint2 words = load_pair(arena, at);
    return join_words(words.y, words.x);
}

INLINE ulong xxh_round(ulong accumulator, ulong input)
{
    return rotate(accumulator + input * XXH_PRIME_2, 31ul) * XXH_PRIME_1;
}

INLINE ulong xxh_first_accumulator(uint lane)
{
    return lane == 0 ? XXH_PRIME_1 + XXH_PRIME_2 : lane == 1 ? XXH_PRIME_2 : lane == 2 ? 0 : -XXH_PRIME_1;
}

INLINE ulong xxh_accumulate(global const uchar *arena, uint at, uint size, uint lane, ulong accumulator)
{
    uint stripes = size / XXH_STRIPE;
    at += lane * 8;
    for (; stripes >= XXH_BURST; stripes -= XXH_BURST, at += XXH_BURST * XXH_STRIPE) {
        ulong input[XXH_BURST];
#pragma unroll
        for (uint i = 0; i < XXH_BURST; i++)
            input[i] = load_unaligned(arena + i * XXH_STRIPE, at);
#pragma unroll
        for (uint i = 0; i < XXH_BURST; i++)
            accumulator = xxh_round(accumulator, input[i]);
    }
    for (; stripes > 0; stripes--, at += XXH_STRIPE)
        accumulator = xxh_round(accumulator, load_unaligned(arena, at));
    return accumulator;
}

INLINE ulong xxh_digest(global const uchar *arena, uint at, uint size, local const ulong *accumulators)
{
    ulong hash = XXH_PRIME_5;
    if (size >= XXH_STRIPE) {
        hash = rotate(accumulators[0], 1ul) + rotate(accumulators[1], 7ul) + rotate(accumulators[2], 12ul) +
               rotate(accumulators[3], 18ul);
        for (uint lane = 0; lane < XXH_LANES; lane++)
            hash = (hash ^ xxh_round(0, accumulators[lane])) * XXH_PRIME_1 + XXH_PRIME_4;
    }
    hash += size;

    uint end = at + size;
    for (at = end - size % XXH_STRIPE; end - at >= 8; at += 8)
        hash = rotate(hash ^ xxh_round(0, load_unaligned(arena, at)), 27ul) * XXH_PRIME_1 + XXH_PRIME_4;
    if (end - at >= 4) {
        hash = rotate(hash ^ load_word(arena, at) * XXH_PRIME_1, 23ul) * XXH_PRIME_2 + XXH_PRIME_3;
        at += 4;
    }
    for (; at < end; at++)
        hash = rotate(hash ^ arena[at] * XXH_PRIME_5, 11ul) * XXH_PRIME_1;

    hash = (hash ^ hash >> 33) * XXH_PRIME_2;
    hash = (hash ^ hash >> 29) * XXH_PRIME_3;
    return hash ^ hash >> 32;
}

#endif
