/* The daemon's own planner and kernels, with every check on. The clock runs only while kernels do: planning, transfers
 * and the host's other steps come before and after, with the device idle. */
#include "daemon/device/run/pipeline.h"
#include "daemon/device/run/transfer.h"
#include "daemon/plan/plan.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/base/status_text.h"
#include "tests/bench/rig.h"

#include <stdlib.h>

#define MOST_BATCHES 64

/* What one run came to. A round is all that can be planned before the device has answered. */
struct figures {
    uint64_t kernel_ns, planning_ns, arena_bytes, host_checked_bytes;
    unsigned rounds, batches, dispatches;
};

/* Those of a batch's dispatches that need nothing of earlier batches, or the others, or all. */
struct kernels {
    const struct pipeline *pipeline;
    bool early, late;
};

struct thaw_rig {
    struct rig rig;
    struct device *device;
    const struct frames *frames;
    struct memory input, output;
    struct request request;
    struct item *items;
    bool *finished;
    unsigned wanted_batches;
    bool timing_stages;
    struct figures figures;
    double planning_ms[1 + MOST_RUNS + 1]; /* with the first run, and the one that times the stages */
    unsigned runs;

    struct pipeline pipelines[MOST_BATCHES];
    unsigned count; /* in use in this round */
};

static void make_items(struct thaw_rig *rig)
{
    const struct frames *frames = rig->frames;
    for (size_t i = 0; i < frames->workload->frame_count; i++) {
        struct frame frame = workload_frame(frames->workload, i);
        rig->finished[i] = false;
        rig->items[i] = (struct item){ .request = &rig->request,
                                       .input = frames->input + frames->starts[i],
                                       .input_size = frame.compressed_size,
                                       .input_memory = &rig->input,
                                       .output = frames->output + frame.start,
                                       .output_memory = &rig->output,
                                       .room = frame.size,
                                       .max_window = MAX_WINDOW,
                                       .flags = rig->timing_stages ? THAW_TIMED : 0,
                                       .format = frames->workload->spec.format->id };
    }
}

static size_t next_unfinished(const struct thaw_rig *rig, size_t item)
{
    while (item < rig->frames->workload->frame_count && rig->finished[item])
        item++;
    return item;
}

static struct share unfinished_from(const struct thaw_rig *rig, size_t first)
{
    const size_t left = rig->frames->workload->frame_count - first;
    const bool *end = memchr(rig->finished + first, true, left);
    return (struct share){ rig->items + first, (uint32_t)(end ? (size_t)(end - rig->finished) - first : left) };
}

/* Gives the item with which the next batch starts. */
static size_t plan_batch(struct thaw_rig *rig, struct pipeline *pipeline, size_t next)
{
    const struct workload *workload = rig->frames->workload;
    struct service_settings settings = *rig->device->settings;
    settings.batch_size = divide_up(workload->spec.total, rig->wanted_batches);
    require(pipeline->batch || pipeline_init(pipeline, rig->device), "an executor");
    uint64_t start = clock_now();
    batch_begin(pipeline->batch, &settings, min_u64(LARGEST_BUFFER, rig->device->info.largest_buffer));
    for (bool has_room = true; has_room && next < workload->frame_count;) {
        const struct share share = unfinished_from(rig, next);
        bool is_unfinished;
        const uint32_t added = pipeline_add_share(pipeline, share, &is_unfinished);
        has_room = added == share.count && !is_unfinished;
        next = next_unfinished(rig, next + added - is_unfinished);
    }
    require(batch_seal(pipeline->batch, rig->device->shapes) == THAW_OK, "a plan");
    rig->figures.planning_ns += clock_now() - start;
    rig->figures.dispatches += pipeline->batch->binding.dispatches.count;
    rig->figures.batches++;
    return next;
}

static void plan_round(struct thaw_rig *rig)
{
    uint64_t arena_bytes = 0;
    size_t next = next_unfinished(rig, 0);
    for (rig->count = 0; next < rig->frames->workload->frame_count && rig->count < MOST_BATCHES; rig->count++) {
        struct pipeline *pipeline = &rig->pipelines[rig->count];
        next = plan_batch(rig, pipeline, next);
        arena_bytes += pipeline->batch->binding.arena_size;
    }
    rig->figures.arena_bytes = max_u64(rig->figures.arena_bytes, arena_bytes);
    rig->figures.rounds++;
}

/* In pieces: NVIDIA's driver faults on a fill of 2 GiB or more. */
static void poison_arena(struct executor *executor, uint64_t size)
{
    const cl_uint poison = POISON * 0x01010101u;
    for (uint64_t at = 0; at < size; at += GIB)
        executor_check(executor, clEnqueueFillBuffer(executor->queue, executor->arena, &poison, sizeof poison, at,
                                                     min_u64(GIB, size - at), 0, NULL, NULL));
}

static bool follows_unsettled_slice(const struct batch *batch)
{
    const struct carry *carry = batch->slices.at->carry;
    return carry && carry->settled != batch->slices.at->ticket;
}

static void upload_batch(struct pipeline *pipeline, bool late)
{
    if (late)
        pipeline_resume(pipeline);
    transfer_upload(pipeline->executor, pipeline->batch, late);
    require(executor_wait(pipeline->executor) == THAW_OK, "the upload");
}

static void upload_early(struct pipeline *pipeline)
{
    executor_begin(pipeline->executor, pipeline->batch);
    poison_arena(pipeline->executor, pipeline->batch->plan.size);
    upload_batch(pipeline, false);
}

/* To time the stages, it runs one batch at a time, so that no kernel's time includes another's. */
static void run_kernels(struct thaw_rig *rig, const struct kernels *all, unsigned count)
{
    cl_mem resident = resident_hold(&rig->device->resident);
    uint64_t start = clock_now();
    for (const struct kernels *each = all; each < all + count; each++) {
        const struct binding *binding = &each->pipeline->batch->binding;
        executor_dispatch(each->pipeline->executor, each->pipeline->batch, each->early ? 0 : binding->first_late,
                          each->late ? binding->dispatches.count : binding->first_late, resident);
        if (rig->timing_stages)
            clFinish(each->pipeline->executor->queue);
    }
    for (unsigned i = 0; i < count; i++)
        clFinish(all[i].pipeline->executor->queue);
    rig->figures.kernel_ns += clock_now() - start;
    resident_let_go(&rig->device->resident);
}

static void complete_slice(struct thaw_rig *rig, struct slice *slice, struct delivered_slice *delivered)
{
    struct item *item = slice->item;
    if (delivered) {
        for (uint32_t i = 0; i < delivered->checks.list.count; i++)
            rig->figures.host_checked_bytes += delivered->checks.list.at[i].size;
        slice_verify(delivered);
        free(delivered->checks.list.at);
        slice = &delivered->slice;
        slice->carry->completed++;
    }
    slice_add_to_item(slice);
    require(item->status == THAW_OK, status_text(item->status));
    if (!slice->last)
        return;
    require(item->size == item->room, "every frame has its size");
    rig->finished[item - rig->items] = true;
    if (item->state)
        state_release(item->state);
    free(item->outputs);
}

static void conclude(struct thaw_rig *rig, struct pipeline *pipeline)
{
    struct batch *batch = pipeline->batch;
    transfer_read_reports(pipeline->executor, batch);
    pipeline_conclude(pipeline, executor_wait(pipeline->executor));
    struct delivered_slice *delivered = pipeline->delivered.at;
    for (struct slice *slice = batch->slices.at; slice < batch->slices.at + batch->slices.count; slice++)
        complete_slice(rig, slice, slice->carry ? delivered++ : NULL);
}

/* True if the item goes on. */
static bool take_results(struct pipeline *pipeline)
{
    struct slice *slice = pipeline->batch->slices.at;
    transfer_read_early_reports(pipeline->executor, pipeline->batch);
    upload_batch(pipeline, true);
    slice_take_results(pipeline->batch->planners[slice->format], slice, pipeline->executor->generation);
    bool goes_on = slice->pauses;
    slice->pauses = false;
    return goes_on;
}

/* For a lone item whose slices wait for early reports. As in the daemon, the late kernels of one slice run beside the
 * early ones of the next. */
static void run_chain(struct thaw_rig *rig)
{
    struct pipeline *one = &rig->pipelines[0], *next = &rig->pipelines[1];
    upload_early(one);
    run_kernels(rig, &(struct kernels){ one, .early = true }, 1);
    for (; take_results(one); rig->figures.rounds++) {
        plan_batch(rig, next, 0);
        upload_early(next);
        run_kernels(rig, (struct kernels[]){ { next, .early = true }, { one, .late = true } }, 2);
        conclude(rig, one);
        struct pipeline *spare = one;
        one = next;
        next = spare;
    }
    run_kernels(rig, &(struct kernels){ one, .late = true }, 1);
    conclude(rig, one);
}

static void run_round(struct thaw_rig *rig)
{
    struct kernels first[MOST_BATCHES] = { 0 };
    plan_round(rig);
    if (rig->frames->workload->frame_count == 1 && rig->count == 1 && rig->pipelines->batch->plan.has_early_reports) {
        run_chain(rig);
        return;
    }
    for (unsigned i = 0; i < rig->count; i++) {
        struct pipeline *pipeline = &rig->pipelines[i];
        upload_early(pipeline);
        first[i] = (struct kernels){ pipeline, true, !follows_unsettled_slice(pipeline->batch) };
        if (first[i].late)
            upload_batch(pipeline, true);
    }
    run_kernels(rig, first, rig->count);
    for (unsigned i = 0; i < rig->count; i++) {
        if (!first[i].late) {
            upload_batch(&rig->pipelines[i], true);
            run_kernels(rig, &(struct kernels){ &rig->pipelines[i], .late = true }, 1);
        }
        conclude(rig, &rig->pipelines[i]);
    }
}

static uint64_t run(struct rig *base)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    rig->figures = (struct figures){ 0 };
    make_items(rig);
    while (next_unfinished(rig, 0) < rig->frames->workload->frame_count)
        run_round(rig);
    rig->planning_ms[rig->runs++] = (double)rig->figures.planning_ns / 1e6;
    return rig->figures.kernel_ns;
}

static json_t *time_kernels(struct thaw_rig *rig)
{
    struct metrics *metrics = rig->device->metrics;
    json_t *times = json_object();
    rig->timing_stages = true;
    run(&rig->rig);
    for (struct stage_time *stage = metrics->stages; stage < metrics->stages + metrics->stage_count; stage++) {
        for (enum kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++)
            if (stage->count && stage->name == kernel_name(kernel))
                json_object_set_new(times, stage->name, json_real((double)stage->nanoseconds / 1e6));
        stage->count = stage->nanoseconds = 0;
    }
    return times;
}

static void close_rig(struct rig *base, json_t *row)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    const struct workload *workload = rig->frames->workload;
    struct figures figures = rig->figures;
    const double planning_ms = median_of(rig->planning_ms + 1, rig->runs - 1);
    json_object_update_new(
        row, json_pack("{sf so si si si sI sI}", "planning_ms", planning_ms, "stage_ms", time_kernels(rig), "batches",
                       figures.batches, "rounds", figures.rounds, "dispatches", figures.dispatches,
                       "host_checked_bytes", (json_int_t)figures.host_checked_bytes, "scratch_bytes",
                       (json_int_t)(figures.arena_bytes - workload->spec.total - workload->compressed_size)));
    for (unsigned i = 0; i < MOST_BATCHES && rig->pipelines[i].batch; i++)
        pipeline_destroy(&rig->pipelines[i]);
    memory_release_attachments(&rig->input);
    memory_release_attachments(&rig->output);
    free(rig->items);
    free(rig->finished);
    free(rig);
}

struct rig *thaw_rig_open(struct device *device, const struct frames *frames, unsigned batches)
{
    struct thaw_rig *rig = allocate(1, sizeof *rig);
    const struct workload *workload = frames->workload;
    *rig = (struct thaw_rig){
        .rig = { run, close_rig },
        .device = device,
        .frames = frames,
        .input = { .base = frames->input, .size = frames->starts[workload->frame_count], .pinnable = true },
        .output = { .base = frames->output, .size = workload->spec.total, .pinnable = true },
        .items = allocate(workload->frame_count, sizeof *rig->items),
        .finished = allocate(workload->frame_count, sizeof *rig->finished),
        .wanted_batches = batches,
    };
    return &rig->rig;
}
