/* Snappy's kernels, which are built when a batch first needs one of them. */
#include "cl/common/crc.h"
#include "cl/snappy/rules.h"
#include "cl/snappy/tokens.h"
#include "cl/tokens/check.h"
#include "cl/tokens/parse.h"
#include "cl/tokens/place.h"

KERNEL(snappy_parse, TOKEN_LANES)
{
    LOCAL_POINTER(struct parse_memory, memory);
    parse_block(arena, THIS_RUN(struct parse_run), generation, memory);
}

KERNEL(snappy_place, NARROW_LANES)
{
    local struct extent extents[NARROW_LANES];
    place_slice(arena, THIS_RUN(struct place_run), generation, extents);
}

KERNEL(snappy_check, NARROW_LANES)
{
    local struct crc_memory memory;
    struct check_run run = THIS_RUN(struct check_run);
    struct token_check check = IN_ARENA(const struct token_check, run.checks)[GROUP_IN(run)];
    struct checked_bytes bytes = bytes_of_check(arena, run, generation, check);
    uint crc = crc_by_group(CRC_32C, summed_range(arena, bytes.at, bytes.size), &memory);
    if (LANE == 0)
        report_check(arena, run, generation, GROUP_IN(run), snappy_masked(crc) == check.expected);
}
