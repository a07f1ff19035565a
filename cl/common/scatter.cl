/* Delivery into a client's device memory, which takes the place of `resident`. Only the rows' bytes are written. */
#include "cl/common/kernel.h"

KERNEL(scatter_ranges, WIDE_LANES)
{
    struct scatter_row row = THIS_RUN(struct scatter_row);
    uint first = GROUP_IN(row) * COPY_TILE, size = min(row.head.items - first, (uint)COPY_TILE),
         from = row.from + first;
    global uchar *to = resident + (row.to + first);
    uint head = min((uint)(-row.to % 4), size), tail = head + (size - head) / 4 * 4;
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
