/* XXH3-64 with seed 0, of more than 240 bytes. Within a block it only adds, so all blocks are summed at once, and
 * what stays serial is one scramble for each KiB. */
#include "cl/common/xxh64.h"
#include "cl/openzl/node.h"

enum {
    STRIPE = 64,
    ACCUMULATORS = 8,
    KEY_STEP = 8, /* through the secret, from stripe to stripe */
    SCRAMBLE_KEYS = 128,
    LAST_STRIPE_KEYS = 121,
    MERGE_KEYS = 11,
    CHAIN_BLOCKS = 256 /* in local memory at a time */
};

#define PRIME32_1 0x9E3779B1ul
#define AVALANCHE_PRIME 0x165667919E3779F9ul

constant ulong first_accumulators[ACCUMULATORS] = { 0xC2B2AE3Dul, XXH_PRIME_1,  XXH_PRIME_2, XXH_PRIME_3,
                                                    XXH_PRIME_4,  0x85EBCA77ul, XXH_PRIME_5, PRIME32_1 };

/* What a quarter of a stripe adds to its two accumulators. */
INLINE ulong2 stripe_sums(global const uchar *arena, uint data_at, uint keys_at)
{
    uint4 data = load_quad(arena, data_at), keyed = data ^ load_quad(arena, keys_at);
    return as_ulong2(data).yx + convert_ulong2(keyed.xz) * convert_ulong2(keyed.yw);
}

struct hash_blocks_run {
    struct run_head head; /* an element is a block; the last is never empty */
    uint fault, secret, message;
    uint sums;
    uint codec, size;
    uint is_stored; /* or else a fault may have left the message unwritten */
};

KERNEL(openzl_hash_blocks, WIDE_LANES)
{
    struct hash_blocks_run run = THIS_RUN(struct hash_blocks_run);
    uint quarter = GROUP_IN(run) * WIDE_LANES + LANE, block = quarter / OPENZL_LANES_PER_HASH_BLOCK;
    uint within = quarter % OPENZL_LANES_PER_HASH_BLOCK * QUAD_BYTES, first = block * OPENZL_HASH_BLOCK;
    if (block >= run.head.elements)
        return;
    bool is_written = run.is_stored || !HAS_FAILED(run);
    uint stripes = is_written ? min(run.size - 1 - first, (uint)OPENZL_HASH_BLOCK) / STRIPE : 0;
    ulong2 sums = 0;
#pragma unroll 4
    for (uint n = 0; n < stripes; n++)
        sums += stripe_sums(arena, run.message + first + n * STRIPE + within, run.secret + n * KEY_STEP + within);
    if (is_written && block == run.head.elements - 1)
        sums += stripe_sums(arena, run.message + run.size - STRIPE + within, run.secret + LAST_STRIPE_KEYS + within);
    IN_ARENA(ulong2, run.sums)[quarter] = sums;
}

INLINE uint merge_accumulators(global const uchar *arena, uint keys, local const ulong *accumulators, uint size)
{
    ulong hash = size * XXH_PRIME_1;
    for (uint i = 0; i < ACCUMULATORS; i += 2) {
        ulong left = accumulators[i] ^ load_number(arena, keys, i, sizeof(ulong));
        ulong right = accumulators[i + 1] ^ load_number(arena, keys, i + 1, sizeof(ulong));
        hash += left * right ^ mul_hi(left, right);
    }
    hash = (hash ^ hash >> 37) * AVALANCHE_PRIME;
    return hash ^ hash >> 32;
}

struct hash_chain_run {
    struct run_head head; /* one element */
    uint fault, secret, sums_in;
    uint sums;
    uint codec, size, expected;
    uint overrides; /* a mismatch explains any other fault */
    uint first;     /* block of this leg */
};

/* A leg hands its accumulators to the next by adding them to that one's first sums. */
KERNEL(openzl_hash_chain, WIDE_LANES)
{
    local ulong sums[CHAIN_BLOCKS * ACCUMULATORS];
    struct hash_chain_run run = THIS_RUN(struct hash_chain_run);
    global ulong *all_sums = IN_ARENA(ulong, run.sums);
    uint last = (run.size - 1) / OPENZL_HASH_BLOCK, end = min(run.first + OPENZL_HASH_LEG, last);
    uint own = LANE % ACCUMULATORS;
    ulong accumulator = run.first == 0 ? first_accumulators[own] : 0;
    ulong key = IN_ARENA(const ulong, run.secret + SCRAMBLE_KEYS)[own];
    for (uint done = run.first; done < end; done += CHAIN_BLOCKS) {
        uint count = min(end - done, (uint)CHAIN_BLOCKS) * ACCUMULATORS;
#pragma unroll 8
        for (uint i = LANE; i < count; i += WIDE_LANES)
            sums[i] = all_sums[done * ACCUMULATORS + i];
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 8
        for (uint i = LANE < ACCUMULATORS ? own : count; i < count; i += ACCUMULATORS) {
            accumulator += sums[i];
            accumulator = (accumulator ^ accumulator >> 47 ^ key) * PRIME32_1;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (LANE < ACCUMULATORS)
        sums[own] = all_sums[end * ACCUMULATORS + own] += accumulator;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (LANE > 0 || run.first + OPENZL_HASH_LEG <= last ||
        merge_accumulators(arena, run.secret + MERGE_KEYS, sums, run.size) == run.expected)
        return;
    if (run.overrides)
        atomic_xchg(WORDS(run.fault), openzl_fault(THAW_E_CHECKSUM, run.codec));
    else
        FAIL_WITH(run, THAW_E_CHECKSUM);
}
