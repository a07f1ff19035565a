/* Keeps a device's arenas and resident memory within its budget, and holds the arenas that no batch is using.
 * Thread-safe. */
#ifndef THAW_LEDGER_H
#define THAW_LEDGER_H

#include "daemon/base/metrics.h"
#include "daemon/device/turns.h"

#include <CL/cl.h>

enum {
    MOST_IDLE_ARENAS = 16
};

struct arena {
    cl_mem buffer;
    uint64_t size;
    int64_t idle_since;
};

struct ledger {
    uint64_t limit;
    struct turns *turns;
    struct metrics *metrics;

    pthread_mutex_t lock;
    pthread_cond_t eased;
    _Atomic uint64_t taken;
    bool is_awaited;
    unsigned idle_count;
    struct arena idle[MOST_IDLE_ARENAS];
};

void ledger_init(struct ledger *ledger, uint64_t limit, struct turns *turns, struct metrics *metrics);

/* Frees idle arenas if it must. False if that is not enough. */
bool ledger_take(struct ledger *ledger, uint64_t size);

/* Only with the floor, and for a size that fits beside resident memory and the caller's own arena. */
void ledger_await(struct ledger *ledger, uint64_t size);

void ledger_give(struct ledger *ledger, uint64_t size);

/* The smallest idle arena with a size in this range, which stays counted. If there is none, its buffer is NULL. */
struct arena ledger_reuse_arena(struct ledger *ledger, uint64_t least, uint64_t most);
void ledger_keep_arena(struct ledger *ledger, struct arena arena);

/* Frees the arenas that have been idle since before this time. */
void ledger_trim(struct ledger *ledger, int64_t time);

#endif
