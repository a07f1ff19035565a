/* LZ4's kernels, which are built when a batch first needs one of them. */
#include "cl/lz4/rules.h"
#include "cl/lz4/tokens.h"
#include "cl/lz4/xxh32.h"
#include "cl/tokens/check.h"
#include "cl/tokens/parse.h"
#include "cl/tokens/place.h"

KERNEL(lz4_parse, TOKEN_LANES)
{
    LOCAL_POINTER(struct parse_memory, memory);
    parse_block(arena, THIS_RUN(struct parse_run), generation, memory);
}

KERNEL(lz4_place, NARROW_LANES)
{
    local struct extent extents[NARROW_LANES];
    place_slice(arena, THIS_RUN(struct place_run), generation, extents);
}

KERNEL(lz4_check, NARROW_LANES)
{
    local uint accumulators[NARROW_LANES];
    struct check_run run = THIS_RUN(struct check_run);
    uint wanted = (GROUP_IN(run) * NARROW_LANES + LANE) / XXH32_LANES, index = min(wanted, run.head.elements - 1);
    struct token_check check = IN_ARENA(const struct token_check, run.checks)[index];
    struct checked_bytes bytes = bytes_of_check(arena, run, generation, check);
    uint seed = check.is_lz4_java ? LZ4_JAVA_SEED : 0, mask = check.is_lz4_java ? LZ4_JAVA_CHECKSUM_MASK : ~0u;
    accumulators[LANE] = xxh32_accumulate(arena, bytes.at, index == wanted ? bytes.size : 0, seed, LANE % XXH32_LANES);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (index == wanted && LANE % XXH32_LANES == 0)
        report_check(arena, run, generation, index,
                     (xxh32_digest(arena, bytes.at, bytes.size, seed, accumulators + LANE) & mask) == check.expected);
}
