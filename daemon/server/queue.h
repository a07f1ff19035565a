/* The jobs that wait for one engine. Clients take turns, and a turn is limited by cost. Thread-safe. */
#ifndef THAW_QUEUE_H
#define THAW_QUEUE_H

#include "daemon/job.h"

#include <pthread.h>

/* Consecutive jobs of one request. */
struct share {
    struct job *jobs;
    uint32_t count;
};

uint64_t share_cost(struct share share);

struct queue {
    unsigned index; /* which of a client's flows is its place here */
    void (*finished)(struct queue *queue, struct share share);
    void *owner;

    pthread_mutex_t lock;
    pthread_cond_t filled;
    struct flow *first, *last;
    bool closed;
    _Atomic uint64_t outstanding; /* the cost of the jobs that were put and have not finished */
};

enum queue_event {
    QUEUE_HAS_WORK,
    QUEUE_TIMED_OUT,
    QUEUE_CLOSED
};

void queue_init(struct queue *queue, unsigned index, void (*finished)(struct queue *, struct share), void *owner);
void queue_destroy(struct queue *queue);

/* Wakes every waiter, for good. */
void queue_close(struct queue *queue);

void queue_put(struct queue *queue, struct share share);

/* Returns taken jobs that need another turn; they go before the rest of their client's. */
void queue_put_back(struct queue *queue, struct share share);

/* A timeout of 0 is none. */
enum queue_event queue_wait(struct queue *queue, uint64_t timeout_ns);

/* The next client's first jobs, up to the budget but at least one. None if the queue is empty. */
struct share queue_take(struct queue *queue, uint64_t budget);

/* Hands taken jobs to the owner. They may be freed before this returns. */
void queue_finish(struct queue *queue, struct share share);

/* Finishes taken jobs that no engine has started, with this status. */
void queue_fail(struct queue *queue, struct share share, enum thaw_status status);

/* Fails as cancelled the request's queued jobs that have not started. */
void queue_withdraw(struct queue *queue, const struct request *request);

#endif
