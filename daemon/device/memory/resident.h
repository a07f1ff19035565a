/* Device memory that outlasts batches: dictionaries and frames' histories.
 *
 * It works as a cache. When room is short, what was used least recently is evicted, and an idle device evicts
 * everything. An evicted history waits in host memory; a dictionary is there anyway. Calls need the memory lock
 * (budget.h) unless they say otherwise. */
#ifndef THAW_RESIDENT_H
#define THAW_RESIDENT_H

#include "cl/lz/records.h"
#include "daemon/device/driver/context.h"
#include "daemon/device/memory/budget.h"
#include "lib/base/list.h"

#define PAGE_BYTES ((uint64_t)1 << LZ_PAGE_BITS)

/* It is all in one buffer, because one dispatch serves every client and OpenCL 1.2 has no pointers between buffers.
 * Pages neither fragment nor move when a history grows. */
struct pages {
    struct context *context;
    struct memory_budget *budget;
    pthread_rwlock_t in_use; /* held for reading while commands that name the buffer are in flight */
    cl_mem buffer;
    _Atomic uint32_t count;
    VECTOR(uint32_t) free;
};

struct resident {
    struct residency residency;
    struct pages pages;
    uint32_t page_limit;
    struct link entries; /* those that have pages, least recently used first */
    atomic_bool any_released;
    pthread_mutex_t sizes_lock; /* over each carry's history and its size, which planning reads */
    int64_t needed_at;          /* when the buffer was last no larger than it had to be */

    /* Of the batch that is resuming. */
    uint64_t round, arena_size;
    int64_t now;
    uint32_t touched_pages;
    bool met_lost_history; /* the last refusal was for a history that was lost with a context */
};

void resident_init(struct resident *resident, struct context *context, struct memory_budget *budget, uint64_t limit);
void resident_destroy(struct resident *resident);

/* Before a batch with an arena of this size asks for pages. Those that it gets stay until its kernels are done. */
void resident_begin(struct resident *resident, uint64_t arena_size);

/* The buffer, or NULL if there is none. It stays until resident_let_go, which needs no lock. */
cl_mem resident_hold(struct resident *resident);
void resident_let_go(struct resident *resident);

/* Moves everything to the host, and gives the buffer back. False if there is no memory for that. */
bool resident_evacuate(struct resident *resident);

/* Evacuates if little of the buffer has been used since this time. */
void resident_trim(struct resident *resident, int64_t time);

/* Call this before the context goes. The histories on the device are lost. */
void resident_forget(struct resident *resident);

/* These need no lock. */
uint64_t resident_size(const struct resident *resident);
uint64_t resident_limit(const struct resident *resident);
uint64_t resident_history_size(struct resident *resident, const struct carry *carry);

#endif
