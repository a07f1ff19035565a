/* Undoes delta. Each tile is added up, the tiles' sums get running sums in the same way, and each tile then starts from
 * the sum of those before it. */
#include "cl/common/group_scan.h"
#include "cl/stage/run.h"

enum {
    DELTAS_PER_LANE = DELTA_TILE / WIDE_LANES
};

struct delta_run {
    struct run_head head;
    uint from, tile_sums; /* the running sums of the tiles; with one tile they are not read */
    uint to;
    struct receipt receipt;
    uint width, stored_width, is_signed;
};

INLINE ulong add(ulong first, ulong second)
{
    return first + second;
}

DEFINE_GROUP_SCAN(sum_before, ulong, add, 0)

INLINE ulong difference_at(global const uchar *arena, struct delta_run run, uint index)
{
    ulong sign = (ulong)run.is_signed << (8 * run.stored_width - 1);
    return (load_number(arena, run.from, index, run.stored_width) ^ sign) - sign;
}

INLINE uint first_of_lane(struct delta_run run)
{
    return GROUP_IN(run) * DELTA_TILE + LANE * DELTAS_PER_LANE;
}

INLINE ulong sum_of_lane(global const uchar *arena, struct delta_run run)
{
    ulong sum = 0;
    for (uint i = first_of_lane(run), end = min(i + DELTAS_PER_LANE, run.head.elements); i < end; i++)
        sum += difference_at(arena, run, i);
    return sum;
}

KERNEL(stage_tile_sums, WIDE_LANES)
{
    local ulong slots[SCAN_SLOTS];
    struct delta_run run = THIS_RUN(struct delta_run);
    ulong own = sum_of_lane(arena, run), before = sum_before(slots, own);
    if (LANE == WIDE_LANES - 1)
        IN_ARENA(ulong, run.to)[GROUP_IN(run)] = before + own;
    WRITE_RECEIPT(run, DELTA_TILE);
}

KERNEL(stage_running_sums, WIDE_LANES)
{
    local ulong slots[SCAN_SLOTS];
    struct delta_run run = THIS_RUN(struct delta_run);
    ulong sum = sum_before(slots, sum_of_lane(arena, run));
    if (GROUP_IN(run) > 0)
        sum += IN_ARENA(const ulong, run.tile_sums)[GROUP_IN(run) - 1];
    for (uint i = first_of_lane(run), end = min(i + DELTAS_PER_LANE, run.head.elements); i < end; i++)
        store_number(arena, run.to, i, run.width, sum += difference_at(arena, run, i));
    WRITE_RECEIPT(run, DELTA_TILE);
}
