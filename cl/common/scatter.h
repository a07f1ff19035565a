/* Ranges of the arena that go to a client's device memory.
 *
 * They travel as a kernel's argument, of which every device takes 1024 bytes: a table in a buffer would have to wait
 * for the link behind other batches' input. */
#ifndef THAW_CL_SCATTER_H
#define THAW_CL_SCATTER_H

#include "cl/common/shared.h"

enum {
    SCATTERED_AT_ONCE = 48
};

struct scattered_ranges {
    uint64_t to[SCATTERED_AT_ONCE];
    uint32_t from[SCATTERED_AT_ONCE], size[SCATTERED_AT_ONCE];
    uint32_t first_group[SCATTERED_AT_ONCE]; /* past the last range, higher than any group's */
};

#endif
