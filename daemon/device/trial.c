#include "daemon/device/trial.h"

#include "daemon/device/pipeline.h"
#include "daemon/device/transfer.h"
#include "daemon/log.h"
#include "lib/common/bytes.h"
#include "lib/common/clock.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define SAMPLE_SIZE (132 * KIB) /* two blocks */
#define TIMED_COPIES 512
#define TIMED_ROUNDS 4

struct trial {
    struct pipeline pipeline;
    struct request request;
    uint8_t plain[SAMPLE_SIZE], decoded[SAMPLE_SIZE], frame[ZSTD_COMPRESSBOUND(SAMPLE_SIZE)];
    size_t frame_size;
    struct job jobs[TIMED_COPIES];
};

/* Skewed bytes for the Huffman codes, and copies from near and far for the sequences. */
static bool make_sample(struct trial *trial)
{
    uint32_t random = 1;
    for (size_t at = 0; at < SAMPLE_SIZE;) {
        random = random * 1664525 + 1013904223;
        size_t length = 1 + (random >> 28), offset = 1 + (random >> 8) % ((size_t)2 << random % 15);
        for (; offset <= at && random >> 26 & 1 && length > 0 && at < SAMPLE_SIZE; length--, at++)
            trial->plain[at] = trial->plain[at - offset];
        if (at < SAMPLE_SIZE)
            trial->plain[at++] = (uint8_t)(random >> 10 & random >> 18);
    }
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return false;
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    trial->frame_size = ZSTD_compress2(context, trial->frame, sizeof trial->frame, trial->plain, SAMPLE_SIZE);
    ZSTD_freeCCtx(context);
    return !ZSTD_isError(trial->frame_size);
}

static void plan_copies(struct trial *trial, enum execution_path path, uint32_t copies)
{
    struct pipeline *pipeline = &trial->pipeline;
    batch_begin(pipeline->batch, &(struct service_settings){ .execution = path },
                device_arena_limit(pipeline->executor->device));
    for (uint32_t i = 0; i < copies && !budget_is_spent(&pipeline->batch->budget, false); i++) {
        trial->jobs[i] = (struct job){ .request = &trial->request,
                                       .input = trial->frame,
                                       .input_size = trial->frame_size,
                                       .output = trial->decoded,
                                       .room = SAMPLE_SIZE,
                                       .max_window = MAX_WINDOW };
        pipeline_add(pipeline, &trial->jobs[i]);
    }
}

static bool decodes_right(struct trial *trial, enum execution_path path)
{
    memset(trial->decoded, 0, SAMPLE_SIZE);
    plan_copies(trial, path, 1);
    pipeline_run(&trial->pipeline);
    const struct batch *batch = trial->pipeline.batch;
    return batch->slices.count == 1 && batch->slices.at->status == THAW_OK &&
           batch->slices.at->produced == SAMPLE_SIZE && memcmp(trial->decoded, trial->plain, SAMPLE_SIZE) == 0;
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
        if (executor_check(executor, clFinish(executor->queue)))
            best = min_u64(best, clock_now() - start);
    }
    return best;
}

static bool choose_literal_store(struct trial *trial, struct device *device)
{
    struct executor *executor = trial->pipeline.executor;
    plan_copies(trial, EXECUTION_WALK, TIMED_COPIES);
    if (batch_seal(trial->pipeline.batch, device->shapes) != THAW_OK)
        return false;
    executor_begin(executor, trial->pipeline.batch);
    transfer_upload(executor, trial->pipeline.batch, false);
    executor_wait(executor);
    uint64_t packed = time_literals(trial, LITERAL_STORE_PACKED), cached = time_literals(trial, LITERAL_STORE_CACHED);
    log_line(LOG_LEVEL_DEBUG, "%s: literals take %.3f ms packed and %.3f ms cached", device->info.name,
             (double)packed / 1e6, (double)cached / 1e6);
    device->literal_store = cached < packed ? LITERAL_STORE_CACHED : LITERAL_STORE_PACKED;
    return executor_wait(executor) == THAW_OK && executor_set_literal_store(executor, device->literal_store);
}

static const char *run_trial(struct trial *trial, struct device *device)
{
    if (!make_sample(trial))
        return "out of memory";
    /* A CPU has no coalescing to gain from, and would spend its start-up on the comparison. */
    if (device->settings->literal_store == LITERAL_STORE_AUTO && !device_is_cpu(device) &&
        !choose_literal_store(trial, device))
        return "it cannot run the kernels";
    if (!decodes_right(trial, EXECUTION_WALK) || !decodes_right(trial, EXECUTION_CHASE))
        return "it failed the known-answer test";
    return NULL;
}

const char *device_try_out(struct device *device)
{
    struct settling_order order = SETTLING_ORDER_INITIALIZER;
    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return "out of memory";
    const char *error =
        pipeline_init(&trial->pipeline, device, &order) ? run_trial(trial, device) : "it gives no command queue";
    pipeline_destroy(&trial->pipeline);
    for (size_t i = 0; i < TIMED_COPIES; i++)
        if (trial->jobs[i].state)
            trial->jobs[i].state->release(trial->jobs[i].state);
    free(trial);
    return error;
}
