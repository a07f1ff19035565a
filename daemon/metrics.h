/* The service's counters and measured rates. Any thread may update them. */
#ifndef THAW_METRICS_H
#define THAW_METRICS_H

#include "daemon/job.h"

#include <jansson.h>
#include <pthread.h>

enum {
    MAX_STAGES = 128
};

struct stage_time {
    const char *name;
    uint64_t count, nanoseconds;
};

struct metrics {
    _Atomic uint64_t opencl_frames, cpu_frames, failures, bytes_in, bytes_out;
    _Atomic uint64_t batches, dispatches, max_clients_per_batch, device_memory;

    pthread_mutex_t stage_lock;
    struct stage_time stages[MAX_STAGES];
    unsigned stage_count;
};

void metrics_init(struct metrics *metrics);
void metrics_destroy(struct metrics *metrics);
void metrics_count_jobs(struct metrics *metrics, const struct job *jobs, uint32_t count);
void metrics_count_batch(struct metrics *metrics, uint64_t dispatches, uint64_t clients);

/* The name is a static string. */
void metrics_time_stage(struct metrics *metrics, const char *name, uint64_t nanoseconds);

/* A new reference, or NULL without memory. */
json_t *metrics_describe(struct metrics *metrics);

/* What an engine expects of some work, from what it has measured. */
struct forecast {
    double finish_time_ns; /* if it were queued now */
    double ns_per_cost;    /* of the whole engine, under load */
};

/* Moves a running average an eighth of the way to the sample. A sample lost to a race does no harm. */
static inline void average_in(_Atomic double *average, double sample)
{
    double old = atomic_load(average);
    atomic_store(average, old + (sample - old) / 8);
}

#endif
