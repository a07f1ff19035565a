/* Lets batches use one direction of the link in the order in which they came, a few at a time.
 *
 * Transfers that all share the link all end together, and then it stands idle while every batch starts again. */
#ifndef THAW_GATE_H
#define THAW_GATE_H

#include <pthread.h>
#include <stdint.h>

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    uint64_t arrived, admitted;
};

static inline void gate_init(struct gate *gate, unsigned width)
{
    *gate = (struct gate){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, width };
}

static inline void gate_enter(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    for (uint64_t ticket = gate->arrived++; ticket >= gate->admitted;)
        pthread_cond_wait(&gate->opened, &gate->lock);
    pthread_mutex_unlock(&gate->lock);
}

static inline void gate_leave(struct gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->admitted++;
    pthread_cond_broadcast(&gate->opened);
    pthread_mutex_unlock(&gate->lock);
}

#endif
