/* Host memory that the driver has pinned. Transfers that do not go straight to a region are packed through it. */
#ifndef THAW_STAGING_H
#define THAW_STAGING_H

#include "daemon/device/driver/context.h"

/* Zero it at first. */
struct staging {
    cl_mem buffer;
    uint8_t *bytes;
    uint64_t size;
};

/* Replaces what it held. If the driver lacks the memory, it asks once more for `least`. The queue must be empty. */
enum thaw_status staging_allocate(struct staging *staging, struct context *context, cl_command_queue queue,
                                  uint64_t wanted, uint64_t least);
void staging_release(struct staging *staging, cl_command_queue queue);

#endif
