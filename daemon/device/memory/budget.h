/* Keeps a device's arenas and resident memory within their limit, and holds the arenas that no batch is using.
 * Thread-safe.
 *
 * One batch at a time has the memory lock. Only that batch may change resident memory, or wait for device memory. A
 * batch gets the lock once the slice before each of its own has settled. While the holder waits for memory, batches
 * that wait for the lock give their arenas up, so nobody waits in a circle. */
#ifndef THAW_BUDGET_H
#define THAW_BUDGET_H

#include "daemon/base/metrics.h"
#include "daemon/formats/slice.h"

#include <CL/cl.h>

enum {
    MOST_IDLE_ARENAS = 16
};

struct arena {
    cl_mem buffer;
    uint64_t size;
    int64_t idle_since;
};

struct memory_lock {
    pthread_mutex_t mutex; /* also over every carry's count of settled slices */
    pthread_cond_t changed;
    bool is_held, holder_awaits_memory;
};

struct memory_budget {
    uint64_t limit;
    struct metrics *metrics;
    struct memory_lock memory_lock;

    pthread_mutex_t mutex; /* over the rest */
    pthread_cond_t freed;
    _Atomic uint64_t taken;
    bool is_awaited; /* nobody else gets memory meanwhile */
    unsigned idle_count;
    struct arena idle[MOST_IDLE_ARENAS]; /* oldest first */
};

void budget_init(struct memory_budget *budget, uint64_t limit, struct metrics *metrics);

/* Frees idle arenas if it must. False if that is not enough. */
bool budget_take(struct memory_budget *budget, uint64_t size);

/* Needs the memory lock. The size must fit beside resident memory and the caller's own arena. */
void budget_await(struct memory_budget *budget, uint64_t size);

/* For when the device has less memory free than the budget allows. Waits until other batches have given their arenas
 * back, so that no more than `own` is taken, and frees those arenas. Needs the memory lock. */
void budget_await_others(struct memory_budget *budget, uint64_t own);

void budget_give(struct memory_budget *budget, uint64_t size);

/* The smallest idle arena with a size in this range, which stays counted. If there is none, its buffer is NULL. */
struct arena budget_reuse_arena(struct memory_budget *budget, uint64_t least, uint64_t most);
void budget_keep_arena(struct memory_budget *budget, struct arena arena);

/* Frees the arenas that have been idle since before this time. */
void budget_trim(struct memory_budget *budget, int64_t time);

/* Waits for the slices before these to settle, and then for the lock. False, without the lock, if the caller must
 * first give up its arena. */
bool memory_lock_acquire(struct memory_lock *lock, const struct slice *slices, uint32_t count, bool holds_arena);
bool memory_lock_try(struct memory_lock *lock);
void memory_lock_release(struct memory_lock *lock);

/* Counts one more of the carry's slices as settled, so that the batch with the next one may go on. */
void memory_lock_note_settled(struct memory_lock *lock, struct carry *carry);

#endif
