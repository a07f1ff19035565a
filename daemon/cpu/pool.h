/* The CPU engine: worker threads that run the reference libraries on one queue's items. */
#ifndef THAW_CPU_POOL_H
#define THAW_CPU_POOL_H

#include "daemon/base/metrics.h"
#include "daemon/queue/queue.h"

struct cpu_pool;

/* 0 threads: one for each core. NULL on failure. */
struct cpu_pool *cpu_pool_start(struct queue *queue, unsigned threads);

/* Closes the queue and joins the workers. */
void cpu_pool_stop(struct cpu_pool *pool);

/* Gives an item that is in no queue a short turn on the caller's thread. True if that finishes it. */
bool cpu_pool_decode_here(struct cpu_pool *pool, struct item *item);

/* Frees what such turns have kept for a client that has gone. One thread makes all calls to these two. */
void cpu_pool_forget_client(struct cpu_pool *pool, uint64_t client);

/* For work in this format and of this cost, whose largest item costs `largest`. */
struct forecast cpu_pool_forecast(const struct cpu_pool *pool, size_t kind, uint64_t cost, uint64_t largest);

#endif
