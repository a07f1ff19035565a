/* The terminal copy: brings an output that is stored, or an alias, to its destination. */
#include "cl/common/kernel.h"

struct copy_run {
    struct run_head head; /* an item is a byte */
    uint from, to;
};

KERNEL(copy_stream, WIDE_LANES)
{
    struct copy_run run = THIS_RUN(struct copy_run);
    uint first = GROUP_IN(run) * COPY_TILE, end = min(first + COPY_TILE, run.head.items);
    for (uint i = first + LANE; i < end; i += WIDE_LANES)
        arena[run.to + i] = arena[run.from + i];
}
