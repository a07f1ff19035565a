/* Completes the slices of items that have a carry, once their bytes are in the client's memory. It computes the
 * checksums that the device has left to the host, in order and on threads of its own, and finishes each item with its
 * last slice. */
#ifndef THAW_CHECKSUMS_H
#define THAW_CHECKSUMS_H

#include "daemon/formats/slice.h"
#include "daemon/queue/queue.h"

struct delivered_slice {
    struct slice slice;
    const uint8_t *bytes; /* where the slice's output starts */
    struct host_checks checks;

    /* The pool's own. */
    uint32_t user;
    struct delivered_slice *next;
};

struct checksum_pool;

/* With a thread for each core. NULL on failure. */
struct checksum_pool *checksum_pool_start(struct queue *queue);
void checksum_pool_stop(struct checksum_pool *pool);

/* Takes over the slice's checks. The slices of one item may come in any order.
 * True if the slice pauses and is complete already: the caller then puts its item back in the queue. */
bool checksum_pool_add(struct checksum_pool *pool, struct delivered_slice delivered);

/* Computes the slice's checksums, after those of the slices before it. A fault becomes the slice's status. */
void slice_verify(struct delivered_slice *delivered);

/* Does that and slice_add_to_item, and frees the checks: enough where only one slice of the item is in flight. */
void slice_complete(struct delivered_slice *delivered);

#endif
