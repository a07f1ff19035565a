/* A slice of LZ4 or Snappy after planning: what it takes over from the slice before, and what came of it. */
#include "daemon/formats/tokens/planner.h"

#include "lib/base/bytes.h"

static struct token_carry *carry_of(const struct slice *slice)
{
    return slice->carry ? CONTAINER_OF(slice->carry, struct token_carry, carry) : NULL;
}

/* Only a slice's first chain can have begun before it, and only its last can go on after it. */
static bool resume_part(struct token_planner *planner, const struct token_part *part, const struct slice *slice,
                        struct residency *residency)
{
    struct token_carry *carry = carry_of(slice);
    struct lz_frame *first = &planner->lz.frames.at[part->first_chain], *last = first + part->chain_count - 1;
    uint32_t bound = planner->blocks.at[part->end_block - 1].chain_bound;
    if (!lz_resume_dictionary(&planner->lz, first, slice->item->dictionary, 0, residency))
        return false;
    if (part->resumes_chain &&
        !lz_resume_history(&planner->lz, first, carry->chain_size, bound, slice->carry, residency))
        return false;
    return !last->kept || (part->resumes_chain && last == first) ||
           lz_resume_history(&planner->lz, last, 0, bound, slice->carry, residency);
}

enum thaw_status token_resume(struct planner *base, struct slice *slice, struct residency *residency)
{
    struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    if (!slice->carry && !slice->item->dictionary)
        return THAW_OK;
    bool abandoned = slice->status == THAW_E_NO_MEMORY || (slice->carry && atomic_load(&slice->carry->failed));
    for (uint32_t i = 0; i < slice->part_count; i++) {
        const struct token_part *part = &planner->parts.at[slice->first_part + i];
        if (part->chain_count > 0 && (abandoned || !resume_part(planner, part, slice, residency))) {
            planner->slices.at[part->slice].capacity = 0; /* so it is not executed, and leaves resident memory alone */
            slice->part_count = 0;
            return abandoned ? THAW_OK : THAW_E_DEVICE_MEMORY;
        }
    }
    return THAW_OK;
}

static enum thaw_status status_of_checks(const struct token_planner *planner, const struct token_part *part,
                                         bool of_input, uint32_t generation)
{
    uint32_t status = THAW_OK;
    for (uint32_t i = part->first_check; i < part->first_check + part->check_count && status == THAW_OK; i++)
        if (planner->checks.at[i].of_input == of_input)
            status = verdict_status(planner->verdicts.at[i], generation);
    return (enum thaw_status)status;
}

/* A damaged block is best named by its checksum, and damaged output by whatever damaged it. */
static struct part_outcome outcome_of(const struct token_planner *planner, const struct token_part *part,
                                      uint32_t generation)
{
    enum thaw_status status = status_of_checks(planner, part, true, generation);
    uint64_t size = 0;
    for (uint32_t i = part->first_chain; i < part->first_chain + part->chain_count && status == THAW_OK; i++) {
        status = (enum thaw_status)lz_status_after_execution(planner->progress.at[i], generation);
        size += planner->progress.at[i].size;
    }
    if (status == THAW_OK)
        status = size > part->bound ? THAW_E_CONTENT_SIZE : status_of_checks(planner, part, false, generation);
    return (struct part_outcome){ status, (uint32_t)size, part->checksum };
}

static void carry_on(const struct token_planner *planner, const struct token_part *part, struct slice *slice)
{
    struct token_carry *carry = carry_of(slice);
    if (part->chain_count == 0)
        return;
    uint64_t before = part->resumes_chain && part->chain_count == 1 ? carry->chain_size : 0;
    carry->chain_size = before + planner->progress.at[part->first_chain + part->chain_count - 1].size;
    if (!slice->pauses || part->frame.ends)
        return;
    struct token_result answer = carry->answer = planner->results.at[part->end_block - 1];
    bool stands_still = answer.consumed == 0 && answer.size == 0 && (answer.state.literals || answer.state.match);
    carry->has_answer = true;
    if (stands_still || answer.consumed > planner->blocks.at[part->end_block - 1].size)
        slice->status = THAW_E_DEVICE;
}

void token_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    const struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    struct token_carry *carry = carry_of(slice);
    uint64_t frame_size = 0;
    for (uint32_t i = 0; i < slice->part_count && slice->status != THAW_E_NO_MEMORY; i++) {
        const struct token_part *part = &planner->parts.at[slice->first_part + i];
        if (!settle_part(slice, &part->frame, outcome_of(planner, part, generation),
                         carry ? &carry->frame_size : &frame_size, checks))
            return;
        if (carry)
            carry_on(planner, part, slice);
    }
}

bool token_verify(struct carry *carry, const struct host_check *check, const uint8_t *bytes)
{
    XXH32_state_t *hash = &CONTAINER_OF(carry, struct token_carry, carry)->hash;
    if (check->begins)
        XXH32_reset(hash, 0);
    for (uint64_t at = 0; at < check->size; at += HASH_STEP)
        XXH32_update(hash, bytes + at, prefetch_for_hashing(bytes, check->size, at));
    return !check->ends || XXH32_digest(hash) == check->expected;
}
