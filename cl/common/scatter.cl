/* Delivery into a client's device memory. Only the ranges' bytes are written. */
#include "cl/common/kernel.h"
#include "cl/common/scatter.h"

kernel __attribute__((reqd_work_group_size(WIDE_LANES, 1, 1))) void
scatter_ranges(global uchar *arena, global uchar *target, struct scattered_ranges ranges)
{
    uint group = get_group_id(0), range = 0;
#pragma unroll
    for (uint i = 1; i < SCATTERED_AT_ONCE; i++)
        range += ranges.first_group[i] <= group;
    uint first = (group - ranges.first_group[range]) * COPY_TILE, from = ranges.from[range] + first;
    uint size = min(ranges.size[range] - first, (uint)COPY_TILE);
    global uchar *to = target + (ranges.to[range] + first);
    uint head = min((uint)(-ranges.to[range] % 4), size), tail = head + (size - head) / 4 * 4;
#pragma unroll 4
    for (uint i = head + 4 * LANE; i < tail; i += 4 * WIDE_LANES) {
        uint at = from + i;
        *(global uint *)(to + i) =
            funnel_right(*IN_ARENA(const uint, (at + 3) / 4 * 4), *IN_ARENA(const uint, at / 4 * 4), at * 8);
    }
    uint loose = LANE < head ? LANE : tail + LANE - head;
    if (loose < size)
        to[loose] = arena[from + loose];
}
