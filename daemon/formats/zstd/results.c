/* A zstd slice after planning: what it takes over from the slice before, and what came of it. */
#include "daemon/formats/zstd/planner.h"

#include "cl/common/binding.h"
#include "daemon/codecs/zstd_dictionary.h"
#include "lib/base/bytes.h"

#include <string.h>

static bool resume_dictionary(struct zstd_planner *planner, const struct slice *slice, struct residency *residency)
{
    struct memory *memory = slice->item->dictionary;
    return !memory || lz_resume_dictionary(&planner->lz, &planner->lz.frames.at[slice->first_part], memory,
                                           zstd_dictionary_of(memory)->content_at, residency);
}

static bool resume_history(struct zstd_planner *planner, uint32_t index, struct zstd_carry *carry,
                           struct residency *residency)
{
    const struct frame_part *part = &planner->parts.at[index];
    struct zstd_frame *frame = &planner->frames.at[index];
    if (part->begins && part->ends)
        return true;
    if (!part->begins)
        memcpy(frame->repeats, carry->repeats, sizeof frame->repeats);
    return lz_resume_history(&planner->lz, &planner->lz.frames.at[index], part->begins ? 0 : carry->position,
                             frame->bound, &carry->carry, residency);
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
    if (slice->part_count == 0 || (!carry && !slice->item->dictionary))
        return THAW_OK;
    uint32_t first = slice->first_part, last = first + slice->part_count - 1;
    bool abandoned = slice->status == THAW_E_NO_MEMORY || (carry && atomic_load(&carry->carry.failed));
    if (!abandoned && resume_dictionary(planner, slice, residency) &&
        (!carry || (resume_history(planner, first, carry, residency) &&
                    (last == first || resume_history(planner, last, carry, residency)))))
        return THAW_OK;
    disable_frames(planner, slice);
    return abandoned ? THAW_OK : THAW_E_DEVICE_MEMORY;
}

static struct part_outcome outcome_of(const struct zstd_planner *planner, uint32_t index, uint32_t generation)
{
    const struct zstd_frame_result *result = &planner->results.at[index];
    const struct zstd_frame *frame = &planner->frames.at[index];
    enum thaw_status status = (enum thaw_status)verdict_status(result->verdict, generation);
    if (status == THAW_OK && result->size > frame->bound)
        status = THAW_E_DEVICE;
    return (struct part_outcome){ status, result->size, frame->checksum };
}

void zstd_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    const struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    struct zstd_carry *carry = slice->carry ? CONTAINER_OF(slice->carry, struct zstd_carry, carry) : NULL;
    uint64_t position = 0;
    if (slice->status == THAW_E_NO_MEMORY)
        return;
    for (uint32_t index = slice->first_part; index < slice->first_part + slice->part_count; index++) {
        if (!settle_part(slice, &planner->parts.at[index], outcome_of(planner, index, generation),
                         carry ? &carry->position : &position, checks))
            return;
        if (carry)
            memcpy(carry->repeats, planner->results.at[index].repeats, sizeof carry->repeats);
    }
}

bool zstd_check(struct carry *carry, const struct host_check *check, const uint8_t *bytes)
{
    XXH64_state_t *hash = &CONTAINER_OF(carry, struct zstd_carry, carry)->hash;
    if (check->begins)
        XXH64_reset(hash, 0);
    for (uint64_t at = 0; at < check->size; at += HASH_STEP)
        XXH64_update(hash, bytes + at, prefetch_for_hashing(bytes, check->size, at));
    return !check->ends || (uint32_t)XXH64_digest(hash) == check->expected;
}
