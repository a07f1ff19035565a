#include "daemon/formats/batch.h"

#include "daemon/plan/layout.h"
#include "daemon/plan/plan.h"
#include "daemon/plan/schedule.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A walk takes 4 ms for each MiB of its frame, however few the frames are. It pays only if a batch holds many. */
#define WALKS_PER_BATCH 256
#define LEAST_WALK_LIMIT (512 * KIB)
#define MOST_WALK_LIMIT (2 * MIB)

#define SHORT_WALK (128 * KIB)
#define LARGEST_SECTION (32 * KIB)
#define SECTIONS_PER_BATCH 256 /* at least */
#define FIRST_SLICES 1024
#define PREFETCH_BURST UINT64_C(4)
#define FIRST_HEADERS 24     /* bytes that a frame's and its first block's headers mostly take */
#define WORTH_PREFETCHING 64 /* a smaller input has next to nothing beyond its first cache line */

/* The budget is checked between blocks, so the last block may exceed it by this much. */
#define OVERRUN (2 * MIB)

struct batch *batch_new(void)
{
    struct batch *batch = calloc(1, sizeof *batch);
    bool complete = batch && VECTOR_RESERVE(batch->slices, FIRST_SLICES);
    for (size_t i = 0; complete && i < FORMAT_COUNT; i++)
        complete = !formats[i]->planner ||
                   (batch->planners[i] = planner_new(formats[i]->planner, formats[i]->id, &batch->plan));
    if (complete)
        return batch;
    batch_free(batch);
    return NULL;
}

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        planner_free(batch->planners[i]);
    stage_planner_free(&batch->stages);
    plan_free(&batch->plan);
    binding_free(&batch->binding);
    free(batch->slices.at);
    free(batch);
}

static uint64_t memory_within(uint64_t arena_limit)
{
    return (min_u64(arena_limit, LARGEST_BUFFER) - OVERRUN) / 9 * 8;
}

void batch_begin(struct batch *batch, const struct service_settings *settings, uint64_t arena_limit)
{
    batch->budget = (struct budget){
        .limit = { .output = settings->batch_size ? min_u64(settings->batch_size, LARGEST_BUFFER) : DEFAULT_BATCH_SIZE,
                   .memory = memory_within(arena_limit),
                   .blocks = (uint64_t)LZ_MOST_SPANS / 9 * 8 },
        .execution = settings->execution,
    };
    uint64_t walk_limit =
        min_u64(max_u64(batch->budget.limit.output / WALKS_PER_BATCH, LEAST_WALK_LIMIT), MOST_WALK_LIMIT);
    batch->budget.walk_limit = settings->walk_limit ? settings->walk_limit : walk_limit;
    uint64_t section_size = min_u64(max_u64(batch->budget.limit.output / SECTIONS_PER_BATCH, KIB), LARGEST_SECTION);
    batch->budget.section_size = settings->section_size ? settings->section_size : (uint32_t)(section_size / KIB * KIB);
    batch->slices.count = 0;
    batch->timed = false;
    batch->missing_kinds = 0;
    memset(batch->kinds_output, 0, sizeof batch->kinds_output);
    batch->binding.dispatches.count = 0;
    plan_clear(&batch->plan);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (batch->planners[i])
            planner_clear(batch->planners[i]);
    stage_planner_clear(&batch->stages);
    batch_allow_up_to(batch, arena_limit);
}

void batch_allow_up_to(struct batch *batch, uint64_t largest_arena)
{
    batch->budget.largest_memory = min_u64(largest_arena, LARGEST_BUFFER) - OVERRUN;
}

void batch_offer_lone_arena(struct batch *batch, uint64_t arena_limit)
{
    batch->budget.lone_memory = memory_within(arena_limit);
}

void batch_keep_loops_short(struct batch *batch)
{
    if (batch->budget.execution == EXECUTION_WALK)
        batch->budget.execution = EXECUTION_AUTO;
    batch->budget.walk_limit = min_u64(batch->budget.walk_limit, SHORT_WALK);
    batch->budget.short_loops = true;
}

/* In three stages, since each finds the address for the next. Inputs go in bursts, so that the searches for their
 * pages overlap. The class may be NULL. */
PREFETCHER prefetch(const struct planner_class *class, const struct item *items, uint32_t count)
{
    if (count > 4 * PREFETCH_BURST)
        item_prefetch(&items[4 * PREFETCH_BURST]);
    if (count % PREFETCH_BURST != 0)
        return;
    for (size_t i = 2 * PREFETCH_BURST; i < min_u64(3 * PREFETCH_BURST, count); i++) {
        __builtin_prefetch(items[i].input);
        if (items[i].input_size > FIRST_HEADERS)
            __builtin_prefetch(items[i].input + FIRST_HEADERS);
    }
    for (size_t i = PREFETCH_BURST; class && class->prefetch && i < min_u64(2 * PREFETCH_BURST, count); i++)
        if (items[i].input_size >= WORTH_PREFETCHING)
            class->prefetch(items[i].input, items[i].input_size);
}

/* Neighbours are taken to be in the same format. */
void batch_prefetch(const struct batch *batch, const struct item *items, uint32_t count)
{
    prefetch(batch->slices.count > 0 ? formats[VECTOR_LAST(batch->slices).format]->planner : NULL, items, count);
}

static inline struct slice *next_slice(struct batch *batch, struct item *item, size_t format)
{
    struct slice *slice = &VECTOR_DRAFT(batch->slices);
    zero_record(slice, sizeof *slice);
    slice->item = item;
    slice->format = (uint8_t)format;
    return slice;
}

static void note_start(struct item *item, enum thaw_format format)
{
    item->engine_used = THAW_ENGINE_OPENCL;
    item->format_used = (uint8_t)format;
}

struct slice *batch_add(struct batch *batch, struct item *item)
{
    if (budget_is_spent(&batch->budget, false) || !VECTOR_RESERVE(batch->slices, 1))
        return NULL;
    if (item->stage && batch->slices.count > 0 && !stage_is_likely_to_fit(&batch->budget, item))
        return NULL;
    struct carry *carry = item->state ? CONTAINER_OF(item->state, struct carry, state) : NULL;
    const size_t format = format_index_of(item);
    const uint64_t output_before = batch->budget.used.output;
    struct slice *slice = next_slice(batch, item, format);
    batch->slices.count++;
    slice->carry = carry;
    batch->timed |= item->flags & THAW_TIMED;
    note_start(item, formats[format]->id);

    if (atomic_load(&item->request->cancelled) || (carry && atomic_load(&carry->failed))) {
        slice->status = THAW_E_CANCELLED; /* an earlier slice's fault completes first, and stands */
        slice->last = true;
    } else if (batch->missing_kinds >> work_kind(format, item) & 1) {
        slice->status = THAW_E_AGAIN;
        slice->last = true;
    } else if (item->stage) {
        stage_plan(&batch->stages, batch->planners[format], &batch->budget, slice, batch->slices.count - 1);
    } else {
        slice_plan(batch->planners[format], &batch->budget, slice);
    }
    item->started = true;
    if (slice->carry)
        slice->ticket = slice->carry->planned++;
    batch->kinds_output[work_kind(format, item)] += batch->budget.used.output - output_before;
    return slice;
}

/* An item that leaves its format open is not looked at here, since a short cut knows its own magic number. */
static bool is_like(const struct item *item, const struct item *model)
{
    return item->format == model->format && item->flags == model->flags && item->dictionary == model->dictionary &&
           !item->stage && !item->started && item->consumed == 0;
}

uint32_t batch_add_alike(struct batch *batch, struct item *items, uint32_t count)
{
    const struct item *model = VECTOR_LAST(batch->slices).item;
    const size_t format = VECTOR_LAST(batch->slices).format;
    struct planner *planner = batch->planners[format];
    if (model->stage || VECTOR_LAST(batch->slices).status != THAW_OK || !planner || !planner->class->add_short_item ||
        !VECTOR_RESERVE(batch->slices, count))
        return 0;
    const uint64_t output_before = batch->budget.used.output;
    uint32_t done = 0;
    for (; done < count && is_like(&items[done], model) && !budget_is_spent(&batch->budget, false); done++) {
        struct item *item = &items[done];
        prefetch(planner->class, item, count - done);
        if (!slice_plan_short(planner, &batch->budget, next_slice(batch, item, format)))
            break;
        batch->slices.count++;
        note_start(item, planner->format);
        item->taken_at = model->taken_at;
        item->started = true;
    }
    batch->kinds_output[format] += batch->budget.used.output - output_before;
    return done;
}

bool batch_has_needs(const struct batch *batch)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (batch->planners[i] && batch->planners[i]->lz->needs.count > 0)
            return true;
    return false;
}

enum thaw_status batch_seal(struct batch *batch, const struct launch_shape *shapes)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        if (batch->planners[i])
            formats[i]->planner->seal(batch->planners[i]);
    stage_seal(&batch->stages, &batch->plan);
    enum thaw_status status = shape_plan(&batch->plan);
    if (status != THAW_OK)
        return status;
    schedule_plan(&batch->plan);
    status = lay_out_plan(&batch->plan);
    return status == THAW_OK ? bind_plan(&batch->plan, shapes, &batch->binding) : status;
}
