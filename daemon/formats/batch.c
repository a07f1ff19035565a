#include "daemon/formats/batch.h"

#include "cl/lz/records.h"
#include "daemon/engine/layout.h"
#include "daemon/engine/schedule.h"
#include "daemon/engine/shape.h"
#include "lib/common/bytes.h"

#include <stdlib.h>

#define DEFAULT_WALK_LIMIT (2 * MIB)
#define SHORT_WALK (128 * KIB)
#define FIRST_SLICES 1024
#define PREFETCH_DISTANCE UINT64_C(4)
#define WORTH_PREFETCHING 512 /* smaller inputs lie close enough for the hardware to do it */

/* The budget is checked between blocks, so the last one goes past it. */
#define OVERRUN (2 * MIB)

struct batch *batch_new(void)
{
    struct batch *batch = calloc(1, sizeof *batch);
    bool complete = batch && VECTOR_RESERVE(batch->slices, FIRST_SLICES);
    for (size_t i = 0; complete && i < FORMAT_COUNT; i++) {
        batch->planners[i] = formats[i]->planner->create();
        complete = batch->planners[i];
        if (complete)
            batch->planners[i]->plan = &batch->plan;
    }
    if (complete)
        return batch;
    batch_free(batch);
    return NULL;
}

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < FORMAT_COUNT && batch->planners[i]; i++) {
        free(batch->planners[i]->pieces.at);
        formats[i]->planner->destroy(batch->planners[i]);
    }
    plan_free(&batch->plan);
    binding_free(&batch->binding);
    free(batch->slices.at);
    free(batch);
}

void batch_begin(struct batch *batch, const struct service_settings *settings, uint64_t arena_limit)
{
    batch->budget = (struct budget){
        .limit = { .output = settings->batch_size ? min_u64(settings->batch_size, LARGEST_STREAM) : DEFAULT_BATCH_SIZE,
                   .memory = (min_u64(arena_limit, LARGEST_STREAM) - OVERRUN) / 9 * 8,
                   .blocks = (uint64_t)LZ_MOST_SPANS / 9 * 8 },
        .execution = settings->execution,
        .walk_limit = settings->walk_limit ? settings->walk_limit : DEFAULT_WALK_LIMIT,
    };
    batch->slices.count = 0;
    batch->timed = false;
    batch->missing_formats = 0;
    batch->binding.dispatches.count = 0;
    plan_clear(&batch->plan);
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        batch->planners[i]->pieces.count = 0;
        formats[i]->planner->clear(batch->planners[i]);
    }
    batch_allow_up_to(batch, arena_limit);
}

void batch_allow_up_to(struct batch *batch, uint64_t largest_arena)
{
    batch->budget.largest_memory = min_u64(largest_arena, LARGEST_STREAM) - OVERRUN;
}

void batch_keep_loops_short(struct batch *batch)
{
    if (batch->budget.execution == EXECUTION_WALK)
        batch->budget.execution = EXECUTION_AUTO;
    batch->budget.walk_limit = min_u64(batch->budget.walk_limit, SHORT_WALK);
    batch->budget.short_loops = true;
}

void batch_prefetch(const struct job *jobs, uint32_t count)
{
    if (count > 2 * PREFETCH_DISTANCE)
        __builtin_prefetch(jobs[2 * PREFETCH_DISTANCE].input);
    if (count > PREFETCH_DISTANCE && jobs[PREFETCH_DISTANCE].input_size >= WORTH_PREFETCHING) {
        const struct job *job = &jobs[PREFETCH_DISTANCE];
        formats[format_index_of(job)]->planner->prefetch(job->input, job->input_size);
    }
}

struct slice *batch_add(struct batch *batch, struct job *job)
{
    if (budget_is_spent(&batch->budget, false) || !VECTOR_RESERVE(batch->slices, 1))
        return NULL;
    struct slice *slice = &VECTOR_NEXT(batch->slices);
    struct carry *carry = job->state ? CONTAINER_OF(job->state, struct carry, state) : NULL;
    size_t format = format_index_of(job);
    *slice = (struct slice){ .job = job, .carry = carry, .format = (uint8_t)format };
    batch->timed |= job->flags & THAW_TIMED;
    job->engine_used = THAW_ENGINE_OPENCL;
    job->format_used = formats[format]->id;

    if (atomic_load(&job->request->cancelled) || (carry && atomic_load(&carry->failed))) {
        slice->status = THAW_E_CANCELLED; /* an earlier slice's fault lands first, and stands */
        slice->last = true;
    } else if (batch->missing_formats >> format & 1) {
        slice->status = THAW_E_AGAIN;
        slice->last = true;
    } else {
        formats[format]->planner->add(batch->planners[format], &batch->budget, slice);
    }
    job->started = true;
    if (slice->carry) {
        slice->carry->state.format = format;
        slice->ticket = slice->carry->planned++;
    }
    return slice;
}

enum thaw_status batch_seal(struct batch *batch, const struct launch_shape *shapes)
{
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        formats[i]->planner->seal(batch->planners[i], &batch->plan);
    enum thaw_status status = shape_plan(&batch->plan);
    if (status != THAW_OK)
        return status;
    schedule_plan(&batch->plan);
    status = lay_out_plan(&batch->plan);
    return status == THAW_OK ? bind_plan(&batch->plan, shapes, &batch->binding) : status;
}
