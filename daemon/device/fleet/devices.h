/* The OpenCL engine as the rest of the daemon sees it. Device n works on queue n. Thread-safe. */
#ifndef THAW_DEVICES_H
#define THAW_DEVICES_H

#include "daemon/base/settings.h"
#include "daemon/device/fleet/supervisor.h"

struct devices;

enum devices_state {
    DEVICES_IDLE,     /* not started yet */
    DEVICES_STARTING, /* none is ready, but one is being started, or started again */
    DEVICES_READY,
    DEVICES_NONE /* they are looked for, and tried, again from time to time */
};

struct devices *devices_new(const struct service_settings *settings, struct queue *queues, struct metrics *metrics,
                            struct device_listener listener);

/* Starts them in the background, unless that has been done. False if there is no thread for it. */
bool devices_start(struct devices *devices);

/* Closes their queues. False, with nothing freed, if a driver is still busy starting one or building a program. */
bool devices_stop(struct devices *devices);

enum devices_state devices_state(const struct devices *devices);

/* Goes up before the listener is told. */
uint64_t devices_version(const struct devices *devices);

/* How many have a queue, ready or not. It never goes down. */
unsigned devices_count(const struct devices *devices);

/* What would become of work in this format and of this cost if it were queued for that device now. An item that reaches
 * a device which is not ready for it comes back with THAW_E_AGAIN. */
struct device_outlook devices_outlook(const struct devices *devices, unsigned index, size_t kind, uint64_t cost);

/* Has that device get ready for the format. */
void devices_want(struct devices *devices, unsigned index, size_t kind);

/* Makes zeroed memory, whose size is set, stand for what a client has exported. It waits for the devices to start, and
 * leaves the caller its descriptor. On success the owner has to release the attachments and unmap `base`; on failure
 * *why is a static string. */
enum thaw_status devices_import(struct devices *devices, struct memory *memory, const struct exported_memory *exported,
                                const char **why);

/* The only device that can deliver into this imported memory. */
unsigned devices_index_of(const struct devices *devices, const struct memory *memory);

/* How long the longest wait for a driver has lasted, less what is allowed to its compiler. */
int64_t devices_stalled_ns(const struct devices *devices, int64_t compiler_grace);

void devices_add_status(const struct devices *devices, json_t *status);

/* Starts them and waits for that. A new reference, or NULL without memory. */
json_t *devices_describe(struct devices *devices);

#endif
