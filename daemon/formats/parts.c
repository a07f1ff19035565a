#include "daemon/formats/parts.h"

#include "lib/base/bytes.h"

#define PREFETCH_AHEAD (4 * KIB)
#define CACHE_LINE 64
#define INTO_SECOND_LEVEL 2

static enum thaw_status judge(const struct slice *slice, const struct frame_part *part, struct part_outcome outcome,
                              uint64_t end)
{
    if (outcome.status == THAW_E_NO_ROOM && slice->item->feed) /* it had all the room that its headers asked for */
        return THAW_E_CONTENT_SIZE;
    if (outcome.status != THAW_OK)
        return outcome.status;
    if (part->has_content_size && (part->ends ? end != part->content_size : end > part->content_size))
        return THAW_E_CONTENT_SIZE;
    uint64_t room = slice->item->room - (slice->carry ? slice->carry->delivered : 0) - slice->produced;
    return outcome.size > room ? THAW_E_NO_ROOM : THAW_OK;
}

bool settle_part(struct slice *slice, const struct frame_part *part, struct part_outcome outcome, uint64_t *position,
                 struct host_checks *checks)
{
    uint64_t end = (part->begins ? 0 : *position) + outcome.size;
    enum thaw_status status = judge(slice, part, outcome, end);
    if (status == THAW_OK && part->host_verifies && !VECTOR_RESERVE(checks->list, 1))
        status = THAW_E_NO_MEMORY;
    if (status != THAW_OK) {
        slice->status = status;
        return false;
    }
    if (part->host_verifies)
        VECTOR_NEXT(checks->list) =
            (struct host_check){ (uint32_t)slice->produced, outcome.size, part->begins, part->ends,
                                 outcome.checksum,          slice->frames };
    *position = end;
    slice->produced += outcome.size;
    slice->frames += part->ends;
    return true;
}

/* The hardware's prefetcher stops at each page, which halves a hash's speed on what a device has just written. */
size_t prefetch_for_hashing(const uint8_t *bytes, uint64_t size, uint64_t at)
{
    uint64_t end = min_u64(at + PREFETCH_AHEAD + HASH_STEP, size);
    for (uint64_t ahead = at + PREFETCH_AHEAD; ahead < end; ahead += CACHE_LINE)
        __builtin_prefetch(bytes + ahead, 0, INTO_SECOND_LEVEL);
    return min_u64(HASH_STEP, size - at);
}
