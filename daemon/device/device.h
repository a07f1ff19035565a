/* One device: its context, its programs, and the memory that it may use. It outlasts a context that fails. */
#ifndef THAW_DEVICE_H
#define THAW_DEVICE_H

#include "daemon/device/discovery.h"
#include "daemon/device/gate.h"
#include "daemon/device/ledger.h"
#include "daemon/device/resident.h"
#include "daemon/device/wrappers.h"

struct device {
    struct device_info info;
    const struct service_settings *settings;
    struct metrics *metrics;
    char options[512];
    struct launch_shape shapes[KERNEL_COUNT];
    _Atomic enum literal_store literal_store; /* never AUTO */
    unsigned batches_in_flight;
    uint64_t memory_budget;

    /* These change only while no thread has entered. */
    cl_context context;
    cl_command_queue side_queue; /* for what belongs to no batch */
    cl_event finished_event;     /* see executor_mark */

    pthread_mutex_t building;
    _Atomic(cl_program) programs[PROGRAM_COUNT];
    _Atomic uint32_t ready_formats; /* bit n: the program of formats[n] has passed its trial */

    pthread_mutex_t lock;   /* over entering and failing */
    pthread_cond_t changed; /* it has failed, or the last thread has left since */
    unsigned entered;
    atomic_bool has_failed;

    struct turns turns;
    struct ledger ledger;
    struct resident resident;
    struct wrappers wrappers;
    struct gate uploads, downloads;

    /* Held over each string of calls to the driver. Its own lock, handed from thread to thread at every call, makes
     * each of them ten times slower. */
    pthread_mutex_t driver;
    atomic_uint generation;
    _Atomic int64_t tidied_at;
};

/* It has no context yet. NULL without memory. The settings and metrics outlast the device. */
struct device *device_new(const struct device_info *info, const struct tuning *tuning,
                          const struct service_settings *settings, struct metrics *metrics);

/* Makes a context and the core program. Returns NULL, or a static string that says what went wrong. */
const char *device_connect(struct device *device);

/* Lets go of every OpenCL object, so that the driver can start afresh. Its executors are disconnected by then. */
void device_disconnect(struct device *device);

/* device_new and device_connect. NULL on failure, with a static string in *error. */
struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error);

/* Once its executors are gone, and every attachment that it made is released. */
void device_close(struct device *device);

/* The context stays from one to the other. False, and no need to leave, while the device takes no work. */
bool device_enter(struct device *device);
void device_leave(struct device *device);

/* Nothing enters from now on, until it has been connected again. */
void device_fail(struct device *device);

/* The status for an OpenCL call's result. Any error but a lack of device memory fails the device. */
enum thaw_status device_check(struct device *device, cl_int error);

/* Waits until no command of the queue can touch the host's memory any more. */
cl_int device_drain(cl_command_queue queue);

/* Built at first need. NULL if that fails. */
cl_program device_program(struct device *device, enum program_id id);
void device_drop_program(struct device *device, enum program_id id);

/* Gives back the memory that has been idle since before this time. The caller has entered. */
void device_tidy(struct device *device, int64_t time);

/* The largest arena for a batch with work that cannot be cut to fit device_arena_limit. */
uint64_t device_largest_arena(const struct device *device);

/* The largest arena that one batch may have now: the batches in flight share what resident memory leaves. */
uint64_t device_arena_limit(const struct device *device);

static inline bool device_is_cpu(const struct device *device)
{
    return device->info.type & CL_DEVICE_TYPE_CPU;
}

#endif
