/* Takes the slices of items that have a carry, once their bytes are in the client's memory: computes what checksums
 * are left, in order and on threads of its own, and finishes each item with its last slice. */
#ifndef THAW_LANDING_H
#define THAW_LANDING_H

#include "daemon/formats/planner.h"
#include "daemon/queue/queue.h"

struct landing {
    struct slice slice;
    const uint8_t *bytes; /* where the slice's output starts */
    struct host_checks checks;

    /* The crew's own. */
    uint32_t user;
    struct landing *next;
};

struct landing_crew;

/* NULL on failure. */
struct landing_crew *landing_crew_start(struct queue *queue, unsigned threads);
void landing_crew_stop(struct landing_crew *crew);

/* Takes over the landing's checks. The slices of one item may come in any order.
 * True if the slice pauses and has landed already: the caller then puts its item back in the queue. */
bool landing_crew_add(struct landing_crew *crew, struct landing landing);

/* Computes the landing's checks, after those of the slices before it. A fault becomes its slice's status. */
void landing_verify(struct landing *landing);

/* Gives a slice's outcome to its item, with no checks. For an item without a carry, that is all there is to do. */
void land_slice(const struct slice *slice);

/* Both of those, and frees the checks: all that is needed where one slice of the item is in flight at a time. */
void land_now(struct landing *landing);

#endif
