#include "daemon/router.h"

#include "daemon/formats/format.h"
#include "lib/common/bytes.h"

#include <math.h>

#define JOB_OVERHEAD 512          /* what handling any job costs, in bytes decoded */
#define USUAL_RATIO 4             /* guessed where no header is read */
#define TINY_COST (32 * KIB)      /* takes about as long as waking a worker and being woken by it */
#define WORTH_A_DEVICE (16 * MIB) /* below this, an on-demand daemon leaves OpenCL alone */
#define WORTH_A_LOOK (MIB)        /* reading a header misses the cache, so only jobs with this much room get it */
#define LARGE_FEED (4 * MIB)
#define FEEDS_TO_COME 4
#define DEVICE_UNDER_LOAD (8 * MIB)
#define SMALL_REQUEST (256 * KIB)
#define MUCH_FASTER 2
#define REFUSED QUEUE_COUNT

/* What one request's jobs that leave the choice to us add up to, and where each kind of job goes. */
struct demand {
    uint64_t cost, largest, history;
    bool wants_opencl;
    unsigned opencl_queue, auto_queue;
};

static void complete(struct router *router, struct share share)
{
    for (struct job *job = share.jobs; job < share.jobs + share.count; job++) {
        if (job->state && (!job->feeds || job->status != THAW_OK)) {
            job->state->release(job->state);
            job->state = NULL;
        }
        if (job->feeds)
            job->feeds->state = job->state;
        else if (job->status != THAW_OK && job->status != THAW_E_NO_ROOM)
            job->size = 0;
    }
    metrics_count_jobs(router->metrics, share.jobs, share.count);
    struct request *request = share.jobs->request;
    if (atomic_fetch_sub(&request->unfinished, share.count) == share.count)
        request->finished(request);
}

static bool should_replay_on_cpu(const struct job *job)
{
    return (job->status == THAW_E_DEVICE || job->status == THAW_E_DEVICE_MEMORY) && job->engine == THAW_ENGINE_AUTO &&
           !job->feeds;
}

static void replay_on_cpu(struct router *router, struct job *job)
{
    if (job->state)
        job->state->release(job->state);
    job->state = NULL;
    job->status = THAW_OK;
    job->size = job->consumed = job->frames = 0;
    job->started = false;
    queue_put(&router->queues[CPU_QUEUE], (struct share){ job, 1 });
}

static void engine_finished(struct queue *queue, struct share share)
{
    while (share.count > 0) {
        uint32_t settled = 0;
        while (settled < share.count && !should_replay_on_cpu(&share.jobs[settled]))
            settled++;
        if (settled > 0)
            complete(queue->owner, (struct share){ share.jobs, settled });
        if (settled < share.count)
            replay_on_cpu(queue->owner, &share.jobs[settled++]);
        share = (struct share){ share.jobs + settled, share.count - settled };
    }
}

void router_init(struct router *router, struct metrics *metrics)
{
    *router = (struct router){ .metrics = metrics };
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_init(&router->queues[i], i, engine_finished, router);
}

void router_destroy(struct router *router)
{
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_destroy(&router->queues[i]);
}

static void assess(struct job *job, struct demand *demand)
{
    struct first_frame frame = { 0 };
    job->state = job->feeds ? job->feeds->state : NULL;
    if (job->status != THAW_OK)
        return;
    if (job->room >= WORTH_A_LOOK && !job->state)
        frame = formats[format_index_of(job)]->peek(job->input, job->input_size);
    uint64_t output = min_u64(job->room, max_u64(frame.content_size, job->input_size * USUAL_RATIO));
    job->cost = JOB_OVERHEAD + output + min_u64(job->input_size, job->room);

    demand->wants_opencl |= job->engine == THAW_ENGINE_OPENCL;
    if (job->engine == THAW_ENGINE_AUTO) {
        /* A frame stays on its engine, so a large feed stands for those that will follow it. */
        uint64_t cost = job->more_input && job->cost >= LARGE_FEED ? FEEDS_TO_COME * job->cost : job->cost;
        demand->cost += cost;
        demand->largest = max_u64(demand->largest, cost);
        demand->history = max_u64(demand->history, frame.history + (job->dictionary ? job->dictionary->size : 0));
    }
}

/* Under load, a device that is much the faster takes all but small requests. The CPU's threads would add little, and
 * would take the cores that the clients and the device's own planning need. */
static bool takes_the_load(const struct queue *queue, struct forecast device, struct forecast cpu, uint64_t cost)
{
    return queue->outstanding >= DEVICE_UNDER_LOAD && cost > SMALL_REQUEST &&
           device.ns_per_cost * MUCH_FASTER < cpu.ns_per_cost;
}

static void choose_queues(struct router *router, struct demand *demand)
{
    if ((demand->wants_opencl || demand->cost >= WORTH_A_DEVICE) && !devices_start(router->devices))
        demand->opencl_queue = REFUSED;
    demand->auto_queue = CPU_QUEUE;
    struct forecast cpu = cpu_pool_forecast(router->cpu, FORMAT_INDEX_zstd, demand->cost, demand->largest);
    double soonest_for_opencl = INFINITY, soonest_for_auto = INFINITY;
    for (unsigned i = 0; i < devices_count(router->devices); i++) {
        struct device_outlook device = devices_outlook(router->devices, i, demand->cost);
        double finish = device.forecast.finish_time_ns;
        if (finish < soonest_for_opencl) {
            soonest_for_opencl = finish;
            demand->opencl_queue = i;
        }
        bool beats_cpu =
            finish < cpu.finish_time_ns || takes_the_load(&router->queues[i], device.forecast, cpu, demand->cost);
        if (beats_cpu && !device.is_cpu && demand->history <= device.largest_history && finish < soonest_for_auto) {
            soonest_for_auto = finish;
            demand->auto_queue = i;
        }
    }
}

static unsigned queue_for(const struct job *job, const struct demand *demand)
{
    if (job->status != THAW_OK)
        return REFUSED;
    if (job->feeds && job->state)
        return job->feeds->queue;
    if (job->engine == THAW_ENGINE_CPU)
        return CPU_QUEUE;
    return job->engine == THAW_ENGINE_OPENCL ? demand->opencl_queue : demand->auto_queue;
}

static void hand_over(struct router *router, struct share share, unsigned index)
{
    if (index == REFUSED) {
        for (struct job *job = share.jobs; job < share.jobs + share.count; job++)
            job->status = job->status == THAW_OK ? THAW_E_NO_DEVICE : job->status;
        complete(router, share);
        return;
    }
    struct queue *queue = &router->queues[index];
    struct job *job = share.jobs;
    if (job->feeds)
        job->feeds->queue = index;
    bool tiny = job->request->job_count == 1 && job->cost <= TINY_COST;
    if (tiny && index == CPU_QUEUE && cpu_pool_decode_here(router->cpu, job))
        complete(router, share);
    else
        queue_put(queue, share);
}

void router_submit(struct router *router, struct request *request)
{
    /* The request may be freed as soon as its last share is handed over. */
    struct job *jobs = request->jobs;
    uint32_t count = request->job_count;
    atomic_store(&request->unfinished, count);
    atomic_store(&request->cancelled, false);

    struct demand demand = { 0 };
    for (uint32_t i = 0; i < count; i++)
        assess(&jobs[i], &demand);
    choose_queues(router, &demand);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        unsigned index = queue_for(&jobs[first], &demand);
        for (end = first + 1; end < count && queue_for(&jobs[end], &demand) == index;)
            end++;
        hand_over(router, (struct share){ jobs + first, end - first }, index);
    }
}

void router_cancel(struct router *router, struct request *request)
{
    /* An extra count keeps the request from finishing, and so from being freed, while the queues are searched. */
    unsigned unfinished = atomic_load(&request->unfinished);
    do {
        if (unfinished == 0)
            return;
    } while (!atomic_compare_exchange_weak(&request->unfinished, &unfinished, unfinished + 1));
    atomic_store(&request->cancelled, true);
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_withdraw(&router->queues[i], request);
    if (atomic_fetch_sub(&request->unfinished, 1) == 1)
        request->finished(request);
}
