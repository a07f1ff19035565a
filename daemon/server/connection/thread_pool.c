#include "daemon/server/connection/thread_pool.h"

void thread_pool_init(struct thread_pool *pool)
{
    *pool = (struct thread_pool){ .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER };
    STAILQ_INIT(&pool->waiting);
}

static void *serve(void *argument)
{
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        pool->spare_threads++;
        while (STAILQ_EMPTY(&pool->waiting) && !pool->stopping)
            pthread_cond_wait(&pool->has_work, &pool->lock);
        struct callback *callback = STAILQ_FIRST(&pool->waiting);
        if (!callback)
            break;
        STAILQ_REMOVE_HEAD(&pool->waiting, in_list);
        pthread_mutex_unlock(&pool->lock);
        callback->call(callback);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static bool start_thread(struct thread_pool *pool)
{
    const bool started = pool->thread_count < MOST_POOL_THREADS &&
                         pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool) == 0;
    pool->thread_count += started;
    return started;
}

void thread_pool_run(struct thread_pool *pool, struct callback *callback)
{
    const bool is_first = pool->thread_count == 0;
    if (is_first && !start_thread(pool)) {
        callback->call(callback);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->waiting, callback, in_list);
    const bool needs_a_thread = --pool->spare_threads < 0 && !is_first;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->has_work);
    if (needs_a_thread)
        start_thread(pool);
}

void thread_pool_destroy(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
}
