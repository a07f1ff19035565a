/* The OpenCL engine as the rest of the daemon sees it. Device n works on queue n. */
#ifndef THAW_DEVICES_H
#define THAW_DEVICES_H

#include "daemon/metrics.h"
#include "daemon/server/queue.h"
#include "daemon/settings.h"

struct devices;

enum devices_state {
    DEVICES_IDLE, /* not started yet */
    DEVICES_STARTING,
    DEVICES_READY,
    DEVICES_NONE
};

struct device_outlook {
    bool is_cpu;
    uint64_t largest_history;
    struct forecast forecast;
};

/* Once they are started, jobs may be put in queue 0: they wait for a device, or fail with THAW_E_NO_DEVICE. */
struct devices *devices_new(const struct service_settings *settings, struct queue *queues, struct metrics *metrics);

/* Starts them in the background, unless that has been done. False if there is no thread for it. Any thread. */
bool devices_start(struct devices *devices);

/* Closes their queues. False, with nothing freed, if a driver is still busy starting one. */
bool devices_stop(struct devices *devices);

enum devices_state devices_state(const struct devices *devices);

/* Of those that are ready. */
unsigned devices_count(const struct devices *devices);

/* What would become of work of this cost if it were queued for that device now. */
struct device_outlook devices_outlook(const struct devices *devices, unsigned index, uint64_t cost);

/* Starts them and waits for that. A new reference, or NULL without memory. */
json_t *devices_describe(struct devices *devices);

#endif
