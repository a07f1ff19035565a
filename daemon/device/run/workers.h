/* One thread for each batch that a device has in flight. Each takes what is queued, plans it and runs it. */
#ifndef THAW_WORKERS_H
#define THAW_WORKERS_H

#include "daemon/device/run/device.h"
#include "daemon/queue/queue.h"

struct workers;

/* NULL on failure, with the queue untouched. */
struct workers *workers_start(struct device *device, struct queue *queue);

/* Closes the queue, and joins them. */
void workers_stop(struct workers *workers);

/* Lets go of their OpenCL objects, while none of them has entered the device. */
void workers_disconnect(struct workers *workers);

struct forecast workers_forecast(const struct workers *workers, size_t kind, uint64_t cost);

/* How long the oldest batch, or reading of its output, has been on the device. */
int64_t workers_longest_wait(const struct workers *workers, int64_t now);

int64_t workers_last_batch_at(const struct workers *workers);
uint64_t workers_batches(const struct workers *workers);

#endif
