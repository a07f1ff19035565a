/* Runs one sealed batch at a time, with its own command queue and arena. Executors overlap with one another.
 *
 * Each step enqueues commands and returns. After an error the later steps do nothing, and executor_wait returns it. */
#ifndef THAW_EXECUTOR_H
#define THAW_EXECUTOR_H

#include "daemon/device/memory/staging.h"
#include "daemon/device/run/device.h"
#include "daemon/device/run/unpack.h"
#include "daemon/formats/batch.h"

struct timed_command {
    const char *stage;
    cl_event event;
};

/* A transfer that is not enqueued yet. */
struct copy {
    uint8_t *host;
    uint32_t at, size; /* in the arena */
    bool is_upload;
    uint32_t rows, pitch, host_pitch; /* 0, or so many rows of that size, that far apart */
};

/* A kernel's arguments are the arena, another buffer, and these values. */
struct launch {
    enum kernel_id kernel;
    uint32_t groups;
    cl_mem buffer;
    uint32_t value_count;
    struct {
        const void *at;
        size_t size;
    } values[3];
    bool is_part; /* of a dispatch that is launched in parts */
    uint32_t first_group;
};

struct executor {
    struct device *device;
    cl_command_queue queue; /* one of the next two; profiling slows every command, so only timed batches get it */
    cl_command_queue plain_queue, profiling_queue;
    cl_kernel kernels[KERNEL_COUNT];
    cl_mem arena;
    uint64_t arena_size;
    bool has_borrowed; /* the budget counts its arena */
    bool is_lone;      /* its batch took the offer of a larger arena */
    bool found_idle;   /* no other batch was being decoded on the device when its own began */
    bool is_urgent;    /* it is also small, so its client waits for little else than the polling */
    bool spares_link;  /* other batches need it too, so short outputs are staged */

    struct transfer_queue *download_queue; /* in which it has a place, or NULL */
    struct staging staging;
    uint64_t staged;            /* how much of it is in use, until the next wait */
    struct unpacking unpacking; /* for when the queue is empty */
    VECTOR(struct copy) copies;

    uint32_t generation;
    enum thaw_status status;
    VECTOR(struct timed_command) timed_commands;
};

/* NULL without memory. It gets its OpenCL objects as it needs them. */
struct executor *executor_new(struct device *device);
void executor_free(struct executor *executor);
bool executor_set_literal_store(struct executor *executor, enum literal_store store);

/* Lets go of its OpenCL objects, until the next batch. */
void executor_disconnect(struct executor *executor);

/* Starts a new generation. */
void executor_prepare(struct executor *executor, const struct batch *batch);

/* An arena from the device's budget, which has to go back once the queue is empty. False after an error, or if it
 * would take a wait, for which the caller needs the memory lock. */
bool executor_borrow_arena(struct executor *executor, uint64_t needed, bool may_wait);
void executor_return_arena(struct executor *executor);

/* For running kernels outside a pipeline: executor_prepare, with an arena of its own that the budget does not count. */
void executor_begin(struct executor *executor, const struct batch *batch);

/* From now on, adds the time of each command to the device's metrics. Call it while the queue is empty. */
void executor_time_commands(struct executor *executor);

/* The binding's dispatches from first up to end. `resident` may be NULL where none of them reads it. */
void executor_dispatch(struct executor *executor, const struct batch *batch, uint32_t first, uint32_t end,
                       cl_mem resident);

/* Enqueues one kernel. The caller holds the call lock. */
void executor_launch(struct executor *executor, const struct launch *launch);

/* The same for a kernel that takes a global offset for its first group, and so may have very many. */
void executor_launch_in_parts(struct executor *executor, struct launch launch, uint32_t groups);

/* A mark stands for all that is enqueued so far. Awaiting it, once, sleeps until that is done or has failed. */
cl_event executor_mark(struct executor *executor);
void executor_await(struct executor *executor, cl_event mark);

/* Sleeps until the queue is empty. Even after an error, no command touches the host's memory once this returns. */
enum thaw_status executor_wait(struct executor *executor);

/* Waits inside the driver, which may spin, until the queue is empty. True if there has been no error. */
bool executor_drain(struct executor *executor);

/* Ends a wait whose mark the caller has awaited itself. */
enum thaw_status executor_conclude(struct executor *executor);

/* Notes a call's result. True if there has been no error so far. */
bool executor_check(struct executor *executor, cl_int error);

/* Where a command is to put its event, or NULL if the batch is not timed. */
cl_event *executor_event_for(struct executor *executor, const char *stage);

#endif
