#include "daemon/device/workers.h"

#include "daemon/device/pipeline.h"
#include "lib/common/bytes.h"
#include "lib/common/clock.h"

#include <math.h>
#include <stdlib.h>

#define TURN_COST (8 * MIB) /* what a client adds to a batch before the next one does */
#define MOST_SHARES 4096
#define IDLE_NS (5 * SECOND) /* before memory goes back to the device */
#define LINGER_NS 250000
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
    uint64_t taken; /* the cost of its shares */
    uint32_t share_count;
    struct share shares[MOST_SHARES];
    uint64_t clients[MOST_SHARES];
};

struct workers {
    struct device *device;
    struct queue *queue;
    struct landing_crew *crew;
    struct settling_order order;
    pthread_mutex_t
        gathering;  /* one worker at a time, or a burst would be cut into as many batches as there are workers */
    bool abandoned; /* they could not all be started; under `gathering` */
    atomic_uint busy;
    _Atomic double latency_ns, ns_per_cost;
    struct worker each[];
};

/* About what the router counts for jobs with this much output. */
static uint64_t cost_of_output(uint64_t bytes)
{
    return bytes + bytes / 2;
}

static bool ends_its_request(struct share share)
{
    const struct request *request = share.jobs->request;
    return share.jobs + share.count == request->jobs + request->job_count;
}

/* Takes shares until their cost is `most`, or until it is `enough` and a request has just ended. Costs are guesses,
 * so this may take more than the batch turns out to hold. */
static void take_shares(struct worker *worker, uint64_t enough, uint64_t most)
{
    while (worker->taken < most && worker->share_count < MOST_SHARES) {
        struct share share = queue_take(worker->workers->queue, TURN_COST);
        if (share.count == 0)
            return;
        worker->shares[worker->share_count++] = share;
        worker->taken += share_cost(share);
        if (worker->taken >= enough && ends_its_request(share))
            return;
    }
}

/* The first batches on an idle device are small, so that the link soon has something to carry. On a busy one, a
 * batch that would be small waits a moment for company: it takes a worker for as long as a large one does. */
static void gather(struct worker *worker)
{
    struct workers *workers = worker->workers;
    uint64_t delay_ns = workers->device->settings->batch_delay_ms * MILLISECOND;
    uint64_t most = cost_of_output(worker->pipeline.batch->budget.limit.output);
    worker->share_count = 0;
    worker->taken = 0;
    pthread_mutex_lock(&workers->gathering);
    unsigned busy = workers->busy;
    uint64_t enough = delay_ns ? most : most >> (busy >= 2 ? 1 : 3 - busy);
    take_shares(worker, enough, most);
    if (delay_ns == 0 && busy >= 2 && worker->taken < enough / 4)
        delay_ns = LINGER_NS;
    if (delay_ns > 0 && worker->taken > 0 && worker->taken < enough) {
        struct timespec delay = to_timespec(delay_ns);
        nanosleep(&delay, NULL);
        take_shares(worker, enough, most);
    }
    workers->busy += worker->share_count > 0;
    pthread_mutex_unlock(&workers->gathering);
}

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t count_distinct(uint64_t *values, uint32_t count)
{
    uint64_t distinct = 0;
    qsort(values, count, sizeof *values, ascending);
    for (uint32_t i = 0; i < count; i++)
        distinct += i == 0 || values[i] != values[i - 1];
    return distinct;
}

/* Plans the share's jobs until one does not fit, or does not end. Returns how many it got to. */
static uint32_t plan_share(struct pipeline *pipeline, struct share share, bool *unfinished)
{
    for (uint32_t i = 0; i < share.count; i++) {
        batch_prefetch(share.jobs + i, share.count - i);
        const struct slice *slice = pipeline_add(pipeline, &share.jobs[i]);
        *unfinished = slice && !slice->last && !slice->pauses;
        if (!slice || *unfinished)
            return i + *unfinished;
    }
    return share.count;
}

/* What is left goes back only now, so that a job's next slice is always in a batch that was planned after this one.
 * Returns the number of clients in the batch. */
static uint64_t plan_batch(struct worker *worker)
{
    struct queue *queue = worker->workers->queue;
    uint32_t reached = 0, planned = 0, client_count = 0;
    bool unfinished = false;
    for (; reached < worker->share_count; reached++) {
        struct share share = worker->shares[reached];
        planned = plan_share(&worker->pipeline, share, &unfinished);
        if (planned > 0)
            worker->clients[client_count++] = share.jobs->request->client;
        if (planned < share.count || unfinished)
            break;
    }
    for (uint32_t i = worker->share_count; i-- > reached;) {
        struct share share = worker->shares[i];
        uint32_t done = i == reached ? planned : 0;
        if (done < share.count)
            queue_put_back(queue, (struct share){ share.jobs + done, share.count - done });
        if (i == reached && unfinished)
            queue_put_back(queue, (struct share){ share.jobs + done - 1, 1 });
    }
    return count_distinct(worker->clients, client_count);
}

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
    uint64_t clients = plan_batch(worker);
    if (batch->timed)
        metrics_time_stage(metrics, "plan", clock_now() - start);
    pipeline_run(&worker->pipeline);

    double elapsed = (double)(clock_now() - start), cost = (double)cost_of_output(batch->budget.used.output);
    unsigned busy = workers->busy--;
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
    pthread_mutex_lock(&workers->gathering);
    enum queue_event event = workers->abandoned ? QUEUE_CLOSED : QUEUE_TIMED_OUT;
    pthread_mutex_unlock(&workers->gathering);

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
            gather(worker);
            if (worker->share_count > 0)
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
                                 .gathering = PTHREAD_MUTEX_INITIALIZER,
                                 .latency_ns = FIRST_LATENCY_NS,
                                 .ns_per_cost = FIRST_NS_PER_COST };
    bool complete = workers->crew;
    pthread_mutex_lock(&workers->gathering);
    for (unsigned i = 0; complete && i < device->batches_in_flight; i++) {
        struct worker *worker = &workers->each[i];
        worker->workers = workers;
        complete = worker->running = pipeline_init(&worker->pipeline, device, &workers->order) &&
                                     pthread_create(&worker->thread, NULL, work, worker) == 0;
    }
    workers->abandoned = !complete;
    pthread_mutex_unlock(&workers->gathering);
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
