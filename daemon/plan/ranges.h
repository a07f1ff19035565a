/* Pairs ranges of host memory with ranges of one buffer. Neighbours merge, so that they move in one transfer. */
#ifndef THAW_RANGES_H
#define THAW_RANGES_H

#include "daemon/base/memory.h"
#include "daemon/base/vector.h"

#define LARGEST_UPLOADED_GAP 1024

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

static inline struct range *ranges_last_in(struct ranges *ranges, const struct memory *memory)
{
    struct range *last = ranges->list.count ? &VECTOR_LAST(ranges->list) : NULL;
    return last && memory && last->memory == memory ? last : NULL;
}

/* For uploads: appends the bytes to the buffer and returns their offset in it. A small gap since the last range of
 * the same memory is uploaded too. Room for one more range must have been reserved. */
static inline uint32_t ranges_append(struct ranges *ranges, struct memory *memory, const uint8_t *host, uint32_t size)
{
    struct range *last = ranges_last_in(ranges, memory);
    uintptr_t gap = last ? (uintptr_t)host - (uintptr_t)(last->host + last->size) : UINTPTR_MAX;
    if (gap <= LARGEST_UPLOADED_GAP) {
        last->size += (uint32_t)gap + size;
        ranges->end += (uint32_t)gap;
    } else {
        VECTOR_NEXT(ranges->list) = (struct range){ memory, (uint8_t *)host, ranges->end, size };
    }
    ranges->end += size;
    return ranges->end - size;
}

/* For downloads, which may not touch gaps. Offsets ascend. False without memory. */
static inline bool ranges_add(struct ranges *ranges, struct range range)
{
    if (range.size == 0)
        return true;
    struct range *last = ranges_last_in(ranges, range.memory);
    if (last && last->host + last->size == range.host && ranges->end == range.offset)
        last->size += range.size;
    else if (VECTOR_RESERVE(ranges->list, 1))
        VECTOR_NEXT(ranges->list) = range;
    else
        return false;
    ranges->end = range.offset + range.size;
    return true;
}

#endif
