/* Running sums over a buffer of any length, in three waves, so that no group waits for another: each tile's sum,
 * the sums before each tile, and the sum before each element. */
#include "cl/common/group_scan.h"
#include "cl/openzl/node.h"

#define PLUS(a, b) ((a) + (b))
DEFINE_GROUP_SCAN(sum_of_earlier_lanes, ulong, PLUS, 0)

INLINE ulong measure(global const uchar *arena, uint tables, const struct openzl_scan *scan, uint buffer, uint index)
{
    ulong value = load_number(arena, buffer, index, scan->width);
    switch (scan->measure) {
    case MEASURE_SIZE:
        return min(value, 1ul << 32) + scan->operand;
    case MEASURE_MATCH:
        return (value & scan->mask) == scan->operand;
    case MEASURE_LOOKUP:
        return arena[tables + (uint)scan->operand + (uchar)value];
    case MEASURE_ONES:
        return popcount((uint)value);
    default:
        return value;
    }
}

struct sum_tiles_run {
    struct run_head head; /* an element is one of the input's */
    uint fault, tables, input;
    uint tiles;
    uint codec, scan;
};

KERNEL(openzl_sum_tiles, WIDE_LANES)
{
    local ulong slots[SCAN_SLOTS];
    struct sum_tiles_run run = THIS_RUN(struct sum_tiles_run);
    struct openzl_scan scan = *IN_ARENA(const struct openzl_scan, run.tables + run.scan);
    ulong sum = 0;
    FOR_EACH_ELEMENT (i, run)
        sum += measure(arena, run.tables, &scan, run.input, i);
    sum += sum_of_earlier_lanes(slots, sum);
    if (LANE == WIDE_LANES - 1)
        IN_ARENA(ulong, run.tiles)[GROUP_IN(run)] = sum;
}

struct scan_tiles_run {
    struct run_head head; /* one element */
    uint fault, tables, tiles_in;
    uint tiles; /* the total follows the last */
    uint codec, scan, tile_count;
};

KERNEL(openzl_scan_tiles, WIDE_LANES)
{
    local ulong slots[SCAN_SLOTS];
    struct scan_tiles_run run = THIS_RUN(struct scan_tiles_run);
    global const struct openzl_scan *scan = IN_ARENA(const struct openzl_scan, run.tables + run.scan);
    global ulong *tiles = IN_ARENA(ulong, run.tiles);
    uint each = run.tile_count / WIDE_LANES + 1, end = min((LANE + 1) * each, run.tile_count);
    ulong sum = 0;
    for (uint i = LANE * each; i < end; i++)
        sum += tiles[i];
    sum = sum_of_earlier_lanes(slots, sum);
    for (uint i = LANE * each; i < end; i++) {
        ulong own = tiles[i];
        tiles[i] = sum;
        sum += own;
    }
    if (LANE == WIDE_LANES - 1) {
        tiles[run.tile_count] = sum;
        if (sum < scan->least || sum > scan->most)
            FAIL(run);
    }
}

struct running_sums_run {
    struct run_head head; /* an element is a sum: one before each element, and the total */
    uint fault, tables, input, tiles;
    uint sums;
    uint codec, scan;
};

/* A lane adds up neighbours, but loads and stores are coalesced, so the tile passes through local memory. */
KERNEL(openzl_running_sums, WIDE_LANES)
{
    local ulong slots[SCAN_SLOTS], tile[OPENZL_TILE + WIDE_LANES];
    struct running_sums_run run = THIS_RUN(struct running_sums_run);
    struct openzl_scan scan = *IN_ARENA(const struct openzl_scan, run.tables + run.scan);
    uint first = GROUP_IN(run) * OPENZL_TILE, end = END_OF_TILE(run, OPENZL_TILE);
    for (uint i = LANE; i < OPENZL_TILE; i += WIDE_LANES) {
        bool exists = first + i < min(end, run.head.elements - 1);
        tile[i + i / ELEMENTS_PER_LANE] = exists ? measure(arena, run.tables, &scan, run.input, first + i) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    local ulong *mine = tile + LANE * (ELEMENTS_PER_LANE + 1);
    ulong sum = 0;
    for (uint i = 0; i < ELEMENTS_PER_LANE; i++)
        sum += mine[i];
    sum = sum_of_earlier_lanes(slots, sum) + scan.base + IN_ARENA(const ulong, run.tiles)[GROUP_IN(run)];
    for (uint i = 0; i < ELEMENTS_PER_LANE; i++) {
        ulong own = mine[i];
        mine[i] = sum;
        sum += own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint i = LANE; first + i < end; i += WIDE_LANES)
        store_number(arena, run.sums, first + i, scan.sum_width, tile[i + i / ELEMENTS_PER_LANE]);
}
