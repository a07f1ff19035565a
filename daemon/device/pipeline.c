#include "daemon/device/pipeline.h"

#include "daemon/device/transfer.h"

#include <stdlib.h>

#define SMALLEST_GATED ((uint64_t)8 << 20)

bool pipeline_init(struct pipeline *pipeline, struct device *device, struct settling_order *order)
{
    *pipeline = (struct pipeline){ .executor = executor_new(device), .batch = batch_new(), .order = order };
    return pipeline->executor && pipeline->batch && VECTOR_RESERVE(pipeline->landings, 1);
}

void pipeline_destroy(struct pipeline *pipeline)
{
    executor_free(pipeline->executor);
    batch_free(pipeline->batch);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        free(pipeline->deliveries[i].list.at);
    free(pipeline->landings.at);
}

struct slice *pipeline_add(struct pipeline *pipeline, struct job *job)
{
    if (pipeline->batch->slices.count == 0)
        pipeline->landings.count = 0;
    struct slice *slice = VECTOR_RESERVE(pipeline->landings, 1) ? batch_add(pipeline->batch, job) : NULL;
    if (slice && slice->carry)
        VECTOR_NEXT(pipeline->landings) = (struct landing){ 0 };
    return slice;
}

static void await_turn(struct settling_order *order, const struct slice *slice)
{
    pthread_mutex_lock(&order->lock);
    while (slice->carry->settled != slice->ticket)
        pthread_cond_wait(&order->advanced, &order->lock);
    pthread_mutex_unlock(&order->lock);
}

static void pass_turn(struct settling_order *order, struct carry *carry)
{
    pthread_mutex_lock(&order->lock);
    carry->settled++;
    pthread_cond_broadcast(&order->advanced);
    pthread_mutex_unlock(&order->lock);
}

void pipeline_resume(struct pipeline *pipeline)
{
    struct batch *batch = pipeline->batch;
    struct residency *residency = &pipeline->executor->device->resident.residency;
    for (struct slice *slice = batch->slices.at; slice < batch->slices.at + batch->slices.count; slice++) {
        if (slice->carry)
            await_turn(pipeline->order, slice);
        enum thaw_status status =
            formats[slice->format]->planner->resume(batch->planners[slice->format], slice, residency);
        if (status != THAW_OK)
            slice->status = status;
    }
}

/* A small batch is over before its turn would come. */
static bool takes_turns(const struct batch *batch)
{
    return batch->budget.used.output >= SMALLEST_GATED;
}

static void upload_and_begin(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    const struct batch *batch = pipeline->batch;
    executor_begin(executor, batch);
    if (takes_turns(batch))
        gate_enter(&executor->device->uploads);
    transfer_upload(executor, batch, false);
    cl_event uploaded = takes_turns(batch) ? executor_mark(executor) : NULL;
    executor_dispatch(executor, batch, 0, batch->binding.first_late, NULL);
    executor_await(executor, uploaded);
    if (takes_turns(batch))
        gate_leave(&executor->device->uploads);
}

/* The entropy stages need nothing of earlier batches, so they are under way while those finish. */
static enum thaw_status decode(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    struct batch *batch = pipeline->batch;
    struct resident *resident = &executor->device->resident;
    enum thaw_status status = batch_seal(batch, executor->device->shapes);
    const struct binding *binding = &batch->binding;
    bool launches = status == THAW_OK && binding->dispatches.count > 0;
    if (launches)
        upload_and_begin(pipeline);
    pipeline_resume(pipeline);
    if (launches) {
        transfer_upload(executor, batch, true);
        executor_dispatch(executor, batch, binding->first_late, binding->dispatches.count, resident_hold(resident));
        transfer_read_reports(executor, batch);
        status = executor_wait(executor);
        resident_let_go(resident);
    }
    return status;
}

static bool add_deliveries(struct pipeline *pipeline, const struct slice *slice, uint8_t *output)
{
    const struct plan *plan = &pipeline->batch->plan;
    const struct planner *planner = pipeline->batch->planners[slice->format];
    struct ranges *deliveries = &pipeline->deliveries[slice->format];
    const struct job *job = slice->job;
    if (slice->produced == 0)
        return true;
    if (slice->piece_count == 0)
        return ranges_add(deliveries, (struct range){ job->output_memory, output,
                                                      plan_stream(plan, planner->output)->offset.bytes + slice->out,
                                                      slice->produced });
    bool added = true;
    for (uint32_t i = 0; i < slice->piece_count && added; i++) {
        const struct piece *piece = &planner->pieces.at[slice->first_piece + i];
        const struct stream *stream = plan_stream(plan, piece->stream);
        added = ranges_add(deliveries, (struct range){ job->output_memory, job->output + piece->at,
                                                       stream->offset.bytes, (uint32_t)shape_bytes(stream->shape) });
    }
    return added;
}

/* Only what a frame's verdict vouches for is delivered, so no stale byte of the arena reaches a client. */
static void settle(struct pipeline *pipeline, struct slice *slice, enum thaw_status batch_status,
                   struct landing *landing)
{
    struct carry *carry = slice->carry;
    struct job *job = slice->job;
    uint8_t *output = job->output + (carry ? carry->delivered : 0);
    if (batch_status != THAW_OK)
        slice->status = batch_status;
    else
        formats[slice->format]->planner->settle(pipeline->batch->planners[slice->format], slice,
                                                pipeline->executor->generation, carry ? &landing->checks : NULL);
    if (slice->status != THAW_OK && !job->feeds)
        slice->produced = 0;
    if (!add_deliveries(pipeline, slice, output)) {
        slice->status = THAW_E_NO_MEMORY;
        slice->produced = 0;
    }
    if (!carry)
        return;
    landing->bytes = output;
    if (slice->produced == 0 && slice->status != THAW_OK)
        landing->checks.list.count = 0;
    carry->delivered = slice->last ? 0 : carry->delivered + slice->produced;
    if (slice->status != THAW_OK)
        atomic_store(&carry->failed, true);
    pass_turn(pipeline->order, carry);
}

static enum thaw_status deliver(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    const struct batch *batch = pipeline->batch;
    uint32_t count = 0;
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        count += pipeline->deliveries[i].list.count;
    if (count == 0)
        return THAW_OK;

    if (takes_turns(batch))
        gate_enter(&executor->device->downloads);
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        struct ranges *deliveries = &pipeline->deliveries[i];
        if (deliveries->list.count > 0)
            transfer_download(executor, (arena_offset){ 0 }, deliveries->list.at, deliveries->list.count);
        ranges_clear(deliveries);
    }
    executor_await(executor, executor_mark(executor));
    if (takes_turns(batch))
        gate_leave(&executor->device->downloads);
    return executor_conclude(executor);
}

void pipeline_conclude(struct pipeline *pipeline, enum thaw_status status)
{
    struct slice *slices = pipeline->batch->slices.at, *end = slices + pipeline->batch->slices.count;
    struct landing *landing = pipeline->landings.at;
    for (struct slice *slice = slices; slice < end; slice++)
        settle(pipeline, slice, status, slice->carry ? landing++ : NULL);

    status = deliver(pipeline);
    landing = pipeline->landings.at;
    for (struct slice *slice = slices; slice < end; slice++) {
        if (status != THAW_OK) {
            slice->status = status;
            slice->produced = slice->frames = 0;
        }
        if (slice->carry) {
            landing->checks.list.count = status == THAW_OK ? landing->checks.list.count : 0;
            landing++->slice = *slice;
        }
    }
}

void pipeline_run(struct pipeline *pipeline)
{
    pipeline_conclude(pipeline, decode(pipeline));
}
