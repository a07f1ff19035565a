/* Pairs ranges of host memory with ranges of one buffer. Neighbours merge, so that they move in one transfer. */
#ifndef THAW_RANGES_H
#define THAW_RANGES_H

#include "daemon/base/memory.h"
#include "daemon/base/vector.h"

struct range {
    struct memory *memory; /* that holds the host's bytes; NULL if they are the daemon's own */
    uint8_t *host;
    uint32_t offset, size; /* in the buffer */
};

struct ranges {
    VECTOR(struct range) list;
    uint32_t end; /* of the last, in the buffer */
};

static inline void ranges_clear(struct ranges *ranges)
{
    ranges->list.count = ranges->end = 0;
}

/* For uploads: appends the bytes to the buffer and returns their offset in it. A small gap since the last range of
 * the same memory is uploaded too. Room for one more range must have been reserved. */
uint32_t ranges_append(struct ranges *ranges, struct memory *memory, const uint8_t *host, uint32_t size);

/* For downloads, which may not touch gaps. Offsets ascend. False without memory. */
bool ranges_add(struct ranges *ranges, struct range range);

#endif
