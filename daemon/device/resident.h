/* Device memory that outlasts batches: dictionaries and frames' histories.
 *
 * It works as a cache. What has gone unused for longest makes way when room is short, and everything does once it
 * stands idle. A history then waits in host memory; a dictionary is there anyway. Unless it says otherwise, a call
 * needs the floor (turns.h). */
#ifndef THAW_RESIDENT_H
#define THAW_RESIDENT_H

#include "daemon/device/pages.h"
#include "daemon/formats/planner.h"
#include "lib/base/list.h"

#include <stdatomic.h>

struct resident {
    struct residency residency;
    struct pages pages;
    uint32_t page_limit;
    struct link holdings; /* those that have pages, least recently used first */
    atomic_bool any_released;
    pthread_mutex_t sizes_lock; /* over each carry's history and its size, which planning reads */
    int64_t needed_at;          /* when the buffer was last no larger than it had to be */

    /* Of the batch that is resuming. */
    uint64_t round, arena_size;
    int64_t now;
    uint32_t touched_pages;
    bool met_lost_history; /* the last refusal was for bytes that went down with a context */
};

void resident_init(struct resident *resident, struct device *device, uint64_t limit);
void resident_destroy(struct resident *resident);

/* Before a batch with an arena of this size asks for pages. Those that it gets stay until its kernels are done. */
void resident_begin(struct resident *resident, uint64_t arena_size);

/* The buffer, or NULL if there is none. It stays until resident_let_go, which needs no floor. */
cl_mem resident_hold(struct resident *resident);
void resident_let_go(struct resident *resident);

/* Moves everything to the host, and gives the buffer back. False if there is no memory for that. */
bool resident_evacuate(struct resident *resident);

/* Evacuates if little of the buffer has been used since this time. */
void resident_trim(struct resident *resident, int64_t time);

/* The context is going, and takes the histories on the device with it. */
void resident_forget(struct resident *resident);

/* These need no floor. */
uint64_t resident_size(const struct resident *resident);
uint64_t resident_limit(const struct resident *resident);
uint64_t resident_history_size(struct resident *resident, const struct carry *carry);

#endif
