#ifndef THAW_CL_COPY_H
#define THAW_CL_COPY_H

#include "cl/common/unaligned.h"

/* A wide group copies one tile of a buffer of `total` bytes, between places of any alignment. */
INLINE void copy_tile(global uchar *arena, uint from, uint to, uint total, uint tile)
{
    uint first = tile * COPY_TILE, size = min(total - first, (uint)COPY_TILE);
    from += first;
    to += first;
    uint head = min(-to % QUAD_BYTES, size), tail = size - (size - head) % QUAD_BYTES;
    for (uint i = head + LANE * QUAD_BYTES; i < tail; i += WIDE_LANES * QUAD_BYTES)
        *IN_ARENA(uint4, to + i) = load_quad(arena, from + i);
    uint loose = LANE < head ? LANE : tail + LANE - head;
    if (loose < size)
        arena[to + loose] = arena[from + loose];
}

#endif
