#include "daemon/cpu/pool.h"

#include "daemon/base/process.h"
#include "daemon/cpu/workspace.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <uv.h>

#define SHARE_COST (256 * KIB) /* small enough to spread one request over the workers */
#define WORKER_TURN (8 * MIB)
#define CALLER_TURN (64 * KIB)
#define SPARE_LIFE_NS (2 * SECOND) /* on an idle worker */
#define FIRST_NS_PER_COST 1.0

struct worker {
    struct cpu_pool *pool;
    pthread_t thread;
    struct workspace workspace;
};

struct cpu_pool {
    struct queue *queue;
    _Atomic double ns_per_cost[WORK_KINDS];
    struct workspace callers_workspace;
    unsigned worker_count;
    unsigned workers_counted_on; /* in forecasts */
    struct worker workers[];
};

static void decode_share(struct worker *worker, struct share share)
{
    struct cpu_pool *pool = worker->pool;
    bool resumed = share.items->started;
    size_t kind = work_kind(format_index_of(share.items), share.items);
    uint64_t start = clock_now(), cost = 0;
    uint32_t done = 0;
    struct share tasks = { 0 };
    workspace_wipe_stack();
    /* Costs are guesses, so the bytes moved end the turn too. */
    for (uint64_t moved = 0; done < share.count && moved < WORKER_TURN; done++) {
        struct item *item = &share.items[done];
        item_note_taken(item, (int64_t)start);
        struct turn_result result = workspace_decode(&worker->workspace, item);
        tasks = result.tasks;
        if (!result.is_done)
            break;
        cost += item->cost;
        moved += item->consumed + min_u64(item->size, item->room);
    }
    if (done == share.count && !resumed && cost >= SHARE_COST / 4)
        average_in(&pool->ns_per_cost[kind], (double)(clock_now() - start) / (double)cost);
    uint32_t rest = done + (tasks.count > 0);
    if (rest < share.count)
        queue_put_back(pool->queue, (struct share){ share.items + rest, share.count - rest });
    if (tasks.count > 0)
        queue_split(pool->queue, &share.items[done], tasks);
    if (done > 0)
        queue_finish(pool->queue, (struct share){ share.items, done });
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    enum queue_event event;
    while ((event = queue_wait(worker->pool->queue, worker->workspace.spare_count ? SPARE_LIFE_NS : 0)) !=
           QUEUE_CLOSED) {
        if (event == QUEUE_TIMED_OUT) {
            workspace_free_spares(&worker->workspace, 0);
            continue;
        }
        struct turn turn;
        turn_begin(&turn, worker->pool->queue, WORKER_TURN);
        struct share share = turn_take(&turn, SHARE_COST);
        if (share.count > 0)
            decode_share(worker, share);
        turn_end(&turn, 1);
    }
    return NULL;
}

struct cpu_pool *cpu_pool_start(struct queue *queue, unsigned threads)
{
    if (threads == 0)
        threads = process_cpu_threads();
    struct cpu_pool *pool = calloc(1, sizeof *pool + threads * sizeof *pool->workers);
    if (!pool)
        return NULL;
    pool->queue = queue;
    for (size_t i = 0; i < WORK_KINDS; i++)
        pool->ns_per_cost[i] = FIRST_NS_PER_COST;
    for (; pool->worker_count < threads; pool->worker_count++) {
        struct worker *worker = &pool->workers[pool->worker_count];
        worker->pool = pool;
        worker->workspace = (struct workspace){ .budget = WORKER_TURN, .may_split = threads > 1 };
        if (pthread_create(&worker->thread, NULL, work, worker) != 0)
            break;
    }
    if (pool->worker_count == 0) {
        cpu_pool_stop(pool);
        return NULL;
    }
    pool->callers_workspace.budget = CALLER_TURN;
    /* Only a choice between engines needs a forecast, and beside a GPU the clients and the device need cores too. */
    pool->workers_counted_on = (unsigned)min_u64(pool->worker_count, max_u64(uv_available_parallelism() / 2, 2));
    queue_set_threads(queue, pool->worker_count); /* a limit may have allowed fewer */
    return pool;
}

void cpu_pool_stop(struct cpu_pool *pool)
{
    queue_close(pool->queue);
    for (unsigned i = 0; i < pool->worker_count; i++) {
        pthread_join(pool->workers[i].thread, NULL);
        workspace_free_spares(&pool->workers[i].workspace, 0);
    }
    workspace_free_spares(&pool->callers_workspace, 0);
    free(pool);
}

bool cpu_pool_decode_here(struct cpu_pool *pool, struct item *item)
{
    workspace_wipe_stack();
    return workspace_decode(&pool->callers_workspace, item).is_done;
}

void cpu_pool_forget_client(struct cpu_pool *pool, uint64_t client)
{
    workspace_free_spares(&pool->callers_workspace, client);
}

struct forecast cpu_pool_forecast(const struct cpu_pool *pool, size_t kind, uint64_t cost, uint64_t largest)
{
    uint64_t waiting = atomic_load(&pool->queue->outstanding) / pool->workers_counted_on;
    double ns_per_cost = pool->ns_per_cost[kind],
           ahead = (double)(waiting + max_u64(cost / pool->workers_counted_on, largest));
    return (struct forecast){ ahead * ns_per_cost, ns_per_cost / pool->workers_counted_on };
}
