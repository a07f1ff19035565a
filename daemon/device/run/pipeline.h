/* Takes a planned batch through a device, and its bytes to the clients. */
#ifndef THAW_PIPELINE_H
#define THAW_PIPELINE_H

#include "daemon/device/run/checksums.h"
#include "daemon/device/run/executor.h"

/* One batch in flight, with all that it reuses from one batch to the next. */
struct pipeline {
    struct executor *executor;
    struct batch *batch;
    void (*took_results)(struct pipeline *pipeline); /* or NULL; called in mid-batch, after slice_take_results */
    uint64_t resident_need;                          /* about what its slices will ask for */
    const struct memory *last_dictionary;
    struct ranges deliveries[FORMAT_COUNT]; /* with offsets in the arena */
    VECTOR(struct delivered_slice)
    delivered; /* one for each slice with a carry, in order; their checks are the caller's */
};

bool pipeline_init(struct pipeline *pipeline, struct device *device);
void pipeline_destroy(struct pipeline *pipeline);

/* Adds a slice to the batch, as batch_add does. */
struct slice *pipeline_add(struct pipeline *pipeline, struct item *item);

/* Adds items of one request until one does not fit, or has more slices to come in later batches, which *is_unfinished
 * then says. Returns how many it got to. */
uint32_t pipeline_add_share(struct pipeline *pipeline, struct share share, bool *is_unfinished);

/* Seals and runs the batch. When this returns, every slice has its outcome and nothing touches the clients' memory.
 * The slices before each of its own must be in batches that were planned before it. */
void pipeline_run(struct pipeline *pipeline);

/* Two of its steps, for a caller that dispatches the kernels itself. The first fills in the late tables of a sealed
 * batch. The second settles and delivers, given the executor's status once the reports have been read. */
void pipeline_resume(struct pipeline *pipeline);
void pipeline_conclude(struct pipeline *pipeline, enum thaw_status status);

#endif
