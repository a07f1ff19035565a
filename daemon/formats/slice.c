#include "daemon/formats/slice.h"

#include "daemon/formats/format.h"

#include <stdlib.h>
#include <string.h>

/* XXH32 and XXH64 are serial. Four lanes take a few milliseconds for this much, which a batch can wait for. */
#define LARGEST_HASHED_ON_DEVICE (4 * MIB)

#define HASH_STEP 256
#define PREFETCH_AHEAD (4 * KIB)
#define INTO_SECOND_LEVEL 2

struct planner *planner_new(const struct planner_class *class, enum thaw_format format, struct plan *plan)
{
    struct planner *planner = calloc(1, class->planner_size);
    if (planner)
        *planner = (struct planner){ class, format, plan, .lz = (void *)((char *)planner + class->lz_offset) };
    return planner;
}

void planner_free(struct planner *planner)
{
    if (!planner)
        return;
    planner->class->free(planner);
    free(planner->parts.at);
    free(planner->block_starts.at);
    free(planner->pieces.at);
    free(planner->spare);
    free(planner);
}

void planner_clear(struct planner *planner)
{
    planner->parts.count = planner->block_starts.count = planner->pieces.count = 0;
    planner->class->clear(planner);
}

static void release_carry(struct decoder_state *state)
{
    struct carry *carry = CONTAINER_OF(state, struct carry, state);
    if (carry->class->release)
        carry->class->release(carry);
    if (carry->history.pages)
        carry->history.pages->release(carry->history.pages);
    cursor_free(&carry->cursor);
    free(carry);
}

static struct carry *blank_carry(struct planner *planner)
{
    if (!planner->spare && !(planner->spare = malloc(planner->class->carry_size)))
        return NULL;
    return memset(planner->spare, 0, planner->class->carry_zeroed_size);
}

static void give_carry_to_item(struct planner *planner, struct slice *slice)
{
    slice->carry = planner->spare;
    planner->spare = NULL;
    slice->carry->class = planner->class;
    slice->carry->state.release = release_carry;
    slice->carry->state.format = slice->format;
    slice->item->state = &slice->carry->state;
}

static int64_t offset_of_frame(const struct walk *walk)
{
    return cursor_offset(walk->cursor) - (int64_t)(walk->cursor->position - walk->carry->frame_start);
}

enum thaw_status walk_begin_frame(struct walk *walk, struct frame_facts facts)
{
    struct carry *carry = walk->carry;
    cursor_begin_frame(walk->cursor);
    carry->frame = facts;
    carry->in_frame = true;
    if (walk->item->feed || facts.content_size == UNKNOWN_SIZE)
        return THAW_OK;
    if (facts.content_size > walk->item->room - carry->stated)
        return THAW_E_NO_ROOM;
    carry->stated += facts.content_size;
    return THAW_OK;
}

bool walk_open_part(struct walk *walk)
{
    struct planner *planner = walk->planner;
    struct carry *carry = walk->carry;
    if (!VECTOR_RESERVE(planner->parts, 1))
        return false;
    walk->part = &VECTOR_NEXT(planner->parts);
    *walk->part = (struct part){ .frame_start = offset_of_frame(walk),
                                 .content_size = carry->frame.content_size,
                                 .first_block = planner->block_starts.count,
                                 .first_frame = planner->lz->frames.count,
                                 .begins = !carry->frame_has_parts };
    carry->frame_has_parts = true;
    lz_open_part(planner->lz, carry->frame.content_size);
    return true;
}

static bool close_part(struct walk *walk, bool goes_on)
{
    struct planner *planner = walk->planner;
    struct part *part = walk->part;
    bool is_whole = part->begins && part->ends;
    part->block_count = planner->block_starts.count - part->first_block;
    if (walk->carry->frame.has_checksum && !(walk->item->flags & THAW_NO_CHECK)) {
        part->device_verifies =
            is_whole && part->block_count > 0 && planner->lz->part_bound <= LARGEST_HASHED_ON_DEVICE;
        part->host_verifies = !part->device_verifies;
    }
    walk->needs_carry |= part->host_verifies || !is_whole;
    walk->budget->used.blocks += part->block_count == 0; /* or a flood of empty frames would never fill a batch */
    walk->part = NULL;
    bool closed = !planner->class->close_part || planner->class->close_part(walk, part, goes_on);
    part->frame_count = planner->lz->frames.count - part->first_frame;
    return closed;
}

__attribute__((flatten)) bool walk_end_frame(struct walk *walk, uint32_t checksum)
{
    if (!walk->part && !walk_open_part(walk))
        return false;
    walk->part->ends = true;
    walk->part->checksum = checksum;
    walk->carry->in_frame = walk->carry->frame_has_parts = false;
    return close_part(walk, false);
}

static void note_boundary(struct carry *carry)
{
    if (!carry->in_frame && carry->cursor.left_to_skip == 0)
        carry->frame_start = carry->cursor.position;
}

/* A step that needs input goes on if the feed has it. */
static struct step provide_input(struct walk *walk, struct step step)
{
    if (step.answer != STEP_NEEDS_INPUT)
        return step;
    enum thaw_status status = cursor_need(walk->cursor, step.size);
    return status == THAW_E_TRUNCATED && walk->item->more_input ? step : step_with(status);
}

/* Returns the answer that ends the slice. The batch has room for the first step. */
static struct step take_steps(struct walk *walk)
{
    struct carry *carry = walk->carry;
    struct cursor *cursor = walk->cursor;
    note_boundary(carry);
    while (carry->in_frame || !cursor_is_at_end(cursor)) {
        struct step step = walk->planner->class->step(walk);
        note_boundary(carry);
        step = provide_input(walk, step);
        if (step.answer != STEP_GOES_ON)
            return step;
        if (cursor_left(cursor) > 0 && budget_is_spent(walk->budget, carry->in_frame))
            return step_of(STEP_BATCH_FULL, 0);
    }
    return step_of(STEP_DONE, 0);
}

/* Says what becomes of the item after this slice. */
static void take_answer(struct slice *slice, const struct carry *carry, struct step step)
{
    struct item *item = slice->item;
    if (step.answer == STEP_NEEDS_ROOM && !item->feed)
        step = step_with(THAW_E_NO_ROOM);
    if (step.answer == STEP_NEEDS_ROOM)
        item->room_wanted = step.size;
    slice->status = step.fault;
    slice->pauses = step.answer == STEP_NEEDS_RESULTS;
    slice->last = !slice->pauses && step.answer != STEP_BATCH_FULL;
    slice->hands_over = slice->last && step.answer != STEP_FAULT;
    slice->good_input = cursor_offset(&carry->cursor);
    slice->between_frames = !carry->in_frame && cursor_is_dispensable(&carry->cursor);
}

static void close_codecs_slice(struct lz_tables *lz, struct slice *slice)
{
    slice->need_count = lz->needs.count - slice->first_need;
    slice->capacity = lz->slice.capacity;
    lz_close_slice(lz, 1);
}

static void close_slice(struct walk *walk, struct step step)
{
    struct planner *planner = walk->planner;
    struct slice *slice = walk->slice;
    struct lz_tables *lz = planner->lz;
    if (walk->part && !close_part(walk, step.answer != STEP_FAULT))
        step = step_with(THAW_E_NO_MEMORY);
    if (step.answer == STEP_BATCH_FULL)
        budget_close(walk->budget);
    take_answer(slice, walk->carry, step);
    if (walk->item->feed) {
        slice->last_frame_start = offset_of_frame(walk);
        slice->ends_at_boundary = !walk->carry->frame_has_parts;
    }
    slice->part_count = planner->parts.count - slice->first_part;
    if (step.fault == THAW_E_NO_MEMORY) { /* its tables may have gaps, and without room nothing of it is executed */
        lz->slice.capacity = slice->part_count = 0;
        slice->ends_at_boundary = false;
    }
    close_codecs_slice(lz, slice);
}

/* Such an item needs no carry and no cursor, which would cost more than reading its headers. */
static bool plan_short_item(struct planner *planner, struct slice *slice)
{
    struct lz_tables *lz = planner->lz;
    if (!planner->class->add_short_item || slice->item->feed || !VECTOR_RESERVE(planner->parts, 1) ||
        !VECTOR_RESERVE(planner->block_starts, 1))
        return false;
    struct part *part = &VECTOR_DRAFT(planner->parts);
    *part = (struct part){ .content_size = UNKNOWN_SIZE,
                           .first_block = planner->block_starts.count,
                           .block_count = 1,
                           .first_frame = lz->frames.count,
                           .frame_count = 1,
                           .begins = true,
                           .ends = true };
    if (!planner->class->add_short_item(planner, slice, part))
        return false;
    if (slice->status == THAW_OK) {
        VECTOR_NEXT(planner->block_starts) = 0;
        planner->parts.count++;
        slice->part_count = 1;
        slice->item->consumed = slice->item->input_size;
    } else {
        lz->budget->used.blocks++; /* or a flood of bad frames would never fill a batch */
    }
    slice->last = true;
    close_codecs_slice(lz, slice);
    return true;
}

__attribute__((flatten)) static void plan_in_steps(struct planner *planner, struct budget *budget, struct slice *slice)
{
    struct item *item = slice->item;
    struct carry *carry = slice->carry ? slice->carry : blank_carry(planner);
    if (!carry) {
        slice->status = THAW_E_NO_MEMORY;
        slice->last = true;
        return;
    }
    if (!item->started)
        carry->promised = 0;
    cursor_attach(&carry->cursor, item);
    struct walk walk = { planner, budget, slice, item, carry, &carry->cursor, .needs_carry = item->feed };
    close_slice(&walk, take_steps(&walk));
    if (!slice->carry && (walk.needs_carry || !slice->last))
        give_carry_to_item(planner, slice);
    if (!slice->carry)
        return;
    carry->promised += slice->capacity;
    carry->state.held =
        planner->class->carry_size + carry->history.held + carry->cursor.kept_capacity + carry->own_bytes;
}

static void open_slice(struct planner *planner, struct budget *budget, struct slice *slice)
{
    struct lz_tables *lz = planner->lz;
    slice->first_part = planner->parts.count;
    slice->first_need = lz->needs.count;
    slice->first_piece = planner->pieces.count;
    slice->out = lz_output_size(lz);
    lz_open_slice(lz, budget, slice->item->room);
}

__attribute__((flatten)) bool slice_plan_short(struct planner *planner, struct budget *budget, struct slice *slice)
{
    open_slice(planner, budget, slice);
    return plan_short_item(planner, slice);
}

void slice_plan(struct planner *planner, struct budget *budget, struct slice *slice)
{
    if (slice->carry || slice->item->consumed > 0 || !slice_plan_short(planner, budget, slice)) {
        open_slice(planner, budget, slice);
        plan_in_steps(planner, budget, slice);
    }
}

struct lz_buffers planner_add_input_and_output(struct planner *planner)
{
    struct plan *plan = planner->plan;
    buffer_index input = uploads_add_buffer(&planner->lz->input, plan);
    planner->output = plan_deliver(
        plan, plan_add_scratch(plan, "output", bound_of(THAW_OUTPUT_SERIAL, 1, lz_output_size(planner->lz))));
    return (struct lz_buffers){ .input = input, .output = planner->output };
}

enum thaw_status slice_resume(struct planner *planner, struct slice *slice, struct residency *residency)
{
    if (slice->need_count == 0)
        return THAW_OK;
    struct carry *carry = slice->carry;
    bool is_abandoned = slice->part_count == 0 || (carry && atomic_load(&carry->failed));
    if (!lz_resume(planner->lz, slice->first_need, slice->first_need + slice->need_count,
                   carry ? &carry->history : NULL, is_abandoned ? NULL : residency)) {
        slice->part_count = 0;
        slice->ends_at_boundary = false;
        return is_abandoned ? THAW_OK : THAW_E_DEVICE_MEMORY;
    }
    const struct part *first = &planner->parts.at[slice->first_part];
    if (planner->class->resume && !first->begins)
        planner->class->resume(planner, slice, first);
    return THAW_OK;
}

void slice_take_results(struct planner *planner, struct slice *slice, uint32_t generation)
{
    struct carry *carry = slice->carry;
    if (!slice->pauses || slice->has_taken_results || !planner->class->take_results || slice->part_count == 0)
        return;
    struct walk walk = { planner, .slice = slice, .item = slice->item, .carry = carry, .cursor = &carry->cursor };
    const struct part *last = &planner->parts.at[slice->first_part + slice->part_count - 1];
    struct step step = provide_input(&walk, planner->class->take_results(&walk, last, generation));
    take_answer(slice, carry, step.answer == STEP_GOES_ON ? step_of(STEP_NEEDS_RESULTS, 0) : step);
    slice->has_taken_results = true;
}

/* Holds a part's outcome against the size that its frame states, and against the item's room. */
static struct outcome judge(const struct planner *planner, const struct slice *slice, const struct part *part,
                            struct outcome outcome, uint64_t size_before)
{
    uint64_t room = slice->item->room - (slice->carry ? slice->carry->delivered : 0) - slice->produced;
    uint64_t frame_size = size_before + outcome.size;
    bool is_wrong_size = part->ends ? frame_size != part->content_size : frame_size > part->content_size;
    enum thaw_status status = THAW_OK;
    bool outgrew_its_headers = outcome.status == THAW_E_NO_ROOM && slice->item->feed; /* it had all that they asked */
    if (outgrew_its_headers || (outcome.status == THAW_OK && part->content_size != UNKNOWN_SIZE && is_wrong_size))
        status = THAW_E_CONTENT_SIZE;
    else if (outcome.size > room)
        status = THAW_E_NO_ROOM;
    else if (!planner->class->delivers_pieces && slice->produced + outcome.size > slice->capacity)
        status = THAW_E_DEVICE;
    return status == THAW_OK ? outcome : (struct outcome){ status, .faulty_block = NO_BLOCK };
}

static bool settle_part(struct planner *planner, struct slice *slice, const struct part *part, uint32_t generation,
                        struct host_checks *checks)
{
    struct carry *carry = slice->carry;
    uint64_t size_before = part->begins || !carry ? 0 : carry->frame_size;
    if (part->begins)
        slice->boundary = (struct boundary){ part->frame_start, slice->produced, true };
    struct outcome outcome = planner->class->settle(planner, slice, part, generation);
    outcome = judge(planner, slice, part, outcome, size_before);
    if (outcome.status == THAW_OK && part->host_verifies) {
        if (VECTOR_RESERVE(checks->list, 1))
            VECTOR_NEXT(checks->list) = (struct host_check){ (uint32_t)slice->produced,
                                                             (uint32_t)outcome.size,
                                                             part->begins,
                                                             part->ends,
                                                             part->checksum,
                                                             slice->frames,
                                                             part->frame_start };
        else
            outcome = (struct outcome){ THAW_E_NO_MEMORY, .faulty_block = NO_BLOCK };
    }
    slice->produced += outcome.size;
    if (outcome.status != THAW_OK) {
        bool is_in_part = outcome.faulty_block - part->first_block < part->block_count;
        slice->status = outcome.status;
        slice->good_input = (is_in_part ? planner->block_starts.at[outcome.faulty_block] : part->frame_start) +
                            (int64_t)outcome.good_input;
        return false;
    }
    slice->frames += part->ends;
    if (carry) {
        carry->frame_size = size_before + outcome.size;
        if (part->frame_count > 0 && planner->lz->frames.at[part->first_frame + part->frame_count - 1].kept)
            carry->history.size += outcome.last_frame_size;
    }
    return true;
}

void slice_settle(struct planner *planner, struct slice *slice, uint32_t generation, struct host_checks *checks)
{
    if (slice->carry && atomic_load(&slice->carry->failed)) { /* the earlier fault completes first, and stands */
        slice->status = THAW_E_CANCELLED;
        return;
    }
    if (slice->carry)
        slice_take_results(planner, slice, generation);
    uint32_t settled = 0;
    while (settled < slice->part_count &&
           settle_part(planner, slice, &planner->parts.at[slice->first_part + settled], generation, checks))
        settled++;
    if (settled == slice->part_count && slice->ends_at_boundary)
        slice->boundary = (struct boundary){ slice->last_frame_start, slice->produced, true };
    if (slice->status != THAW_OK && !slice->item->feed)
        slice_discard(slice, slice->status, checks);
}

bool slice_add_deliveries(const struct planner *planner, const struct slice *slice, uint8_t *output,
                          struct ranges *deliveries)
{
    const struct item *item = slice->item;
    if (item->stage && (slice->stage || slice->produced == 0))
        return true;
    if (!planner->class->delivers_pieces)
        return slice->produced == 0 ||
               ranges_add(deliveries,
                          (struct range){ item->output_memory, output,
                                          plan_buffer(planner->plan, planner->output)->offset.bytes + slice->out,
                                          (uint32_t)slice->produced });
    bool added = true;
    for (uint32_t i = 0; i < slice->piece_count && added; i++) {
        const struct piece *piece = &planner->pieces.at[slice->first_piece + i];
        const struct buffer *buffer = plan_buffer(planner->plan, piece->buffer);
        added = ranges_add(deliveries, (struct range){ item->output_memory, item->output + piece->at,
                                                       buffer->offset.bytes, (uint32_t)shape_bytes(buffer->shape) });
    }
    return added;
}

void slice_discard(struct slice *slice, enum thaw_status status, struct host_checks *checks)
{
    slice->status = status;
    slice->produced = slice->frames = slice->piece_count = 0;
    slice->boundary.is_known = false;
    if (checks)
        checks->list.count = 0;
}

void slice_fail_check(struct slice *slice, const struct host_check *check, enum thaw_status status)
{
    slice->status = status;
    slice->produced = check->offset;
    slice->frames = check->frames_before;
    slice->good_input = check->frame_start;
    slice->boundary = (struct boundary){ check->frame_start, check->offset, check->begins };
}

void slice_add_to_item(const struct slice *slice)
{
    struct item *item = slice->item;
    struct feed *feed = item->feed;
    if (item->status == THAW_OK) {
        if (feed && slice->boundary.is_known)
            feed->last_boundary = (struct boundary){ slice->boundary.input, item->size + slice->boundary.output, true };
        if (feed)
            feed->good_input = slice->good_input;
        if (slice->detail)
            item->detail = slice->detail;
        item->status = slice->status;
        item->guessed_wrong = slice->guessed_wrong;
        item->size += slice->produced;
        item->frames += slice->frames;
    }
    if (slice->last && item->status == THAW_E_NO_ROOM)
        format_report_room_needed(item);
}

/* The hardware's prefetcher stops at each page, which halves a hash's speed on what a device has just written. */
size_t prefetch_for_hashing(const uint8_t *bytes, uint64_t size, uint64_t at)
{
    uint64_t end = min_u64(at + PREFETCH_AHEAD + HASH_STEP, size);
    for (uint64_t ahead = at + PREFETCH_AHEAD; ahead < end; ahead += CACHE_LINE)
        __builtin_prefetch(bytes + ahead, 0, INTO_SECOND_LEVEL);
    return min_u64(HASH_STEP, size - at);
}
