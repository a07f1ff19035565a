/* One open device: its context, its program, and the memory that it may use. */
#ifndef THAW_DEVICE_H
#define THAW_DEVICE_H

#include "daemon/device/discovery.h"
#include "daemon/device/gate.h"
#include "daemon/device/resident.h"
#include "daemon/metrics.h"

struct device {
    struct device_info info;
    const struct service_settings *settings;
    struct metrics *metrics;
    cl_context context;
    char options[512];
    pthread_mutex_t building; /* over the programs */
    cl_program programs[PROGRAM_COUNT];
    struct launch_shape shapes[KERNEL_COUNT];
    enum literal_store literal_store; /* never AUTO */
    unsigned batches_in_flight;
    uint64_t memory_budget;
    struct resident resident;
    struct gate uploads, downloads;

    /* Held over each string of calls to the driver. Its own lock, handed from thread to thread at every call, makes
     * each of them ten times slower. */
    pthread_mutex_t driver;
    atomic_uint generation;
};

/* NULL on failure, with a static string in *error. The settings and metrics outlast the device. */
struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error);

/* Once its executors are gone, and every attachment that it made is released. */
void device_close(struct device *device);

/* Built at first need. NULL if that fails. */
cl_program device_program(struct device *device, enum program_id id);

/* The largest arena for a batch with work that cannot be cut to fit device_arena_limit. */
uint64_t device_largest_arena(const struct device *device);

/* The largest arena that one batch may have now: the batches in flight share what resident memory leaves. */
uint64_t device_arena_limit(const struct device *device);

static inline bool device_is_cpu(const struct device *device)
{
    return device->info.type & CL_DEVICE_TYPE_CPU;
}

#endif
