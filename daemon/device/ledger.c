#include "daemon/device/ledger.h"

#include "lib/base/clock.h"

#include <string.h>

void ledger_init(struct ledger *ledger, uint64_t limit, struct turns *turns, struct metrics *metrics)
{
    *ledger = (struct ledger){ .limit = limit,
                               .turns = turns,
                               .metrics = metrics,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .eased = PTHREAD_COND_INITIALIZER };
}

/* They are kept oldest first. */
static struct arena remove_idle(struct ledger *ledger, unsigned index)
{
    struct arena arena = ledger->idle[index];
    memmove(ledger->idle + index, ledger->idle + index + 1, (--ledger->idle_count - index) * sizeof arena);
    return arena;
}

static void credit(struct ledger *ledger, uint64_t size)
{
    ledger->taken -= size;
    ledger->metrics->device_memory -= size;
    pthread_cond_signal(&ledger->eased);
}

static void free_oldest(struct ledger *ledger)
{
    struct arena arena = remove_idle(ledger, 0);
    clReleaseMemObject(arena.buffer);
    credit(ledger, arena.size);
}

static bool debit(struct ledger *ledger, uint64_t size)
{
    while (ledger->taken + size > ledger->limit && ledger->idle_count > 0)
        free_oldest(ledger);
    if (ledger->taken + size > ledger->limit)
        return false;
    ledger->taken += size;
    ledger->metrics->device_memory += size;
    return true;
}

bool ledger_take(struct ledger *ledger, uint64_t size)
{
    pthread_mutex_lock(&ledger->lock);
    bool granted = !ledger->is_awaited && debit(ledger, size);
    pthread_mutex_unlock(&ledger->lock);
    return granted;
}

void ledger_await(struct ledger *ledger, uint64_t size)
{
    if (ledger_take(ledger, size))
        return;
    turns_want_memory(ledger->turns, true);
    pthread_mutex_lock(&ledger->lock);
    ledger->is_awaited = true;
    while (!debit(ledger, size))
        pthread_cond_wait(&ledger->eased, &ledger->lock);
    ledger->is_awaited = false;
    pthread_mutex_unlock(&ledger->lock);
    turns_want_memory(ledger->turns, false);
}

void ledger_give(struct ledger *ledger, uint64_t size)
{
    pthread_mutex_lock(&ledger->lock);
    credit(ledger, size);
    pthread_mutex_unlock(&ledger->lock);
}

struct arena ledger_reuse_arena(struct ledger *ledger, uint64_t least, uint64_t most)
{
    struct arena arena = { 0 };
    unsigned best = MOST_IDLE_ARENAS;
    pthread_mutex_lock(&ledger->lock);
    for (unsigned i = 0; i < ledger->idle_count && !ledger->is_awaited; i++) {
        if (ledger->idle[i].size >= least && ledger->idle[i].size <= most) {
            best = i;
            most = ledger->idle[i].size;
        }
    }
    if (best < MOST_IDLE_ARENAS)
        arena = remove_idle(ledger, best);
    else if (ledger->idle_count > 0) /* the new one takes its place */
        free_oldest(ledger);
    pthread_mutex_unlock(&ledger->lock);
    return arena;
}

void ledger_keep_arena(struct ledger *ledger, struct arena arena)
{
    pthread_mutex_lock(&ledger->lock);
    if (ledger->idle_count == MOST_IDLE_ARENAS)
        free_oldest(ledger);
    arena.idle_since = clock_now();
    ledger->idle[ledger->idle_count++] = arena;
    pthread_cond_signal(&ledger->eased);
    pthread_mutex_unlock(&ledger->lock);
}

void ledger_trim(struct ledger *ledger, int64_t time)
{
    pthread_mutex_lock(&ledger->lock);
    while (ledger->idle_count > 0 && ledger->idle->idle_since < time)
        free_oldest(ledger);
    pthread_mutex_unlock(&ledger->lock);
}
