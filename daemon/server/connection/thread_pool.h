/* Threads for what would stall the event loop, each started when it is first needed. libuv's pool starts all of its
 * threads at once, with 8 MiB of stack each, and aborts if a limit forbids one. */
#ifndef THAW_THREAD_POOL_H
#define THAW_THREAD_POOL_H

#include "daemon/server/connection/mailbox.h"

#include <stdbool.h>

enum {
    MOST_POOL_THREADS = 18
};

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct callback_list waiting;
    int spare_threads; /* the idle ones, less the callbacks that wait */
    bool stopping;

    unsigned thread_count; /* only the loop uses these two */
    pthread_t threads[MOST_POOL_THREADS];
};

void thread_pool_init(struct thread_pool *pool);

/* Has it called on one of the threads. If not even one can be started, it is called here. */
void thread_pool_run(struct thread_pool *pool, struct callback *callback);

/* Once nothing is running. */
void thread_pool_destroy(struct thread_pool *pool);

#endif
