/* The service's counters and measured rates. Any thread may update them. */
#ifndef THAW_METRICS_H
#define THAW_METRICS_H

#include "daemon/base/item.h"
#include "lib/framing/formats.h"

#include <jansson.h>
#include <pthread.h>

enum {
    MAX_STAGES = 128,
    MAX_BOUNDS = 19,

    ENGINE_NUMBERS = THAW_ENGINE_CPU + 1,
    STATUS_NUMBERS = 200
};

/* Counts of values by size, as Prometheus wants them. */
struct histogram {
    const uint64_t *bounds;                  /* rising, and ended by 0 */
    _Atomic uint64_t counts[MAX_BOUNDS + 1]; /* above the bound before, and up to this one; the last has no end */
    _Atomic double sum;
};

enum tallied {
    TALLIED_FRAMES,
    TALLIED_INPUT,
    TALLIED_OUTPUT,
    TALLIED_KINDS
};

/* Of one format on one engine. */
struct tally {
    _Atomic uint64_t totals[TALLIED_KINDS];
    _Atomic uint64_t errors[STATUS_NUMBERS];
};

struct stage_time {
    const char *name;
    uint64_t count, nanoseconds, longest;
};

struct metrics {
    struct tally tallies[FORMAT_NUMBERS][ENGINE_NUMBERS]; /* AUTO: of no known format, or seen by no engine */
    struct histogram queue_times[ENGINE_NUMBERS], batch_sizes, batch_clients;
    _Atomic uint64_t failures, batches, dispatches, max_clients_per_batch;
    _Atomic uint64_t device_memory, device_failures, cpu_replays;

    pthread_mutex_t stage_lock;
    struct stage_time stages[MAX_STAGES];
    unsigned stage_count;
};

void metrics_init(struct metrics *metrics);
void metrics_destroy(struct metrics *metrics);

/* The items have finished, and are of one request. */
void metrics_count_items(struct metrics *metrics, const struct item *items, uint32_t count);
void metrics_count_batch(struct metrics *metrics, uint64_t dispatches, uint64_t clients);
void metrics_count_batch_size(struct metrics *metrics, uint64_t output);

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
