#include "daemon/device/memory/budget.h"

#include "lib/base/clock.h"

#include <string.h>

void budget_init(struct memory_budget *budget, uint64_t limit, struct metrics *metrics)
{
    *budget = (struct memory_budget){
        .limit = limit,
        .metrics = metrics,
        .memory_lock = { .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER },
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .freed = PTHREAD_COND_INITIALIZER,
    };
}

static void announce_and_unlock(struct memory_lock *lock)
{
    pthread_cond_broadcast(&lock->changed);
    pthread_mutex_unlock(&lock->mutex);
}

bool memory_lock_acquire(struct memory_lock *lock, const struct slice *slices, uint32_t count, bool holds_arena)
{
    bool taken = false;
    pthread_mutex_lock(&lock->mutex);
    for (uint32_t due = 0;; pthread_cond_wait(&lock->changed, &lock->mutex)) {
        while (due < count && (!slices[due].carry || slices[due].carry->settled == slices[due].ticket))
            due++;
        taken = due == count && !lock->is_held;
        if (taken || (holds_arena && lock->holder_awaits_memory))
            break;
    }
    lock->is_held |= taken;
    pthread_mutex_unlock(&lock->mutex);
    return taken;
}

bool memory_lock_try(struct memory_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    bool was_free = !lock->is_held;
    lock->is_held = true;
    pthread_mutex_unlock(&lock->mutex);
    return was_free;
}

void memory_lock_release(struct memory_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    lock->is_held = false;
    announce_and_unlock(lock);
}

static void set_awaiting(struct memory_lock *lock, bool awaiting)
{
    pthread_mutex_lock(&lock->mutex);
    lock->holder_awaits_memory = awaiting;
    announce_and_unlock(lock);
}

void memory_lock_note_settled(struct memory_lock *lock, struct carry *carry)
{
    pthread_mutex_lock(&lock->mutex);
    carry->settled++;
    announce_and_unlock(lock);
}

static struct arena remove_idle(struct memory_budget *budget, unsigned index)
{
    struct arena arena = budget->idle[index];
    memmove(budget->idle + index, budget->idle + index + 1, (--budget->idle_count - index) * sizeof arena);
    return arena;
}

static void count_freed(struct memory_budget *budget, uint64_t size)
{
    budget->taken -= size;
    budget->metrics->device_memory -= size;
    pthread_cond_signal(&budget->freed);
}

static void free_oldest(struct memory_budget *budget)
{
    struct arena arena = remove_idle(budget, 0);
    clReleaseMemObject(arena.buffer);
    count_freed(budget, arena.size);
}

/* Takes the size if the total then stays within `most`. */
static bool count_taken(struct memory_budget *budget, uint64_t size, uint64_t most)
{
    while (budget->taken + size > most && budget->idle_count > 0)
        free_oldest(budget);
    if (budget->taken + size > most)
        return false;
    budget->taken += size;
    budget->metrics->device_memory += size;
    return true;
}

bool budget_take(struct memory_budget *budget, uint64_t size)
{
    pthread_mutex_lock(&budget->mutex);
    bool granted = !budget->is_awaited && count_taken(budget, size, budget->limit);
    pthread_mutex_unlock(&budget->mutex);
    return granted;
}

static void await_taking(struct memory_budget *budget, uint64_t size, uint64_t most)
{
    set_awaiting(&budget->memory_lock, true);
    pthread_mutex_lock(&budget->mutex);
    budget->is_awaited = true;
    while (!count_taken(budget, size, most))
        pthread_cond_wait(&budget->freed, &budget->mutex);
    budget->is_awaited = false;
    pthread_mutex_unlock(&budget->mutex);
    set_awaiting(&budget->memory_lock, false);
}

void budget_await(struct memory_budget *budget, uint64_t size)
{
    if (!budget_take(budget, size))
        await_taking(budget, size, budget->limit);
}

void budget_await_others(struct memory_budget *budget, uint64_t own)
{
    await_taking(budget, 0, own);
}

void budget_give(struct memory_budget *budget, uint64_t size)
{
    pthread_mutex_lock(&budget->mutex);
    count_freed(budget, size);
    pthread_mutex_unlock(&budget->mutex);
}

struct arena budget_reuse_arena(struct memory_budget *budget, uint64_t least, uint64_t most)
{
    struct arena arena = { 0 };
    unsigned best = MOST_IDLE_ARENAS;
    pthread_mutex_lock(&budget->mutex);
    for (unsigned i = 0; i < budget->idle_count && !budget->is_awaited; i++) {
        if (budget->idle[i].size >= least && budget->idle[i].size <= most) {
            best = i;
            most = budget->idle[i].size;
        }
    }
    if (best < MOST_IDLE_ARENAS)
        arena = remove_idle(budget, best);
    else if (budget->idle_count > 0) /* the new one takes its place */
        free_oldest(budget);
    pthread_mutex_unlock(&budget->mutex);
    return arena;
}

void budget_keep_arena(struct memory_budget *budget, struct arena arena)
{
    pthread_mutex_lock(&budget->mutex);
    if (budget->idle_count == MOST_IDLE_ARENAS)
        free_oldest(budget);
    arena.idle_since = clock_now();
    budget->idle[budget->idle_count++] = arena;
    pthread_cond_signal(&budget->freed);
    pthread_mutex_unlock(&budget->mutex);
}

void budget_trim(struct memory_budget *budget, int64_t time)
{
    pthread_mutex_lock(&budget->mutex);
    while (budget->idle_count > 0 && budget->idle->idle_since < time)
        free_oldest(budget);
    pthread_mutex_unlock(&budget->mutex);
}
