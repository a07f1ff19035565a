/* The daemon's own planner and kernels, with every check on, and with the transfers left out of the timed part. */
#include "daemon/device/transfer.h"
#include "daemon/engine/shape.h"
#include "lib/common/bytes.h"
#include "lib/common/clock.h"
#include "tests/bench/rig.h"

#include <stdlib.h>

#define MOST_BATCHES 64

struct thaw_rig {
    struct rig rig;
    struct device *device;
    const struct frames *frames;
    struct memory input, output;
    struct request request;
    struct job *jobs;
    unsigned wanted_batches, count;
    struct batch *batches[MOST_BATCHES];
    struct executor *executors[MOST_BATCHES];
    uint64_t planning_ns;
};

static void make_jobs(struct thaw_rig *rig)
{
    const struct frames *frames = rig->frames;
    for (size_t i = 0; i < frames->workload->frame_count; i++) {
        struct frame frame = workload_frame(frames->workload, i);
        rig->jobs[i] = (struct job){ .request = &rig->request,
                                     .input = frames->input + frames->starts[i],
                                     .input_size = frame.compressed_size,
                                     .input_memory = &rig->input,
                                     .output = frames->output + i * frames->workload->spec.frame_size,
                                     .room = frame.size,
                                     .max_window = MAX_WINDOW };
    }
}

static void plan(struct thaw_rig *rig)
{
    const struct workload *workload = rig->frames->workload;
    struct service_settings settings = *rig->device->settings;
    settings.batch_size = divide_up(workload->spec.total, rig->wanted_batches);
    make_jobs(rig);
    rig->planning_ns = 0;
    rig->count = 0;
    for (size_t next = 0; next < workload->frame_count; rig->count++) {
        require(rig->count < MOST_BATCHES, "the work fits the benchmark's batches");
        struct batch **batch = &rig->batches[rig->count];
        if (!*batch) {
            *batch = batch_new();
            rig->executors[rig->count] = executor_new(rig->device);
            require(*batch && rig->executors[rig->count], "an executor");
        }
        uint64_t start = clock_now();
        batch_begin(*batch, &settings, min_u64(LARGEST_STREAM, rig->device->info.largest_buffer));
        for (const struct slice *slice; next < workload->frame_count && (slice = batch_add(*batch, &rig->jobs[next]));
             next++) {
            require(!slice->carry, "each frame is whole in one batch, and checked on the device");
            batch_prefetch(&rig->jobs[next], (uint32_t)(workload->frame_count - next));
        }
        require(batch_seal(*batch, rig->device->shapes) == THAW_OK, "a plan");
        rig->planning_ns += clock_now() - start;
    }
}

/* In pieces: NVIDIA's driver faults on a fill of 2 GiB or more. */
static void poison_arena(struct executor *executor, uint64_t size)
{
    const cl_uint poison = POISON * 0x01010101u;
    for (uint64_t at = 0; at < size; at += GIB)
        executor_check(executor, clEnqueueFillBuffer(executor->queue, executor->arena, &poison, sizeof poison, at,
                                                     min_u64(GIB, size - at), 0, NULL, NULL));
}

static void prepare(struct rig *base)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    plan(rig);
    for (unsigned i = 0; i < rig->count; i++) {
        struct executor *executor = rig->executors[i];
        executor_begin(executor, rig->batches[i]);
        poison_arena(executor, rig->batches[i]->plan.size);
        transfer_upload(executor, rig->batches[i], false);
        transfer_upload(executor, rig->batches[i], true);
        require(executor_wait(executor) == THAW_OK, "the upload");
    }
}

static void decode(struct rig *base)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    for (unsigned i = 0; i < rig->count; i++)
        executor_dispatch(rig->executors[i], rig->batches[i], 0, rig->batches[i]->binding.dispatches.count, NULL);
    for (unsigned i = 0; i < rig->count; i++)
        clFinish(rig->executors[i]->queue);
}

static void fetch_batch(struct thaw_rig *rig, struct executor *executor, struct batch *batch)
{
    struct slice *slices = batch->slices.at;
    struct planner *planner = batch->planners[slices->format];
    uint32_t produced = 0;
    transfer_read_reports(executor, batch);
    require(executor_wait(executor) == THAW_OK, "the kernels");
    for (struct slice *slice = slices; slice < slices + batch->slices.count; slice++) {
        formats[slice->format]->planner->settle(planner, slice, executor->generation, NULL);
        require(slice->status == THAW_OK && slice->produced == slice->job->room, "every frame decodes");
        produced += slice->produced;
    }
    transfer_download(executor, plan_stream(&batch->plan, planner->output)->offset,
                      &(struct range){ &rig->output, slices->job->output, 0, produced }, 1);
    require(executor_wait(executor) == THAW_OK, "the download");
}

static void fetch(struct rig *base)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    for (unsigned i = 0; i < rig->count; i++)
        fetch_batch(rig, rig->executors[i], rig->batches[i]);
}

/* One batch at a time, so that no kernel's time includes another's. */
static json_t *time_stages(struct thaw_rig *rig)
{
    struct metrics *metrics = rig->device->metrics;
    json_t *stages = json_object();
    prepare(&rig->rig);
    for (unsigned i = 0; i < rig->count; i++) {
        executor_time_commands(rig->executors[i]);
        executor_dispatch(rig->executors[i], rig->batches[i], 0, rig->batches[i]->binding.dispatches.count, NULL);
        require(executor_wait(rig->executors[i]) == THAW_OK, "the timed kernels");
    }
    for (struct stage_time *stage = metrics->stages; stage < metrics->stages + metrics->stage_count; stage++) {
        if (stage->count)
            json_object_set_new(stages, stage->name, json_real((double)stage->nanoseconds / 1e6));
        stage->count = stage->nanoseconds = 0;
    }
    return stages;
}

static void close_rig(struct rig *base, json_t *row)
{
    struct thaw_rig *rig = CONTAINER_OF(base, struct thaw_rig, rig);
    const struct workload *workload = rig->frames->workload;
    uint64_t arenas = 0;
    json_object_set_new(row, "planning_ms", json_real((double)rig->planning_ns / 1e6));
    json_object_set_new(row, "stage_ms", time_stages(rig));
    for (unsigned i = 0; i < rig->count; i++) {
        arenas += rig->batches[i]->binding.arena_size;
        executor_free(rig->executors[i]);
        batch_free(rig->batches[i]);
    }
    json_object_set_new(row, "batches", json_integer(rig->count));
    json_object_set_new(row, "scratch_bytes",
                        json_integer((json_int_t)(arenas - workload->spec.total - workload->compressed_size)));
    memory_release_attachments(&rig->input);
    memory_release_attachments(&rig->output);
    free(rig->jobs);
    free(rig);
}

struct rig *thaw_rig_open(struct device *device, const struct frames *frames, unsigned batches)
{
    struct thaw_rig *rig = allocate(1, sizeof *rig);
    const struct workload *workload = frames->workload;
    *rig = (struct thaw_rig){
        .rig = { prepare, decode, fetch, close_rig },
        .device = device,
        .frames = frames,
        .input = { .base = frames->input, .size = frames->starts[workload->frame_count], .pinnable = true },
        .output = { .base = frames->output, .size = workload->spec.total, .pinnable = true },
        .jobs = allocate(workload->frame_count, sizeof *rig->jobs),
        .wanted_batches = batches,
    };
    return &rig->rig;
}
