/* A zstd slice after planning: what it takes over from the slice before, and what came of it. */
#include "daemon/formats/zstd/planner.h"

#include "cl/common/binding.h"
#include "daemon/formats/zstd/dictionary.h"
#include "lib/common/bytes.h"

#include <string.h>

/* The hardware's prefetcher stops at each page, which halves XXH64's speed on memory that a device has just written. */
#define HASH_STEP 256
#define PREFETCH_AHEAD (4 * KIB)
#define CACHE_LINE 64
#define INTO_SECOND_LEVEL 2

static bool resume_dictionary(struct zstd_planner *planner, struct memory *memory, struct lz_resident content,
                              struct residency *residency)
{
    if (content.size == 0 ||
        (planner->resumed_dictionary == memory && planner->resumed_first_page == content.first_page))
        return true;
    const uint32_t *pages = residency->dictionary(residency, memory, zstd_dictionary_of(memory)->content_at);
    if (!pages)
        return false;
    memcpy(planner->lz.pages.at + content.first_page, pages, lz_pages_for(content.size) * sizeof *pages);
    planner->resumed_dictionary = memory;
    planner->resumed_first_page = content.first_page;
    return true;
}

/* A frame that ends here reads its pages before one that begins here writes them, so the two can share. */
static bool resume_history(struct zstd_planner *planner, uint32_t index, struct zstd_carry *carry,
                           struct residency *residency)
{
    const struct frame_part *part = &planner->parts.at[index];
    struct zstd_frame *frame = &planner->frames.at[index];
    struct lz_frame *lz_frame = &planner->lz.frames.at[index];
    if (part->begins && part->ends)
        return true;
    uint64_t position = part->begins ? 0 : carry->position;
    if (!part->begins)
        memcpy(frame->repeats, carry->repeats, sizeof frame->repeats);
    lz_set_history(lz_frame, position);
    uint32_t count = lz_pages_for(min_u64(lz_frame->window, position + (part->ends ? 0 : frame->bound)));
    if (count == 0)
        return true;
    const uint32_t *pages = residency->history(residency, &carry->carry, count);
    if (pages)
        memcpy(planner->lz.pages.at + lz_frame->history.first_page, pages, count * sizeof *pages);
    return pages;
}

/* Frames that have no room are not executed, and leave the resident memory alone. */
static void disable_frames(struct zstd_planner *planner, struct slice *slice)
{
    for (uint32_t i = 0; i < slice->part_count; i++)
        planner->frames.at[slice->first_part + i].bound = 0;
    slice->part_count = 0;
}

enum thaw_status zstd_resume(struct planner *base, struct slice *slice, struct residency *residency)
{
    struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    struct zstd_carry *carry = slice->carry ? CONTAINER_OF(slice->carry, struct zstd_carry, carry) : NULL;
    if (slice->part_count == 0 || (!carry && !slice->job->dictionary))
        return THAW_OK;
    uint32_t first = slice->first_part, last = first + slice->part_count - 1;
    bool abandoned = slice->status == THAW_E_NO_MEMORY || (carry && atomic_load(&carry->carry.failed));
    if (!abandoned &&
        resume_dictionary(planner, slice->job->dictionary, planner->lz.frames.at[first].dictionary, residency) &&
        (!carry || (resume_history(planner, first, carry, residency) &&
                    (last == first || resume_history(planner, last, carry, residency)))))
        return THAW_OK;
    disable_frames(planner, slice);
    return abandoned ? THAW_OK : THAW_E_DEVICE_MEMORY;
}

static enum thaw_status settle_part(const struct zstd_planner *planner, uint32_t index, const struct slice *slice,
                                    uint32_t generation, uint64_t room)
{
    const struct frame_part *part = &planner->parts.at[index];
    const struct zstd_frame_result *result = &planner->results.at[index];
    struct zstd_carry *carry = slice->carry ? CONTAINER_OF(slice->carry, struct zstd_carry, carry) : NULL;
    enum thaw_status status = (enum thaw_status)verdict_status(result->verdict, generation);
    if (status == THAW_E_NO_ROOM && slice->job->feeds) /* it had all the room that its headers asked for */
        return THAW_E_CONTENT_SIZE;
    if (status != THAW_OK)
        return status;
    if (result->size > planner->frames.at[index].bound)
        return THAW_E_DEVICE;
    uint64_t position = (carry && !part->begins ? carry->position : 0) + result->size;
    if (part->has_content_size && (part->ends ? position != part->content_size : position > part->content_size))
        return THAW_E_CONTENT_SIZE;
    if (result->size > room)
        return THAW_E_NO_ROOM;
    if (carry) {
        carry->position = position;
        memcpy(carry->repeats, result->repeats, sizeof carry->repeats);
    }
    return THAW_OK;
}

void zstd_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    const struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    uint64_t room = slice->job->room - (slice->carry ? slice->carry->delivered : 0);
    if (slice->status == THAW_E_NO_MEMORY)
        return;
    for (uint32_t index = slice->first_part; index < slice->first_part + slice->part_count; index++) {
        const struct frame_part *part = &planner->parts.at[index];
        uint32_t size = planner->results.at[index].size;
        enum thaw_status status = settle_part(planner, index, slice, generation, room - slice->produced);
        if (status == THAW_OK && part->host_verifies && !VECTOR_RESERVE(checks->list, 1))
            status = THAW_E_NO_MEMORY;
        if (status != THAW_OK) {
            slice->status = status;
            return;
        }
        if (part->host_verifies)
            VECTOR_NEXT(checks->list) =
                (struct host_check){ (uint32_t)slice->produced,          size,         part->begins, part->ends,
                                     planner->frames.at[index].checksum, slice->frames };
        slice->produced += size;
        slice->frames += part->ends;
    }
}

bool zstd_check(struct carry *carry, const struct host_check *check, const uint8_t *bytes)
{
    XXH64_state_t *hash = &CONTAINER_OF(carry, struct zstd_carry, carry)->hash;
    if (check->begins)
        XXH64_reset(hash, 0);
    for (uint64_t at = 0; at < check->size; at += HASH_STEP) {
        uint64_t ahead_end = min_u64(at + PREFETCH_AHEAD + HASH_STEP, check->size);
        for (uint64_t ahead = at + PREFETCH_AHEAD; ahead < ahead_end; ahead += CACHE_LINE)
            __builtin_prefetch(bytes + ahead, 0, INTO_SECOND_LEVEL);
        XXH64_update(hash, bytes + at, min_u64(HASH_STEP, check->size - at));
    }
    return !check->ends || (uint32_t)XXH64_digest(hash) == check->expected;
}
