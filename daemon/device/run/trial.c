#include "daemon/device/run/trial.h"

#include "daemon/base/log.h"
#include "daemon/cpu/filters.h"
#include "daemon/device/driver/program.h"
#include "daemon/device/run/pipeline.h"
#include "daemon/device/run/scatter.h"
#include "daemon/device/run/transfer.h"
#include "daemon/device/run/transfer_trial.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <string.h>

#define SAMPLE_SIZE (132 * KIB) /* two blocks */
#define SMALL_SECTION (4 * KIB) /* so that a Deflate sample has several */
#define TIMED_COPIES 512
#define TIMED_ROUNDS 4
#define MOST_SLICES 64

struct trial {
    struct pipeline pipeline;
    struct request request;
    uint8_t plain[SAMPLE_SIZE], decoded[SAMPLE_SIZE], frame[2 * SAMPLE_SIZE];
    size_t frame_size;
    const struct format *format;
    struct item items[TIMED_COPIES];
};

/* Skewed bytes for the Huffman codes, and copies from near and far for the sequences. */
static void make_sample(struct trial *trial)
{
    uint32_t random = 1;
    for (size_t at = 0; at < SAMPLE_SIZE;) {
        random = random * 1664525 + 1013904223;
        size_t length = 1 + (random >> 28), offset = 1 + (random >> 8) % ((size_t)2 << random % 15);
        bool copies = offset <= at && random >> 26 & 1;
        for (size_t end = copies ? min_u64(at + length, SAMPLE_SIZE - 1) : at; at < end; at++)
            trial->plain[at] = trial->plain[at - offset];
        trial->plain[at++] = (uint8_t)(random >> 10 & random >> 18);
    }
}

static bool encode_sample(struct trial *trial, const struct format *format)
{
    trial->format = format;
    trial->frame_size = format->encode(trial->plain, SAMPLE_SIZE, trial->frame, sizeof trial->frame);
    return trial->frame_size > 0;
}

static void end_item(struct item *item)
{
    if (item->state)
        state_release(item->state);
    free(item->outputs);
    *item = (struct item){ 0 };
}

static struct item *new_item(struct trial *trial, uint32_t index)
{
    end_item(&trial->items[index]);
    trial->items[index] = (struct item){ .request = &trial->request,
                                         .input = trial->frame,
                                         .input_size = trial->frame_size,
                                         .output = trial->decoded,
                                         .room = SAMPLE_SIZE,
                                         .max_window = MAX_WINDOW,
                                         .format = (uint8_t)trial->format->id };
    return &trial->items[index];
}

static void begin_batch(struct trial *trial, enum execution_path path)
{
    struct service_settings settings = { .execution = path,
                                         .section_size = path == EXECUTION_CHASE ? SMALL_SECTION : 0 };
    batch_begin(trial->pipeline.batch, &settings, device_arena_limit(trial->pipeline.executor->device));
}

/* Returns whether the item has more. */
static bool run_slice(struct trial *trial, struct item *item, enum execution_path path)
{
    struct pipeline *pipeline = &trial->pipeline;
    begin_batch(trial, path);
    const struct slice *slice = pipeline_add(pipeline, item);
    if (!slice)
        return false;
    pipeline_run(pipeline);
    if (slice->carry)
        slice_complete(pipeline->delivered.at);
    else
        slice_add_to_item(slice);
    return !slice->last && item->status == THAW_OK;
}

static bool decodes_right(struct trial *trial, enum execution_path path)
{
    struct item *item = new_item(trial, 0);
    memset(trial->decoded, 0, SAMPLE_SIZE);
    for (unsigned slices = 0; slices < MOST_SLICES && run_slice(trial, item, path); slices++)
        continue;
    return item->status == THAW_OK && item->size == SAMPLE_SIZE &&
           memcmp(trial->decoded, trial->plain, SAMPLE_SIZE) == 0;
}

/* There is no client's memory to try the kernels on, so they write to a buffer of the trial's own. */
static bool scatter_sample(struct trial *trial, const struct range *ranges, uint32_t count,
                           const struct assembly *assembly)
{
    struct executor *executor = trial->pipeline.executor;
    memset(trial->decoded, 0, SAMPLE_SIZE);
    cl_mem target =
        clCreateBuffer(executor->device->context.handle, CL_MEM_COPY_HOST_PTR, SAMPLE_SIZE, trial->decoded, NULL);
    if (!target)
        return false;
    executor_begin(executor, trial->pipeline.batch);
    pthread_mutex_lock(&executor->device->context.call_lock);
    if (executor->status == THAW_OK)
        executor_check(executor, clEnqueueWriteBuffer(executor->queue, executor->arena, CL_FALSE, 0, SAMPLE_SIZE,
                                                      trial->plain, 0, NULL, NULL));
    scatter_ranges(executor, target, (arena_offset){ 0 }, ranges, count);
    scatter_assemblies(executor, target, (arena_offset){ 0 }, assembly, assembly != NULL);
    pthread_mutex_unlock(&executor->device->context.call_lock);
    bool right = executor_wait(executor) == THAW_OK &&
                 executor_check(executor, clEnqueueReadBuffer(executor->queue, target, CL_TRUE, 0, SAMPLE_SIZE,
                                                              trial->decoded, 0, NULL, NULL));
    clReleaseMemObject(target);
    return right;
}

static bool scatters_right(struct trial *trial)
{
    struct memory memory = { .base = trial->decoded };
    const struct range ranges[] = { { &memory, trial->decoded + 1, 2, 40001 },
                                    { &memory, trial->decoded + 50003, 7, 2 } };
    bool right = scatter_sample(trial, ranges, COUNT_OF(ranges), NULL);
    for (const struct range *range = ranges; range < ranges + COUNT_OF(ranges); range++)
        right = right && range->host[-1] == 0 && range->host[range->size] == 0 &&
                memcmp(range->host, trial->plain + range->offset, range->size) == 0;
    return right;
}

static bool scatters_boxes_right(struct trial *trial)
{
    struct memory memory = { .base = trial->decoded };
    struct assembly assembly = { .offset = 16 };
    assembly_begin(&assembly, &memory, trial->decoded + 48, &(struct box){ 80, 2, { { 30, 0, 96 }, { 20, 0, 4096 } } });
    memset(trial->frame, 0, SAMPLE_SIZE);
    box_copy(&assembly.box, trial->plain + assembly.offset, trial->frame + (assembly.to - trial->decoded));
    return scatter_sample(trial, NULL, 0, &assembly) && memcmp(trial->decoded, trial->frame, SAMPLE_SIZE) == 0;
}

/* One chunk with no codec goes through every filter, and is transposed. The host's filters give the known answer. */
static bool filters_right(struct trial *trial)
{
    enum {
        SIDE = 184,
        SIZE = SIDE * SIDE * 2
    };
    static const struct thaw_wire_stage wire = {
        .chunk_size = SIZE,
        .element_size = 2,
        .filter_count = 6,
        .axis_count = 2,
        .filters = { { .kind = THAW_FILTER_CRC32C },
                     { .kind = THAW_FILTER_FLETCHER32 },
                     { THAW_FILTER_UNSHUFFLE, .width = 4 },
                     { THAW_FILTER_BIT_UNSHUFFLE, .width = 2, .block_size = 8192 },
                     { THAW_FILTER_BYTE_SWAP, .width = 2 },
                     { THAW_FILTER_DELTA, .width = 2 } },
        .axes = { { SIDE, 2, 2L * SIDE }, { SIDE, 2L * SIDE, 2 } },
    };
    struct stage stage;
    struct item_stage own;
    stage_read(&stage, &wire);
    memcpy(trial->frame, trial->plain, trial->frame_size = SIZE);
    for (size_t i = 2; i-- > 0; trial->frame_size += CHECK_BYTES) {
        uint32_t checksum = htole32(filter_checksum(stage.filters[i].kind, trial->frame, trial->frame_size));
        memcpy(trial->frame + trial->frame_size, &checksum, sizeof checksum);
    }
    trial->format = &stored_format;
    struct item *item = new_item(trial, 0);
    if (stage_attach(item, &own, &stage, &(struct thaw_wire_placement){ 0 }) != THAW_OK)
        return false;
    run_slice(trial, item, EXECUTION_AUTO);
    item->stage = NULL;
    uint8_t *halves[] = { trial->frame, trial->frame + SAMPLE_SIZE };
    for (size_t i = 2; i < stage.filter_count; i++)
        filter_apply(&stage.filters[i], halves[i % 2], SIZE, halves[1 - i % 2]);
    box_copy(&stage.box, halves[0], halves[1]);
    return item->status == THAW_OK && memcmp(trial->decoded, halves[1], SIZE) == 0;
}

static uint64_t time_literals(struct trial *trial, enum literal_store store)
{
    struct executor *executor = trial->pipeline.executor;
    const struct binding *binding = &trial->pipeline.batch->binding;
    uint32_t index = 0;
    while (index < binding->dispatches.count && binding->dispatches.at[index].kernel != KERNEL_ZSTD_LITERALS)
        index++;
    uint64_t best = UINT64_MAX;
    for (int round = 0; round < TIMED_ROUNDS && index < binding->dispatches.count; round++) {
        if (!executor_set_literal_store(executor, store))
            break;
        uint64_t start = clock_now();
        executor_dispatch(executor, trial->pipeline.batch, index, index + 1, NULL);
        if (executor_drain(executor))
            best = min_u64(best, clock_now() - start);
    }
    return best;
}

static bool choose_literal_store(struct trial *trial, struct device *device)
{
    struct executor *executor = trial->pipeline.executor;
    begin_batch(trial, EXECUTION_WALK);
    for (uint32_t i = 0; i < TIMED_COPIES && pipeline_add(&trial->pipeline, new_item(trial, i)); i++)
        continue;
    if (batch_seal(trial->pipeline.batch, device->shapes) != THAW_OK)
        return false;
    executor_begin(executor, trial->pipeline.batch);
    transfer_upload(executor, trial->pipeline.batch, false);
    if (executor_wait(executor) != THAW_OK)
        return false;
    uint64_t packed = time_literals(trial, LITERAL_STORE_PACKED), cached = time_literals(trial, LITERAL_STORE_CACHED);
    log_line(LOG_LEVEL_DEBUG, "%s: literals take %.3f ms packed and %.3f ms cached", device->info.name,
             (double)packed / 1e6, (double)cached / 1e6);
    device->literal_store = cached < packed ? LITERAL_STORE_CACHED : LITERAL_STORE_PACKED;
    return executor_wait(executor) == THAW_OK && executor_set_literal_store(executor, device->literal_store);
}

static const char *run_trial(struct trial *trial, struct device *device, enum program_id program)
{
    static const char wrong[] = "it failed the known-answer test";
    const bool starts_a_gpu = program == PROGRAM_CORE && !device_is_cpu(device);
    const char *error = starts_a_gpu ? choose_transfer_method(trial->pipeline.executor) : NULL;
    if (error)
        return error;
    make_sample(trial);
    for (size_t i = 0; i < FORMAT_COUNT; i++) {
        if (program_of_format(i) != program || !formats[i]->encode)
            continue;
        if (!encode_sample(trial, formats[i]))
            return "out of memory";
        /* A CPU has no coalescing to gain from, and would spend its start-up on the comparison. */
        if (i == FORMAT_INDEX_zstd && device->settings->literal_store == LITERAL_STORE_AUTO && !device_is_cpu(device) &&
            !choose_literal_store(trial, device))
            return "it cannot run the kernels";
        if (!decodes_right(trial, EXECUTION_WALK) || !decodes_right(trial, EXECUTION_CHASE))
            return wrong;
    }
    bool imports = device->info.imports_opaque_fd || device->info.imports_dma_buf;
    if (program == PROGRAM_STAGE && (!filters_right(trial) || (imports && !scatters_boxes_right(trial))))
        return wrong;
    return program == PROGRAM_CORE && imports && !scatters_right(trial) ? wrong : NULL;
}

const char *device_try_program(struct device *device, enum program_id program)
{
    if (!context_program(&device->context, program))
        return BUILD_FAILURE;
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return "out of memory";
    const char *error = pipeline_init(&trial->pipeline, device) ? run_trial(trial, device, program) : "out of memory";
    pipeline_destroy(&trial->pipeline);
    for (size_t i = 0; i < TIMED_COPIES; i++)
        end_item(&trial->items[i]);
    free(trial);
    return error;
}
