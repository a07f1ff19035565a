/* An OpenZL slice after planning: its dictionaries, and what came of it. */
#include "cl/common/binding.h"
#include "daemon/formats/openzl/checksums.h"

/* An item keeps its answers while it waits for its turn, so they are held to less than scratch is. */
#define ANSWERS_PER_BYTE_OF_ROOM 2
#define LEAST_ANSWERS_ALLOWED (4 * MIB)

enum thaw_status openzl_resume(struct planner *base, struct slice *slice, struct residency *residency)
{
    struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    enum thaw_status status = THAW_OK;
    for (uint32_t i = 0; i < slice->part_count && slice->item->dictionary; i++)
        if (embedded_resume(&planner->embedded, planner->parts.at[slice->first_part + i].chunk, residency) != THAW_OK)
            status = THAW_E_DEVICE_MEMORY;
    return status;
}

static enum thaw_status status_of_chunk(const struct openzl_planner *planner, const struct openzl_part *part,
                                        uint32_t generation, uint64_t *detail)
{
    enum thaw_status status = plan_status_of(planner->planner.plan, part->owner);
    if (status != THAW_OK)
        return status;
    struct openzl_verdict verdict = planner->verdicts.at[part->chunk];
    status = (enum thaw_status)verdict_status(verdict.verdict, generation);
    *detail = status == THAW_OK || status == THAW_E_DEVICE ? 0 : verdict.codec;
    if (status == THAW_OK && part->host_verifies &&
        openzl_checksum(planner->answers.at + part->content_at, part->content_size) != part->checksum)
        return THAW_E_CHECKSUM;
    return status;
}

static enum thaw_status keep_answers(const struct openzl_planner *planner, const struct openzl_part *part,
                                     const struct item *item, struct openzl_carry *carry)
{
    uint64_t allowed = LEAST_ANSWERS_ALLOWED +
                       ANSWERS_PER_BYTE_OF_ROOM * min_u64(item->feed ? item->max_window : item->room, MAX_WINDOW);
    for (uint32_t i = part->first_question; i < part->end_question; i++) {
        if (carry->answers.bytes + planner->questions.at[i].size > allowed)
            return THAW_E_SCRATCH;
        if (!answers_add(&carry->answers, &planner->questions.at[i], planner->answers.at))
            return THAW_E_NO_MEMORY;
    }
    return THAW_OK;
}

/* The first part that asks is the one whose turn it is. The others were only looked ahead to, and can ask again. */
static enum thaw_status settle_questions(const struct openzl_planner *planner, const struct openzl_part *part,
                                         const struct slice *slice, uint32_t generation)
{
    struct openzl_carry *carry = CONTAINER_OF(slice->carry, struct openzl_carry, carry);
    const struct openzl_part *end = planner->parts.at + slice->first_part + slice->part_count;
    answers_forget(&carry->answers, carry->cursor.position);
    enum thaw_status status = keep_answers(planner, part, slice->item, carry);
    while (status == THAW_OK && ++part < end)
        if (status_of_chunk(planner, part, generation, &(uint64_t){ 0 }) != THAW_OK ||
            keep_answers(planner, part, slice->item, carry) != THAW_OK)
            break;
    answers_sort(&carry->answers);
    return status;
}

void openzl_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    (void)checks;
    const struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    enum thaw_status status = THAW_OK;
    uint64_t detail = 0;
    if (slice->part_count == 0 || atomic_load(&slice->carry->failed))
        return;
    for (uint32_t i = 0; i < slice->part_count && status == THAW_OK; i++) {
        const struct openzl_part *part = &planner->parts.at[slice->first_part + i];
        detail = part->detail;
        if (part->chunk != NO_CHUNK)
            status = status_of_chunk(planner, part, generation, &detail);
        if (status == THAW_OK && part->end_question > part->first_question) {
            status = settle_questions(planner, part, slice, generation);
            break;
        }
        if (status == THAW_OK) {
            slice->piece_count = part->end_piece - slice->first_piece;
            slice->produced += part->produced;
            slice->frames += part->ends_frame;
        }
    }
    /* A frame that lost its dictionary's memory fails on the device for that reason alone. */
    if (status != THAW_OK && slice->status != THAW_E_DEVICE_MEMORY)
        slice->status = status;
    if (slice->status != THAW_OK)
        slice->item->detail = detail;
}
