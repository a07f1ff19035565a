/* Copies a buffer to its destination if it is stored or an alias. */
#include "cl/common/copy.h"

struct copy_run {
    struct run_head head; /* an element is a byte */
    uint from, to;
};

KERNEL(copy_buffer, WIDE_LANES)
{
    struct copy_run run = THIS_RUN(struct copy_run);
    copy_tile(arena, run.from, run.to, run.head.elements, GROUP_IN(run));
}
