#include "daemon/plan/ranges.h"

#define LARGEST_GAP 1024

static struct range *last_of(struct ranges *ranges, const struct memory *memory)
{
    struct range *last = ranges->list.count ? &VECTOR_LAST(ranges->list) : NULL;
    return last && memory && last->memory == memory ? last : NULL;
}

uint32_t ranges_append(struct ranges *ranges, struct memory *memory, const uint8_t *host, uint32_t size)
{
    struct range *last = last_of(ranges, memory);
    uintptr_t gap = last ? (uintptr_t)host - (uintptr_t)(last->host + last->size) : UINTPTR_MAX;
    if (gap <= LARGEST_GAP) {
        last->size += (uint32_t)gap + size;
        ranges->end += (uint32_t)gap;
    } else {
        VECTOR_NEXT(ranges->list) = (struct range){ memory, (uint8_t *)host, ranges->end, size };
    }
    ranges->end += size;
    return ranges->end - size;
}

bool ranges_add(struct ranges *ranges, struct range range)
{
    if (range.size == 0)
        return true;
    struct range *last = last_of(ranges, range.memory);
    if (last && last->host + last->size == range.host && ranges->end == range.offset)
        last->size += range.size;
    else if (VECTOR_RESERVE(ranges->list, 1))
        VECTOR_NEXT(ranges->list) = range;
    else
        return false;
    ranges->end = range.offset + range.size;
    return true;
}
