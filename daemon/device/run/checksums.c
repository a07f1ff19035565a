#include "daemon/device/run/checksums.h"

#include "daemon/device/memory/imports.h"
#include "lib/base/bytes.h"

#include <limits.h>
#include <stdlib.h>
#include <uv.h>

#define FEWEST_THREADS 2 /* so that one user's long checksum does not hold up another's */
#define MOST_THREADS 32  /* together they hash faster than any link delivers */

struct checksum_pool {
    struct queue *queue;
    pthread_mutex_t lock;            /* also over every carry's count of completed slices */
    pthread_cond_t has_work;         /* for the pool's threads */
    pthread_cond_t completed;        /* for a caller that waits for the slice before its own */
    struct delivered_slice *waiting; /* oldest first */
    struct delivered_slice *under_way;
    bool stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static bool passes(const struct delivered_slice *delivered, const struct host_check *check, const uint8_t *bytes)
{
    return delivered->slice.carry->class->hash(delivered->slice.carry, check, bytes);
}

/* A check whose bytes come in pieces. */
struct partial_check {
    const struct delivered_slice *delivered;
    struct host_check rest;
};

static enum thaw_status check_piece(void *owner, const uint8_t *bytes, uint32_t size)
{
    struct partial_check *partial = owner;
    struct host_check piece = partial->rest;
    piece.size = size;
    piece.ends = partial->rest.ends && size == partial->rest.size;
    partial->rest.size -= size;
    partial->rest.begins = false;
    return passes(partial->delivered, &piece, bytes) ? THAW_OK : THAW_E_CHECKSUM;
}

/* Output in a client's device memory is read back. Like any region, it may have been rewritten meanwhile. */
static enum thaw_status check_imported(const struct delivered_slice *delivered, const struct host_check *check)
{
    const struct memory *memory = delivered->slice.item->output_memory;
    struct partial_check partial = { delivered, *check };
    if (check->size == 0)
        return check_piece(&partial, delivered->bytes, 0);
    return import_read(memory->import, (uint64_t)(delivered->bytes - memory->base) + check->offset, check->size,
                       check_piece, &partial);
}

void slice_verify(struct delivered_slice *delivered)
{
    struct slice *slice = &delivered->slice;
    const struct memory *memory = slice->item->output_memory;
    for (uint32_t i = 0; i < delivered->checks.list.count && slice->item->status == THAW_OK; i++) {
        const struct host_check *check = &delivered->checks.list.at[i];
        enum thaw_status status = THAW_OK;
        if (memory && memory->import)
            status = check_imported(delivered, check);
        else if (!passes(delivered, check, delivered->bytes + check->offset))
            status = THAW_E_CHECKSUM;
        if (status != THAW_OK) {
            slice_fail_check(slice, check, status);
            return;
        }
    }
}

void slice_complete(struct delivered_slice *delivered)
{
    slice_verify(delivered);
    free(delivered->checks.list.at);
    slice_add_to_item(&delivered->slice);
    if (delivered->slice.item->status != THAW_OK)
        atomic_store(&delivered->slice.carry->failed, true);
}

static bool is_next(const struct delivered_slice *delivered)
{
    return delivered->slice.ticket == delivered->slice.carry->completed;
}

/* Called without the lock. True if the item has paused, and is to be queued again. */
static bool complete_in_order(struct checksum_pool *pool, struct delivered_slice *delivered)
{
    const struct slice *slice = &delivered->slice;
    struct item *item = slice->item;
    slice_complete(delivered);

    pthread_mutex_lock(&pool->lock);
    slice->carry->completed++;
    pthread_cond_broadcast(&pool->completed);
    if (pool->waiting)
        pthread_cond_signal(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    if (!slice->last)
        return slice->pauses;
    if (slice->between_frames) {
        state_release(item->state);
        item->state = NULL;
    }
    queue_finish(pool->queue, (struct share){ item, 1 });
    return false;
}

static unsigned threads_of(const struct checksum_pool *pool, uint32_t user)
{
    unsigned threads = 0;
    for (const struct delivered_slice *delivered = pool->under_way; delivered; delivered = delivered->next)
        threads += delivered->user == user;
    return threads;
}

/* The oldest slice that may go next, of the user who has the fewest threads at work. */
static struct delivered_slice *take_next(struct checksum_pool *pool)
{
    struct delivered_slice **best = NULL;
    unsigned fewest = UINT_MAX;
    for (struct delivered_slice **link = &pool->waiting; *link && fewest > 0; link = &(*link)->next) {
        unsigned threads = is_next(*link) ? threads_of(pool, (*link)->user) : UINT_MAX;
        best = threads < fewest ? link : best;
        fewest = threads < fewest ? threads : fewest;
    }
    struct delivered_slice *delivered = best ? *best : NULL;
    if (delivered) {
        *best = delivered->next;
        delivered->next = pool->under_way;
        pool->under_way = delivered;
    }
    return delivered;
}

static void forget_slice(struct checksum_pool *pool, struct delivered_slice *delivered)
{
    struct delivered_slice **link = &pool->under_way;
    while (*link != delivered)
        link = &(*link)->next;
    *link = delivered->next;
    free(delivered);
}

static void *work(void *argument)
{
    struct checksum_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct delivered_slice *delivered = take_next(pool);
        if (!delivered) {
            pthread_cond_wait(&pool->has_work, &pool->lock);
            continue;
        }
        pthread_mutex_unlock(&pool->lock);
        if (complete_in_order(pool, delivered))
            queue_put_back(pool->queue, (struct share){ delivered->slice.item, 1 });
        pthread_mutex_lock(&pool->lock);
        forget_slice(pool, delivered);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

bool checksum_pool_add(struct checksum_pool *pool, struct delivered_slice delivered)
{
    pthread_mutex_lock(&pool->lock);
    struct delivered_slice *kept =
        is_next(&delivered) && delivered.checks.list.count == 0 ? NULL : malloc(sizeof *kept);
    if (kept) {
        struct delivered_slice **link = &pool->waiting;
        while (*link)
            link = &(*link)->next;
        *kept = delivered;
        kept->user = delivered.slice.item->request->user;
        kept->next = NULL;
        *link = kept;
        pthread_cond_signal(&pool->has_work);
    }
    /* With nothing to hash, or no memory to hand it over, this thread completes it. */
    while (!kept && !is_next(&delivered))
        pthread_cond_wait(&pool->completed, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return !kept && complete_in_order(pool, &delivered);
}

struct checksum_pool *checksum_pool_start(struct queue *queue)
{
    const unsigned threads = (unsigned)min_u64(max_u64(uv_available_parallelism(), FEWEST_THREADS), MOST_THREADS);
    struct checksum_pool *pool = calloc(1, sizeof *pool + threads * sizeof *pool->threads);
    if (!pool)
        return NULL;
    pool->queue = queue;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->completed, NULL);
    for (; pool->thread_count < threads; pool->thread_count++) {
        if (pthread_create(&pool->threads[pool->thread_count], NULL, work, pool) != 0) {
            checksum_pool_stop(pool);
            return NULL;
        }
        pthread_setname_np(pool->threads[pool->thread_count], "checksums");
    }
    return pool;
}

void checksum_pool_stop(struct checksum_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->has_work);
    pthread_cond_destroy(&pool->completed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
