/* A device's OpenCL context and programs, and the count of threads that use them. When a call fails, the context is
 * given up and the same struct gets a new one. */
#ifndef THAW_CONTEXT_H
#define THAW_CONTEXT_H

#include "daemon/device/driver/info.h"

#include <pthread.h>
#include <stdatomic.h>

struct context {
    const struct device_info *info;
    const char *cache_directory; /* or NULL */
    char build_options[512];

    /* These change only while no thread has entered. */
    cl_context handle;
    cl_command_queue side_queue; /* for commands of no batch, and kernels that run side by side */
    cl_event finished_event;     /* see executor_mark */

    pthread_mutex_t building;
    _Atomic(cl_program) programs[PROGRAM_COUNT];
    _Atomic uint64_t ready_kinds; /* bit n: the programs for work of kind n have passed their trial */

    pthread_mutex_t lock;   /* over entering and failing */
    pthread_cond_t changed; /* signalled when it fails, and when the last thread leaves after that */
    unsigned entered;
    atomic_bool has_failed;

    /* Held over each string of calls to the driver. When threads interleave their calls, NVIDIA's own lock makes each
     * call ten times slower. */
    pthread_mutex_t call_lock;
};

/* The info and the directory's name must outlast the context. */
void context_init(struct context *context, const struct device_info *info, const struct tuning *tuning,
                  const char *cache_directory);

/* Makes the OpenCL context and the core program. Returns NULL, or a static string that says what went wrong. */
const char *context_connect(struct context *context);
void context_disconnect(struct context *context);

/* The OpenCL objects stay valid between these two calls. While the device takes no work, entering fails. */
bool context_enter(struct context *context);
void context_leave(struct context *context);

/* Nothing can enter from now on, until it has been connected again. */
void context_fail(struct context *context);

/* What an error means depends on the call that gave it. */
enum call_kind {
    CALL_ALLOCATES,
    CALL_ENQUEUES, /* or is any other that does not wait */
    CALL_WAITS     /* or gives an event's status */
};

/* The status for an OpenCL call's result. Any error but a lack of memory fails the context. */
enum thaw_status context_check(struct context *context, enum call_kind kind, cl_int error);

/* Allocates device memory. Most drivers put that off until the buffer's first use, so this enqueues a small write,
 * after which the caller must wait for the queue. NULL on failure. */
cl_mem context_create_buffer(struct context *context, cl_command_queue queue, uint64_t size, enum thaw_status *status);

/* Waits for the side queue, even if enqueueing a command has given an error. True if neither failed. */
bool context_finish_side_queue(struct context *context, cl_int error);

/* Builds the program at first need. NULL if that fails. */
cl_program context_program(struct context *context, enum program_id id);
void context_drop_program(struct context *context, enum program_id id);

/* Waits until no command of the queue can touch the host's memory any more. */
cl_int drain_queue(cl_command_queue queue);

/* Returns once it is done. */
void unmap_buffer(cl_command_queue queue, cl_mem buffer, void *bytes);

#endif
