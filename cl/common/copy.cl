/* Copies a stream: to its destination if it is stored or an alias, or to its place among others. */
#include "cl/common/unaligned.h"

struct copy_run {
    struct run_head head; /* an item is a byte */
    uint from, to;
};

KERNEL(copy_stream, WIDE_LANES)
{
    struct copy_run run = THIS_RUN(struct copy_run);
    uint first = GROUP_IN(run) * COPY_TILE, size = min(run.head.items - first, (uint)COPY_TILE);
    uint from = run.from + first, to = run.to + first;
    uint head = min(-to % QUAD_BYTES, size), tail = size - (size - head) % QUAD_BYTES;
    for (uint i = head + LANE * QUAD_BYTES; i < tail; i += WIDE_LANES * QUAD_BYTES)
        *IN_ARENA(uint4, to + i) = load_quad(arena, from + i);
    uint loose = LANE < head ? LANE : tail + LANE - head;
    if (loose < size)
        arena[to + loose] = arena[from + loose];
}
