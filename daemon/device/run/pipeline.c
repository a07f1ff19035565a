#include "daemon/device/run/pipeline.h"

#include "daemon/device/memory/imports.h"
#include "daemon/device/run/transfer.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define SMALLEST_QUEUED (8 * MIB)
#define LONG_DOWNLOAD (48 * MIB) /* takes the link a millisecond */

bool pipeline_init(struct pipeline *pipeline, struct device *device)
{
    *pipeline = (struct pipeline){ .executor = executor_new(device), .batch = batch_new() };
    return pipeline->executor && pipeline->batch && VECTOR_RESERVE(pipeline->delivered, 1);
}

void pipeline_destroy(struct pipeline *pipeline)
{
    executor_free(pipeline->executor);
    batch_free(pipeline->batch);
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        free(pipeline->deliveries[i].list.at);
    free(pipeline->delivered.at);
}

/* The resident memory that the item may need: its dictionary, its history, and what this slice adds to that. */
static uint64_t resident_need_of(const struct pipeline *pipeline, const struct item *item)
{
    struct resident *resident = &pipeline->executor->device->resident;
    uint64_t need = 0;
    if (item->dictionary && item->dictionary != pipeline->last_dictionary)
        need += item->dictionary->size + PAGE_BYTES;
    if (item->state)
        need += resident_history_size(resident, CONTAINER_OF(item->state, struct carry, state));
    if (item->state || item->feed)
        need += min_u64(item->room, pipeline->batch->budget.limit.output) + PAGE_BYTES;
    return need;
}

/* All that one batch needs of resident memory has to be there at once, so an item that might not fit waits for the
 * next batch. */
struct slice *pipeline_add(struct pipeline *pipeline, struct item *item)
{
    if (pipeline->batch->slices.count == 0) {
        pipeline->delivered.count = 0;
        pipeline->resident_need = 0;
        pipeline->last_dictionary = NULL;
    }
    uint64_t need = resident_need_of(pipeline, item), before = pipeline->resident_need;
    if (need > 0 && before > 0 && before + need > resident_limit(&pipeline->executor->device->resident) / 2)
        return NULL;
    pipeline->resident_need += need;
    pipeline->last_dictionary = item->dictionary ? item->dictionary : pipeline->last_dictionary;
    struct slice *slice = VECTOR_RESERVE(pipeline->delivered, 1) ? batch_add(pipeline->batch, item) : NULL;
    if (slice && slice->carry)
        VECTOR_NEXT(pipeline->delivered) = (struct delivered_slice){ 0 };
    return slice;
}

/* An item that is like the one before needs no resident memory of its own, and has no carry. */
uint32_t pipeline_add_share(struct pipeline *pipeline, struct share share, bool *is_unfinished)
{
    const int64_t now = clock_now();
    uint32_t added = 0;
    *is_unfinished = false;
    while (added < share.count && !*is_unfinished) {
        batch_prefetch(pipeline->batch, share.items + added, share.count - added);
        item_note_taken(&share.items[added], now);
        const struct slice *slice = pipeline_add(pipeline, &share.items[added]);
        if (!slice)
            break;
        added++;
        *is_unfinished = !slice->last && !slice->pauses;
        if (!slice->carry && slice->last && added < share.count)
            added += batch_add_alike(pipeline->batch, share.items + added, share.count - added);
    }
    return added;
}

static bool lock_memory(struct pipeline *pipeline, bool holds_arena)
{
    const struct batch *batch = pipeline->batch;
    const uint32_t count = pipeline->delivered.count > 0 ? batch->slices.count : 0; /* only carries have to wait */
    return memory_lock_acquire(&pipeline->executor->device->budget.memory_lock, batch->slices.at, count, holds_arena);
}

static void resume_slices(struct pipeline *pipeline)
{
    struct batch *batch = pipeline->batch;
    struct device *device = pipeline->executor->device;
    struct resident *resident = &device->resident;
    const uint32_t count = batch_has_needs(batch) ? batch->slices.count : 0;
    for (struct slice *slice = batch->slices.at; slice < batch->slices.at + count; slice++) {
        enum thaw_status status = slice_resume(batch->planners[slice->format], slice, &resident->residency);
        if (status == THAW_E_DEVICE_MEMORY && (resident->met_lost_history || device->context.has_failed))
            status = THAW_E_DEVICE;
        if (status != THAW_OK)
            slice->status = status;
    }
}

void pipeline_resume(struct pipeline *pipeline)
{
    struct device *device = pipeline->executor->device;
    lock_memory(pipeline, false);
    resident_begin(&device->resident, 0);
    resume_slices(pipeline);
    memory_lock_release(&device->budget.memory_lock);
}

/* Small batches skip the transfer queues: waiting would cost more than the transfer. */
static bool queues_for_the_link(const struct batch *batch)
{
    return batch->budget.used.output >= SMALLEST_QUEUED;
}

/* Each slice of such an item starts from the early report of the one before, so those reports set its speed. While it
 * has the device to itself, its downloads go between them, and never ahead of one that is due. */
static bool is_long_chained_slice(const struct batch *batch)
{
    return batch->plan.has_early_reports && batch_took_lone_arena(batch) && batch->budget.used.output >= LONG_DOWNLOAD;
}

/* Takes the batch as far as its late tables, or to its end if those are filled in already. */
static void upload_and_dispatch(struct pipeline *pipeline, bool has_resumed)
{
    struct executor *executor = pipeline->executor;
    const struct batch *batch = pipeline->batch;
    if (is_long_chained_slice(batch))
        transfer_queue_join(&executor->device->due_reports);
    if (queues_for_the_link(batch))
        transfer_queue_enter(&executor->device->uploads);
    if (has_resumed)
        transfer_upload(executor, batch, true);
    transfer_upload(executor, batch, false);
    cl_event uploaded = queues_for_the_link(batch) ? executor_mark(executor) : NULL;
    executor_dispatch(executor, batch, 0, has_resumed ? batch->binding.dispatches.count : batch->binding.first_late,
                      NULL);
    if (batch->plan.has_early_reports)
        transfer_read_early_reports(executor, batch);
    executor_await(executor, uploaded);
    if (queues_for_the_link(batch))
        transfer_queue_leave(&executor->device->uploads);
    if (batch->plan.has_early_reports)
        executor_wait(executor);
    if (is_long_chained_slice(batch))
        transfer_queue_leave(&executor->device->due_reports);
}

/* Lets the items that need only the early reports go on. The early kernels will not run again by now, which could give
 * other results. */
static void take_results(struct pipeline *pipeline)
{
    struct batch *batch = pipeline->batch;
    if (!batch->plan.has_early_reports || !pipeline->took_results || pipeline->executor->status != THAW_OK)
        return;
    for (struct slice *slice = batch->slices.at; slice < batch->slices.at + batch->slices.count; slice++)
        slice_take_results(batch->planners[slice->format], slice, pipeline->executor->generation);
    pipeline->took_results(pipeline);
}

/* Runs the kernels that depend on earlier slices or on resident memory. A batch that got no arena at first, or had to
 * give it up, runs all its kernels here. */
static void resume_and_dispatch(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    struct device *device = executor->device;
    const struct batch *batch = pipeline->batch;
    while (!lock_memory(pipeline, executor->arena)) {
        executor_wait(executor);
        executor_return_arena(executor);
    }
    if (!executor->arena && executor_borrow_arena(executor, batch->binding.arena_size, true))
        upload_and_dispatch(pipeline, false);
    resident_begin(&device->resident, executor->arena_size);
    resume_slices(pipeline);
    if (device->context.has_failed) /* resident memory may be gone */
        executor->status = THAW_E_DEVICE;
    cl_mem resident = resident_hold(&device->resident);
    memory_lock_release(&device->budget.memory_lock);
    take_results(pipeline);
    transfer_upload(executor, batch, true);
    executor_dispatch(executor, batch, batch->binding.first_late, batch->binding.dispatches.count, resident);
    transfer_read_reports(executor, batch);
    executor_wait(executor);
    resident_let_go(&device->resident);
}

/* The entropy stages need nothing of earlier batches, so they are under way while those finish. A batch of whole
 * frames without dictionaries needs nothing of them at all, and uploads its tables at once: later, they would have to
 * wait for the link behind other batches' input. */
static enum thaw_status decode(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    executor_prepare(executor, pipeline->batch);
    transfer_prepare_uploads(executor, pipeline->batch);
    bool has_arena = executor_borrow_arena(executor, pipeline->batch->binding.arena_size, false);
    if (has_arena && pipeline->delivered.count == 0 && pipeline->resident_need == 0) {
        resume_slices(pipeline);
        upload_and_dispatch(pipeline, true);
        transfer_read_reports(executor, pipeline->batch);
        return executor_wait(executor);
    }
    if (has_arena)
        upload_and_dispatch(pipeline, false);
    resume_and_dispatch(pipeline);
    return executor->status;
}

/* Imported memory has to be imported again after the device has had a new context. */
static bool can_reach(const struct memory *output, const struct batch *batch)
{
    return !output || !output->import || batch->binding.dispatches.count == 0 ||
           region_buffer_get(&output->import->buffer, true);
}

/* Only output that the device reported as decoded is delivered, so no stale byte of the arena reaches a client. */
static void settle(struct pipeline *pipeline, struct slice *slice, enum thaw_status batch_status,
                   struct delivered_slice *delivered)
{
    struct carry *carry = slice->carry;
    struct item *item = slice->item;
    uint8_t *output = carry && item->output ? item->output + carry->delivered : item->output;
    struct planner *planner = pipeline->batch->planners[slice->format];
    struct host_checks *checks = carry ? &delivered->checks : NULL;
    if (batch_status != THAW_OK)
        slice->status = batch_status;
    else if (slice->status != THAW_E_AGAIN && !can_reach(item->output_memory, pipeline->batch))
        slice->status = THAW_E_DEVICE;
    else
        slice_settle(planner, slice, pipeline->executor->generation, checks);
    if (slice->stage && batch_status == THAW_OK)
        stage_settle(&pipeline->batch->stages, slice, pipeline->executor->generation);
    if (!slice_add_deliveries(planner, slice, output, &pipeline->deliveries[slice->format]))
        slice_discard(slice, THAW_E_NO_MEMORY, checks);
    if (!carry)
        return;
    delivered->bytes = output;
    carry->delivered = slice->last ? 0 : carry->delivered + slice->produced;
    if (slice->status != THAW_OK)
        atomic_store(&carry->failed, true);
    memory_lock_note_settled(&pipeline->executor->device->budget.memory_lock, carry);
}

struct row_list {
    const struct assembly *assembly;
    arena_offset base;
    struct ranges *ranges;
    bool is_complete;
};

static void list_row(void *context, int64_t from, uint64_t to)
{
    struct row_list *list = context;
    const struct assembly *assembly = list->assembly;
    list->is_complete &= ranges_add(list->ranges, (struct range){ assembly->memory, assembly->to + to,
                                                                  list->base.bytes + assembly->offset + (uint32_t)from,
                                                                  assembly->box.row });
}

/* Those with long rows become ranges like any other output, and only the rest stay assemblies. */
static bool list_rows(struct executor *executor, struct stage_planner *stages, arena_offset base, struct ranges *ranges)
{
    struct row_list list = { .base = base, .ranges = ranges, .is_complete = true };
    uint32_t kept = 0;
    for (uint32_t i = 0; i < stages->assemblies.count; i++) {
        list.assembly = &stages->assemblies.at[i];
        if (transfer_takes_rows(executor, list.assembly))
            box_visit_rows(&list.assembly->box, list_row, &list);
        else if (kept++ < i)
            stages->assemblies.at[kept - 1] = *list.assembly;
    }
    stages->assemblies.count = kept;
    return list.is_complete;
}

/* The queue alone does not tell: on a busy device it is empty whenever all that download are emptying their staging. */
static bool others_need_the_link(struct device *device)
{
    return device->decoding > 0 || !transfer_queue_is_empty(&device->downloads);
}

static enum thaw_status deliver(struct pipeline *pipeline)
{
    struct executor *executor = pipeline->executor;
    struct batch *batch = pipeline->batch;
    struct stage_planner *stages = &batch->stages;
    stage_drop_failed(stages, batch->slices.at);
    arena_offset base =
        stages->assemblies.count > 0 ? plan_buffer(&batch->plan, stages->output)->offset : (arena_offset){ 0 };
    if (!list_rows(executor, stages, base, &pipeline->deliveries[FORMAT_INDEX_stored])) {
        for (size_t i = 0; i < FORMAT_COUNT; i++)
            ranges_clear(&pipeline->deliveries[i]);
        return THAW_E_NO_MEMORY;
    }
    uint32_t count = stages->assemblies.count;
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        count += pipeline->deliveries[i].list.count;
    if (count == 0)
        return THAW_OK;

    executor->spares_link = queues_for_the_link(batch) && others_need_the_link(executor->device);
    transfer_prepare_downloads(executor, pipeline->deliveries, FORMAT_COUNT, stages->assemblies.at,
                               stages->assemblies.count);
    if (is_long_chained_slice(batch))
        transfer_queue_await(&executor->device->due_reports);
    transfer_begin_downloads(executor, queues_for_the_link(batch) ? &executor->device->downloads : NULL);
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        struct ranges *deliveries = &pipeline->deliveries[i];
        if (deliveries->list.count > 0)
            transfer_download(executor, (arena_offset){ 0 }, deliveries->list.at, deliveries->list.count);
        ranges_clear(deliveries);
    }
    transfer_download_assemblies(executor, base, stages->assemblies.at, stages->assemblies.count);
    return transfer_end_downloads(executor);
}

void pipeline_conclude(struct pipeline *pipeline, enum thaw_status status)
{
    struct slice *slices = pipeline->batch->slices.at, *end = slices + pipeline->batch->slices.count;
    struct delivered_slice *delivered = pipeline->delivered.at;
    for (struct slice *slice = slices; slice < end; slice++) {
        batch_prefetch_after(pipeline->batch, slice);
        settle(pipeline, slice, status, slice->carry ? delivered++ : NULL);
    }

    status = deliver(pipeline);
    if (status == THAW_OK && pipeline->delivered.count == 0)
        return;
    delivered = pipeline->delivered.at;
    for (struct slice *slice = slices; slice < end; slice++) {
        if (status != THAW_OK)
            slice_discard(slice, status, slice->carry ? &delivered->checks : NULL);
        if (slice->carry)
            delivered++->slice = *slice;
    }
}

void pipeline_run(struct pipeline *pipeline)
{
    struct device *device = pipeline->executor->device;
    enum thaw_status status = batch_seal(pipeline->batch, device->shapes);
    if (status == THAW_OK && pipeline->batch->binding.dispatches.count > 0) {
        pipeline->executor->found_idle = device->decoding++ == 0;
        pipeline->executor->is_urgent = pipeline->executor->found_idle && !queues_for_the_link(pipeline->batch);
        status = decode(pipeline);
        device->decoding--;
        pipeline_conclude(pipeline, status);
        executor_return_arena(pipeline->executor);
    } else {
        pipeline_resume(pipeline);
        pipeline_conclude(pipeline, status);
    }
}
