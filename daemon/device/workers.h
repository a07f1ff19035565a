/* One thread for each batch that a device has in flight. Each takes what is queued, plans it and runs it. */
#ifndef THAW_WORKERS_H
#define THAW_WORKERS_H

#include "daemon/device/device.h"
#include "daemon/server/queue.h"

struct workers;

/* NULL on failure, with the queue untouched. */
struct workers *workers_start(struct device *device, struct queue *queue);

/* Closes the queue, and joins them. */
void workers_stop(struct workers *workers);

struct forecast workers_forecast(const struct workers *workers, uint64_t cost);

#endif
