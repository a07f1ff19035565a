#include "daemon/device/workers.h"

#include "daemon/device/gather.h"
#include "lib/common/bytes.h"
#include "lib/common/clock.h"

#include <math.h>
#include <stdlib.h>

#define IDLE_NS (5 * SECOND) /* before memory goes back to the device */
#define HASH_THREADS 4

/* Small batches show a device's latency, and large ones its rate. These are where the averages start. */
#define SMALL_BATCH (16 * MIB)
#define FIRST_LATENCY_NS 2e6
#define FIRST_NS_PER_COST 0.025

struct worker {
    struct workers *workers;
    pthread_t thread;
    bool running;
    struct pipeline pipeline;
    struct gathering gathering;
};

struct workers {
    struct device *device;
    struct queue *queue;
    struct landing_crew *crew;
    struct settling_order order;
    struct gatherer gatherer;
    pthread_mutex_t starting;
    bool abandoned; /* they could not all be started; under `starting` */
    _Atomic double latency_ns, ns_per_cost;
    struct worker each[];
};

static void finish_jobs(struct worker *worker)
{
    const struct batch *batch = worker->pipeline.batch;
    const struct slice *slice = batch->slices.at, *end = slice + batch->slices.count;
    const struct landing *landing = worker->pipeline.landings.at;
    while (slice < end) {
        if (slice->carry) {
            landing_crew_add(worker->workers->crew, *landing++);
            slice++;
            continue;
        }
        struct share share = { slice->job, 0 };
        do {
            land_slice(slice++);
            share.count++;
        } while (slice < end && !slice->carry && slice->job == share.jobs + share.count &&
                 slice->job->request == share.jobs->request);
        queue_finish(worker->workers->queue, share);
    }
}

/* One slow batch, such as one that had to pin or allocate, must not keep work from the device for good. */
static void average_in_capped(_Atomic double *average, double sample)
{
    average_in(average, fmin(sample, 1.5 * *average));
}

static void run_batch(struct worker *worker)
{
    struct workers *workers = worker->workers;
    struct batch *batch = worker->pipeline.batch;
    struct metrics *metrics = workers->device->metrics;
    uint64_t start = clock_now();
    uint64_t clients = gather_plan(&worker->gathering, &worker->pipeline);
    if (batch->timed)
        metrics_time_stage(metrics, "plan", clock_now() - start);
    pipeline_run(&worker->pipeline);

    double elapsed = (double)(clock_now() - start), cost = (double)cost_of_output(batch->budget.used.output);
    unsigned busy = gather_end(&workers->gatherer, &worker->gathering);
    if (cost >= SMALL_BATCH)
        average_in_capped(&workers->ns_per_cost, elapsed / (cost * busy));
    else if (busy == 1 && cost > 0)
        average_in_capped(&workers->latency_ns, elapsed);
    if (batch->binding.dispatches.count > 0)
        metrics_count_batch(metrics, batch->binding.dispatches.count, clients);
    finish_jobs(worker);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->workers;
    struct device *device = workers->device;
    struct executor *executor = worker->pipeline.executor;
    pthread_mutex_lock(&workers->starting);
    enum queue_event event = workers->abandoned ? QUEUE_CLOSED : QUEUE_TIMED_OUT;
    pthread_mutex_unlock(&workers->starting);

    while (event != QUEUE_CLOSED) {
        /* Pages come free when a client lets go, which wakes no worker, so they keep looking while any are in use. */
        bool holds_memory = executor->arena || resident_size(&device->resident) > 0;
        event = queue_wait(workers->queue, holds_memory ? IDLE_NS : 0);
        if (event == QUEUE_TIMED_OUT) {
            executor_trim(executor);
            resident_trim(&device->resident);
        } else if (event == QUEUE_HAS_WORK) {
            batch_begin(worker->pipeline.batch, device->settings, device_arena_limit(device));
            batch_allow_up_to(worker->pipeline.batch, device_largest_arena(device));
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
    landing_crew_stop(workers->crew);
    free(workers);
}

struct workers *workers_start(struct device *device, struct queue *queue)
{
    struct workers *workers = calloc(1, sizeof *workers + device->batches_in_flight * sizeof *workers->each);
    if (!workers)
        return NULL;
    *workers = (struct workers){ .device = device,
                                 .queue = queue,
                                 .crew = landing_crew_start(queue, HASH_THREADS),
                                 .order = SETTLING_ORDER_INITIALIZER,
                                 .starting = PTHREAD_MUTEX_INITIALIZER,
                                 .latency_ns = FIRST_LATENCY_NS,
                                 .ns_per_cost = FIRST_NS_PER_COST };
    gatherer_init(&workers->gatherer, device, queue);
    bool complete = workers->crew;
    pthread_mutex_lock(&workers->starting);
    for (unsigned i = 0; complete && i < device->batches_in_flight; i++) {
        struct worker *worker = &workers->each[i];
        worker->workers = workers;
        complete = worker->running = pipeline_init(&worker->pipeline, device, &workers->order) &&
                                     pthread_create(&worker->thread, NULL, work, worker) == 0;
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

struct forecast workers_forecast(const struct workers *workers, uint64_t cost)
{
    double ns_per_cost = workers->ns_per_cost, ahead = (double)(workers->queue->outstanding + cost);
    return (struct forecast){ workers->latency_ns + ahead * ns_per_cost, ns_per_cost };
}
