#include "daemon/cpu/pool.h"

#include "daemon/base/process.h"
#include "daemon/cpu/decoder.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define SHARE_COST (256 * KIB) /* small enough to spread one request over the workers */
#define WORKER_TURN (8 * MIB)
#define CALLER_TURN (64 * KIB)
#define FIRST_NS_PER_COST 1.0

struct worker {
    struct cpu_pool *pool;
    pthread_t thread;
    struct cpu_workspace workspace;
};

struct cpu_pool {
    struct queue *queue;
    _Atomic double ns_per_cost[FORMAT_COUNT];
    struct cpu_workspace callers_workspace;
    unsigned worker_count;
    struct worker workers[];
};

bool cpu_decode_openzl(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    (void)workspace;
    (void)budget;
    item->status = THAW_E_NO_CPU_ENGINE;
    return true;
}

static bool decode(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
#define CPU_DECODER_OF(name) cpu_decode_##name,
    static cpu_decoder *const decoders[] = { FORMAT_LIST(CPU_DECODER_OF) };
    size_t format = format_index_of(item);
    item->format_used = formats[format]->id;
    bool done = decoders[format](workspace, item, budget);
    if (item->state)
        item->state->format = format;
    return done;
}

static bool take_turn(struct cpu_workspace *workspace, struct item *item, uint64_t budget)
{
    item->started = true;
    item->engine_used = THAW_ENGINE_CPU;
    if (!workspace->input)
        workspace->input = malloc(CPU_INPUT_COPY);
    if (!workspace->input)
        item->status = THAW_E_NO_MEMORY;
    else if (atomic_load(&item->request->cancelled))
        item->status = THAW_E_CANCELLED;
    else if (!decode(workspace, item, budget))
        return false;
    if (item->status == THAW_E_NO_ROOM)
        format_report_room_needed(item);
    return true;
}

static void free_workspace(struct cpu_workspace *workspace)
{
    free(workspace->input);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (workspace->spares[i])
            workspace->spares[i]->release(workspace->spares[i]);
}

static void decode_share(struct worker *worker, struct share share)
{
    struct cpu_pool *pool = worker->pool;
    bool resumed = share.items->started;
    size_t format = format_index_of(share.items);
    uint64_t start = clock_now(), cost = 0;
    uint32_t done = 0;
    /* Costs are guesses, so the bytes moved end the turn too. */
    for (uint64_t moved = 0; done < share.count && moved < WORKER_TURN; done++) {
        struct item *item = &share.items[done];
        if (!take_turn(&worker->workspace, item, WORKER_TURN))
            break;
        cost += item->cost;
        moved += item->consumed + min_u64(item->size, item->room);
    }
    if (done < share.count)
        queue_put_back(pool->queue, (struct share){ share.items + done, share.count - done });
    else if (!resumed && cost >= SHARE_COST / 4)
        average_in(&pool->ns_per_cost[format], (double)(clock_now() - start) / (double)cost);
    if (done > 0)
        queue_finish(pool->queue, (struct share){ share.items, done });
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    while (queue_wait(worker->pool->queue, 0) == QUEUE_HAS_WORK) {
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
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        pool->ns_per_cost[i] = FIRST_NS_PER_COST;
    for (; pool->worker_count < threads; pool->worker_count++) {
        struct worker *worker = &pool->workers[pool->worker_count];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, work, worker) != 0)
            break;
    }
    if (pool->worker_count == 0) {
        cpu_pool_stop(pool);
        return NULL;
    }
    queue_set_threads(queue, pool->worker_count); /* a limit may have allowed fewer */
    return pool;
}

void cpu_pool_stop(struct cpu_pool *pool)
{
    queue_close(pool->queue);
    for (unsigned i = 0; i < pool->worker_count; i++) {
        pthread_join(pool->workers[i].thread, NULL);
        free_workspace(&pool->workers[i].workspace);
    }
    free_workspace(&pool->callers_workspace);
    free(pool);
}

bool cpu_pool_decode_here(struct cpu_pool *pool, struct item *item)
{
    return take_turn(&pool->callers_workspace, item, CALLER_TURN);
}

struct forecast cpu_pool_forecast(const struct cpu_pool *pool, size_t format, uint64_t cost, uint64_t largest)
{
    uint64_t waiting = atomic_load(&pool->queue->outstanding) / pool->worker_count;
    double ns_per_cost = pool->ns_per_cost[format],
           ahead = (double)(waiting + max_u64(cost / pool->worker_count, largest));
    return (struct forecast){ ahead * ns_per_cost, ns_per_cost / pool->worker_count };
}
