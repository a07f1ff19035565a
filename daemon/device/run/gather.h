/* Fills a device's batches from its queue, and charges the users for them. */
#ifndef THAW_GATHER_H
#define THAW_GATHER_H

#include "daemon/device/run/pipeline.h"
#include "daemon/queue/queue.h"

enum {
    MOST_SHARES = 4096
};

/* What the workers of one device share. */
struct gatherer {
    const struct device *device;
    struct queue *queue;
    pthread_mutex_t lock; /* one worker at a time, or a burst would be cut into as many batches as there are workers */
    atomic_uint busy;     /* batches that are gathered and have not ended */
};

/* What one worker has gathered. */
struct gathering {
    struct turn turn;
    uint64_t series_start; /* what the turn had taken before the latest client's shares */
    uint32_t share_count;
    struct share shares[MOST_SHARES];
    uint64_t clients[MOST_SHARES];
};

/* About what the router counts for items with this much output. */
static inline uint64_t cost_of_output(uint64_t bytes)
{
    return bytes + bytes / 2;
}

void gatherer_init(struct gatherer *gatherer, const struct device *device, struct queue *queue);

/* Takes items for a batch that has been begun, and may lower its limits. If there are any, gather_plan and gather_end
 * must follow. */
bool gather_take(struct gatherer *gatherer, struct gathering *gathering, struct batch *batch);

/* Adds the items to the pipeline's batch, and puts back what is left. Returns the number of clients in the batch. */
uint64_t gather_plan(struct gathering *gathering, struct pipeline *pipeline);

/* Once the batch has run. Returns how many batches were under way, this one included. */
unsigned gather_end(struct gatherer *gatherer, struct gathering *gathering);

#endif
