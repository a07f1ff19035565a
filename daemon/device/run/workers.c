#include "daemon/device/run/workers.h"

#include "daemon/device/run/gather.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <math.h>
#include <stdlib.h>

#define IDLE_NS (5 * SECOND) /* before memory goes back to the device */

/* Small batches show a device's latency, and large ones its rate. These are where the averages start. */
#define SMALL_BATCH (16 * MIB)
#define FIRST_LATENCY_NS 2e6
#define FIRST_GPU_NS_PER_COST 0.025
#define FIRST_CPU_NS_PER_COST 10.0

/* A device that once looked slow would get no more work to show otherwise, so measurements expire. */
#define MEASUREMENT_LIFE_NS (30 * SECOND)
#define OVERDUE_NS SECOND /* no batch takes a GPU this long */

struct measurement {
    _Atomic double average;
    _Atomic int64_t taken_at;
};

struct worker {
    struct workers *workers;
    pthread_t thread;
    bool running;
    struct pipeline pipeline;
    struct gathering gathering;
    _Atomic int64_t entered_at; /* 0 while it is not on the device */
    int64_t last_batch_at;      /* 0 once it has no staging */
};

struct workers {
    struct device *device;
    struct queue *queue;
    struct checksum_pool *checksums;
    struct gatherer gatherer;
    pthread_mutex_t starting;
    bool abandoned; /* they could not all be started; under `starting` */
    _Atomic uint64_t batches;
    _Atomic int64_t last_batch_at;
    struct measurement latency_ns, ns_per_cost, kinds_ns_per_cost[WORK_KINDS];
    struct worker each[];
};

/* No worker gathers meanwhile, so items that shared this batch share the next one too. */
static void put_paused_items_back(struct workers *workers, const struct batch *batch)
{
    pthread_mutex_lock(&workers->gatherer.lock);
    for (uint32_t i = batch->slices.count; i-- > 0;)
        if (batch->slices.at[i].pauses)
            queue_put_back(workers->queue, (struct share){ batch->slices.at[i].item, 1 });
    pthread_mutex_unlock(&workers->gatherer.lock);
}

/* Requeues the items that waited only for the early reports, or lets their next feeds start. */
static void let_items_go_on(struct pipeline *pipeline)
{
    struct workers *workers = CONTAINER_OF(pipeline, struct worker, pipeline)->workers;
    pthread_mutex_lock(&workers->gatherer.lock);
    for (uint32_t i = pipeline->batch->slices.count; i-- > 0;) {
        struct slice *slice = &pipeline->batch->slices.at[i];
        if (!slice->has_taken_results)
            continue;
        if (slice->pauses)
            queue_put_back(workers->queue, (struct share){ slice->item, 1 });
        else if (slice->hands_over)
            feed_hand_over(slice->item, slice->between_frames);
        slice->pauses = false;
    }
    pthread_mutex_unlock(&workers->gatherer.lock);
}

/* Completes finished items, and requeues those that waited for the device's results. */
static void finish_items(struct worker *worker)
{
    struct batch *batch = worker->pipeline.batch;
    struct slice *slice = batch->slices.at, *end = slice + batch->slices.count;
    const struct delivered_slice *delivered = worker->pipeline.delivered.at;
    bool any_paused = false;
    while (slice < end) {
        struct share share = { slice->item, 0 };
        if (slice->carry) {
            slice->pauses = checksum_pool_add(worker->workers->checksums, *delivered++);
            any_paused |= slice++->pauses;
            continue;
        }
        do {
            batch_prefetch_after(batch, slice);
            slice_add_to_item(slice++);
            share.count++;
        } while (slice < end && !slice->carry && slice->item == share.items + share.count &&
                 slice->item->request == share.items->request);
        queue_finish(worker->workers->queue, share);
    }
    if (any_paused)
        put_paused_items_back(worker->workers, batch);
}

static double first_ns_per_cost(const struct workers *workers)
{
    return device_is_cpu(workers->device) ? FIRST_CPU_NS_PER_COST : FIRST_GPU_NS_PER_COST;
}

static double measured(const struct measurement *measurement, double otherwise, int64_t now)
{
    return measurement->taken_at && now - measurement->taken_at < MEASUREMENT_LIFE_NS ? measurement->average
                                                                                      : otherwise;
}

/* One slow batch, such as one that had to pin or allocate, must not keep work from the device. */
static void measure(struct measurement *measurement, double first, double sample, int64_t now)
{
    double old = measured(measurement, first, now);
    measurement->average = old;
    average_in(&measurement->average, fmin(sample, 2 * old));
    measurement->taken_at = now;
}

/* The kind of work of three quarters of the batch's output, or else WORK_KINDS. */
static size_t main_kind(const struct batch *batch)
{
    size_t kind = 0;
    while (kind < WORK_KINDS && batch->kinds_output[kind] <= batch->budget.used.output / 4 * 3)
        kind++;
    return kind;
}

static void learn_from(struct workers *workers, const struct batch *batch, int64_t start, unsigned busy)
{
    int64_t now = clock_now();
    double elapsed = (double)(now - start), cost = (double)cost_of_output(batch->budget.used.output);
    if (cost >= SMALL_BATCH) {
        size_t kind = main_kind(batch);
        measure(&workers->ns_per_cost, first_ns_per_cost(workers), elapsed / (cost * busy), now);
        if (kind < WORK_KINDS)
            measure(&workers->kinds_ns_per_cost[kind], first_ns_per_cost(workers), elapsed / (cost * busy), now);
    } else if (busy == 1 && cost > 0) {
        measure(&workers->latency_ns, FIRST_LATENCY_NS, elapsed, now);
    }
}

static bool enter(struct worker *worker)
{
    bool entered = context_enter(&worker->workers->device->context);
    worker->entered_at = entered ? clock_now() : 0;
    return entered;
}

static void tidy_and_leave(struct worker *worker)
{
    int64_t long_ago = clock_now() - IDLE_NS;
    if (worker->last_batch_at < long_ago)
        staging_release(&worker->pipeline.executor->staging, worker->pipeline.executor->queue);
    device_tidy(worker->workers->device, long_ago);
    worker->entered_at = 0;
    context_leave(&worker->workers->device->context);
}

/* While the device takes no work, its items still go through a batch: that ends each after its earlier slices, and
 * sends it back to the router. */
static void run_batch(struct worker *worker)
{
    struct workers *workers = worker->workers;
    struct batch *batch = worker->pipeline.batch;
    struct metrics *metrics = workers->device->metrics;
    int64_t start = worker->last_batch_at = clock_now();
    workers->last_batch_at = start;
    bool entered = enter(worker);
    batch->missing_kinds = entered ? ~workers->device->context.ready_kinds : UINT64_MAX;
    uint64_t clients = gather_plan(&worker->gathering, &worker->pipeline);
    if (batch->timed)
        metrics_time_stage(metrics, "plan", clock_now() - start);
    pipeline_run(&worker->pipeline);

    if (batch->binding.dispatches.count > 0) {
        learn_from(workers, batch, start, workers->gatherer.busy);
        workers->batches++;
        metrics_count_batch(metrics, batch->binding.dispatches.count, clients);
        metrics_count_batch_size(metrics, batch->budget.used.output);
    }
    finish_items(worker);
    gather_end(&workers->gatherer, &worker->gathering);
    if (entered)
        tidy_and_leave(worker);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->workers;
    struct device *device = workers->device;
    pthread_mutex_lock(&workers->starting);
    enum queue_event event = workers->abandoned ? QUEUE_CLOSED : QUEUE_TIMED_OUT;
    pthread_mutex_unlock(&workers->starting);

    while (event != QUEUE_CLOSED) {
        /* Nothing wakes a worker when memory falls idle, so they keep looking while there is any. */
        event = queue_wait(workers->queue, worker->last_batch_at || device_holds_memory(device) ? SECOND : 0);
        if (event == QUEUE_TIMED_OUT) {
            if (worker->last_batch_at < clock_now() - IDLE_NS)
                worker->last_batch_at = 0;
            if (enter(worker))
                tidy_and_leave(worker);
        } else if (event == QUEUE_HAS_WORK) {
            batch_begin(worker->pipeline.batch, device->settings, device_arena_limit(device));
            batch_allow_up_to(worker->pipeline.batch, device_largest_arena(device));
            if (device->info.limits.cuts_loops)
                batch_keep_loops_short(worker->pipeline.batch);
            if (gather_take(&workers->gatherer, &worker->gathering, worker->pipeline.batch))
                run_batch(worker);
        }
    }
    return NULL;
}

static void join_and_free(struct workers *workers)
{
    for (struct worker *worker = workers->each; worker < workers->each + workers->device->batches_in_flight; worker++) {
        if (worker->running)
            pthread_join(worker->thread, NULL);
        pipeline_destroy(&worker->pipeline);
    }
    checksum_pool_stop(workers->checksums);
    free(workers);
}

struct workers *workers_start(struct device *device, struct queue *queue)
{
    struct workers *workers = calloc(1, sizeof *workers + device->batches_in_flight * sizeof *workers->each);
    if (!workers)
        return NULL;
    *workers = (struct workers){
        .device = device, .queue = queue, .checksums = checksum_pool_start(queue), .starting = PTHREAD_MUTEX_INITIALIZER
    };
    gatherer_init(&workers->gatherer, device, queue);
    bool complete = workers->checksums;
    pthread_mutex_lock(&workers->starting);
    for (unsigned i = 0; complete && i < device->batches_in_flight; i++) {
        struct worker *worker = &workers->each[i];
        worker->workers = workers;
        complete = pipeline_init(&worker->pipeline, device);
        worker->pipeline.took_results = let_items_go_on;
        complete = worker->running = complete && pthread_create(&worker->thread, NULL, work, worker) == 0;
    }
    workers->abandoned = !complete;
    pthread_mutex_unlock(&workers->starting);
    if (complete)
        return workers;
    join_and_free(workers);
    return NULL;
}

void workers_stop(struct workers *workers)
{
    queue_close(workers->queue);
    join_and_free(workers);
}

void workers_disconnect(struct workers *workers)
{
    for (unsigned i = 0; i < workers->device->batches_in_flight; i++)
        executor_disconnect(workers->each[i].pipeline.executor);
}

int64_t workers_longest_wait(const struct workers *workers, int64_t now)
{
    int64_t earliest = now;
    for (unsigned i = 0; i < workers->device->batches_in_flight; i++) {
        int64_t entered_at = workers->each[i].entered_at;
        earliest = entered_at && entered_at < earliest ? entered_at : earliest;
    }
    return (int64_t)max_u64(now - earliest, import_readers_longest_wait(&workers->device->import_readers, now));
}

/* A device that is overdue is expected to take as long again, so that new work avoids one that is stuck. */
struct forecast workers_forecast(const struct workers *workers, size_t kind, uint64_t cost)
{
    int64_t now = clock_now(), wait = workers_longest_wait(workers, now);
    double first = first_ns_per_cost(workers), ns_per_cost = measured(&workers->kinds_ns_per_cost[kind], first, now);
    double before_it = (double)workers->queue->outstanding * measured(&workers->ns_per_cost, first, now) +
                       measured(&workers->latency_ns, FIRST_LATENCY_NS, now);
    if (wait > OVERDUE_NS)
        return (struct forecast){ (double)wait + before_it + (double)cost * ns_per_cost, INFINITY };
    return (struct forecast){ before_it + (double)cost * ns_per_cost, ns_per_cost };
}

int64_t workers_last_batch_at(const struct workers *workers)
{
    return workers->last_batch_at;
}

uint64_t workers_batches(const struct workers *workers)
{
    return workers->batches;
}
