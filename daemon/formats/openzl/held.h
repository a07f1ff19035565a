/* Where an item's input lies. A stream's feed may cut short a unit, which is what has to be there all at once: a
 * frame's header, a chunk, or all the chunks of a frame whose outputs interleave. The stream then holds a copy. */
#ifndef THAW_OPENZL_HELD_H
#define THAW_OPENZL_HELD_H

#include "daemon/base/item.h"

/* Zero it to start. Positions count from the start of the first feed. */
struct held {
    uint8_t *bytes;
    uint64_t start, size, capacity;
    bool growing;     /* its unit's end is not known yet, and it may hold more than the unit */
    uint8_t *retired; /* an earlier unit of this feed, which a batch may still be uploading */
    uint64_t feed_start, feed_consumed;
};

struct source {
    const uint8_t *bytes;
    uint64_t size;
    struct memory *memory;
};

void held_begin_feed(struct held *held);
void held_free(struct held *held);

struct source held_source(const struct held *held, const struct item *item, uint64_t position);

/* The unit at this position is cut short. Takes more of the feed, and is starved if there is no more. */
enum thaw_status held_gather(struct held *held, const struct item *item, uint64_t position, bool *starved);

/* The unit that was being gathered, if any, is whole, and of this size. */
void held_complete(struct held *held, uint64_t size);

/* Tells the item how much of its input is decoded, up to this position, or held. */
void held_report(struct held *held, struct item *item, uint64_t position);

static inline bool held_is_empty(const struct held *held, uint64_t position)
{
    return position >= held->start + held->size;
}

#endif
