/* Keeps one device in service. It starts the device's workers, and has a thread of its own that connects the context,
 * builds and tries the programs, and replaces the context when it fails. None of that holds up a batch. */
#ifndef THAW_SUPERVISOR_H
#define THAW_SUPERVISOR_H

#include "daemon/base/metrics.h"
#include "daemon/queue/queue.h"

struct device;
struct supervisor;

enum readiness {
    PENDING,
    READY,
    UNAVAILABLE
};

/* Told, on any thread, when the state or some readiness may have changed. */
struct device_listener {
    void (*changed)(void *owner);
    void *owner;
};

struct device_outlook {
    enum readiness readiness;
    bool is_cpu;
    uint64_t largest_history;
    struct forecast forecast;
};

/* Takes over the device. NULL on failure, with the queue still open. The listener is called on its thread. */
struct supervisor *supervisor_start(struct device *device, struct queue *queue, struct device_listener listener);

/* Asks its thread to end. False if that is still inside the driver at the deadline. */
bool supervisor_wind_down(struct supervisor *supervisor, int64_t deadline);
void supervisor_join(struct supervisor *supervisor);

/* Once it has been joined. Closes the queue and the device. */
void supervisor_free(struct supervisor *supervisor);

struct device *supervisor_device(const struct supervisor *supervisor);
enum readiness supervisor_state(const struct supervisor *supervisor);
struct device_outlook supervisor_outlook(const struct supervisor *supervisor, size_t kind, uint64_t cost);

/* Has the format's programs built before any others. */
void supervisor_want(struct supervisor *supervisor, size_t kind);

/* See devices_stalled_ns. Never negative. */
int64_t supervisor_stalled_ns(const struct supervisor *supervisor, int64_t compiler_grace);

/* Whether a call to the driver has taken far too long, and has not returned. */
bool supervisor_is_stuck(const struct supervisor *supervisor);

/* Adds its fields to a device's description. */
void supervisor_describe(const struct supervisor *supervisor, json_t *description);

#endif
