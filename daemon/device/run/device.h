/* All that the batches of one device share: its context, its memory and its link. It outlasts a context that fails. */
#ifndef THAW_DEVICE_H
#define THAW_DEVICE_H

#include "daemon/device/memory/imports.h"
#include "daemon/device/memory/resident.h"

/* Lets batches use one direction of the link in order of arrival, a few at a time. If all shared it, all would finish
 * together, and the link would stand idle until they had new work. */
struct transfer_queue {
    pthread_mutex_t lock;
    pthread_cond_t advanced;
    uint64_t at_once, arrived, left;
};

struct device {
    struct device_info info;
    const struct service_settings *settings;
    struct metrics *metrics;
    struct launch_shape shapes[KERNEL_COUNT];
    _Atomic enum literal_store literal_store; /* never AUTO */
    unsigned batches_in_flight;
    uint64_t memory_limit; /* the setting device-memory, or its default */

    struct context context;
    struct memory_budget budget;
    struct resident resident;
    struct region_buffers region_buffers;
    struct import_readers import_readers;
    struct transfer_queue uploads, downloads;
    atomic_uint decoding;              /* batches that have been planned, and are not yet ready for their downloads */
    struct transfer_queue due_reports; /* early ones, which would wait behind any download that is under way */

    unsigned failed_transfer_tests; /* in a row, in which staging worked and the best method gave an error */
    atomic_uint generation;
    _Atomic int64_t tidied_at;
};

/* Its context is not connected yet. NULL without memory. The settings and metrics must outlast the device. */
struct device *device_new(const struct device_info *info, const struct tuning *tuning,
                          const struct service_settings *settings, struct metrics *metrics);

/* device_new and context_connect. NULL on failure, with a static string in *error. */
struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error);

/* Releases every OpenCL object, so that the driver can start afresh. Disconnect its executors first. */
void device_disconnect(struct device *device);

/* Free its executors, and release every attachment that it made, first. */
void device_close(struct device *device);

/* Gives back the memory that has been idle since before this time. The caller has entered the context. */
void device_tidy(struct device *device, int64_t time);
bool device_holds_memory(const struct device *device);

/* The largest arena for a batch with work that cannot be cut to fit device_arena_limit. */
uint64_t device_largest_arena(const struct device *device);

/* The largest arena that one batch may have now: the batches in flight share what resident memory leaves. */
uint64_t device_arena_limit(const struct device *device);

/* The same for a batch that has taken the offer of a larger one: see struct budget. */
uint64_t device_lone_arena_limit(const struct device *device);

void transfer_queue_enter(struct transfer_queue *queue);
void transfer_queue_leave(struct transfer_queue *queue);
bool transfer_queue_is_empty(struct transfer_queue *queue);

/* For a queue that admits none, and only counts: takes a place without waiting, and waits until as many have left as
 * have joined so far. */
void transfer_queue_join(struct transfer_queue *queue);
void transfer_queue_await(struct transfer_queue *queue);

static inline bool device_is_cpu(const struct device *device)
{
    return device->info.type & CL_DEVICE_TYPE_CPU;
}

#endif
