/* Fills a batch with each kind of zstd frame that was built to keep a kernel busy, and times every dispatch alone.
 * It prints the longest of each, and checks the decoded bytes. An argument divides the sizes, for slow devices. */
#include "daemon/device/run/pipeline.h"
#include "daemon/device/run/transfer.h"
#include "lib/base/clock.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

#include <stdio.h>

enum {
    MOST_ITEMS = 1 << 16,
    WINDOW_LOG = 27
};

/* A frame of equal blocks, each of equal sequences, after a raw block that the first can copy from. */
struct hard_case {
    const char *name;
    uint32_t blocks, sequences, literals, match, distance;
    bool from_dictionary, checksum;
};

/* Frames of 2 MiB and of 128 blocks are the largest that one group walks, and 4 MiB the largest that it hashes. */
static const struct hard_case cases[] = {
    { "shortest matches, walked", 15, 43690, 0, 3, 1, false, false },
    { "shortest matches, chased", 400, 43690, 0, 3, 1, false, false },
    { "shortest matches a tile back, walked", 15, 43690, 0, 3, 2048, false, false },
    { "shortest matches with a dictionary, walked", 15, 43690, 0, 3, 60000, true, false },
    { "long matches with a dictionary, walked", 15, 1, 0, 131072, 60000, true, false },
    { "one byte repeated, walked", 15, 1, 0, 131072, 1, false, false },
    { "a period of five, walked", 15, 1, 0, 131072, 5, false, false },
    { "one byte repeated, chased", 600, 1, 0, 131072, 1, false, false },
    { "each block copies the last, 4 KiB", 20000, 1, 0, 4096, 4096, false, false },
    { "each block copies the last, 1 KiB", 56000, 1, 0, 1024, 1024, false, false },
    { "each block copies the last, 3 bytes", 56000, 1, 0, 3, 3, false, false },
    { "small blocks, walked", 127, 1, 0, 3, 3, false, false },
    { "Huffman literals only", 15, 0, 100000, 0, 0, false, false },
    { "a Huffman table for every 200 bytes", 100, 0, 200, 0, 0, false, false },
    { "hashed on the device", 31, 1, 0, 131072, 1, false, true },
};

static uint32_t divisor = 1;

static struct built_frame build(const struct hard_case *hard, struct sample dictionary)
{
    struct built_frame frame =
        frame_begin((struct frame_header){ .window_log = WINDOW_LOG, .checksum = hard->checksum });
    struct block block = { .literals = sample_make(SAMPLE_SKEWED, hard->literals, 1),
                           .coding = { .streams = hard->literals ? 4 : 0, .coded_weights = true, .seed = 1 },
                           .sequences = zeroed(hard->sequences, sizeof *block.sequences),
                           .sequence_count = hard->sequences };
    for (uint32_t i = 0; i < hard->sequences; i++)
        block.sequences[i] = (struct sequence){ 0, hard->match, NEW_OFFSET(hard->distance) };
    if (hard->from_dictionary)
        sample_append(&frame.plain, dictionary.data, dictionary.size);
    else
        frame_add_random(&frame, hard->distance + 1, 1);
    for (uint64_t i = 0; i < divide_up(hard->blocks, divisor); i++)
        frame_add_block(&frame, &block);
    frame_end(&frame);
    if (hard->from_dictionary) {
        frame.plain.size -= dictionary.size;
        memmove(frame.plain.data, frame.plain.data + dictionary.size, frame.plain.size);
    }
    block_free(&block);
    return frame;
}

/* Gives the longest, and adds up all of them. */
static uint32_t time_dispatches(struct pipeline *pipeline, int64_t *longest, int64_t *total)
{
    struct executor *executor = pipeline->executor;
    const struct batch *batch = pipeline->batch;
    uint32_t slowest = 0;
    transfer_upload(executor, batch, false);
    transfer_upload(executor, batch, true);
    assert_int_equal(executor_wait(executor), THAW_OK);
    *longest = *total = 0;
    for (uint32_t i = 0; i < batch->binding.dispatches.count; i++) {
        int64_t start = clock_now();
        executor_dispatch(executor, batch, i, i + 1, resident_hold(&executor->device->resident));
        assert_int_equal(clFinish(executor->queue), CL_SUCCESS);
        resident_let_go(&executor->device->resident);
        int64_t elapsed = clock_now() - start;
        slowest = elapsed > *longest ? i : slowest;
        *longest = elapsed > *longest ? elapsed : *longest;
        *total += elapsed;
    }
    return slowest;
}

/* The second round is the one that counts. */
static void run_batch(struct pipeline *pipeline, const char *name)
{
    struct batch *batch = pipeline->batch;
    int64_t longest = 0, total = 0;
    assert_int_equal(batch_seal(batch, pipeline->executor->device->shapes), THAW_OK);
    executor_begin(pipeline->executor, batch);
    pipeline_resume(pipeline);
    time_dispatches(pipeline, &longest, &total);
    uint32_t slowest = time_dispatches(pipeline, &longest, &total);
    transfer_read_reports(pipeline->executor, batch);
    pipeline_conclude(pipeline, executor_wait(pipeline->executor));
    printf("%-44s %6u frames %8.2f ms in all %8.2f ms in %s\n", name, batch->slices.count, (double)total / 1e6,
           (double)longest / 1e6, kernel_name(batch->binding.dispatches.at[slowest].kernel));
}

/* Every copy of the frame has the same output range, and the last may be cut short. */
static void run_case(struct pipeline *pipeline, const struct hard_case *hard)
{
    struct sample bytes = sample_make(SAMPLE_RANDOM, 64 * KIB, 1);
    struct memory dictionary = { .base = bytes.data, .size = bytes.size };
    struct built_frame frame = build(hard, bytes);
    struct request request = { 0 };
    struct item *items = zeroed(MOST_ITEMS, sizeof *items), *item = items;
    uint8_t *output = zeroed(frame.plain.size, 1);
    const struct device *device = pipeline->executor->device;
    batch_begin(pipeline->batch, &(struct service_settings){ .batch_size = DEFAULT_BATCH_SIZE / divisor },
                device_arena_limit(device));
    do
        *item = (struct item){ .request = &request,
                               .input = frame.bytes.data,
                               .input_size = frame.bytes.size,
                               .output = output,
                               .room = frame.plain.size,
                               .dictionary = hard->from_dictionary ? &dictionary : NULL,
                               .max_window = MAX_WINDOW };
    while (pipeline_add(pipeline, item) && ++item < items + MOST_ITEMS / divisor);
    run_batch(pipeline, hard->name);

    for (uint32_t i = 0; i < pipeline->batch->slices.count; i++) {
        const struct slice *slice = &pipeline->batch->slices.at[i];
        assert_int_equal(slice->status, THAW_OK);
        assert_true(slice->produced == frame.plain.size || !slice->last);
        if (slice->item->state)
            state_release(slice->item->state);
    }
    assert_same_bytes(output, frame.plain.data, pipeline->batch->slices.at->produced, 0);
    for (uint32_t i = 0; i < pipeline->delivered.count; i++)
        free(pipeline->delivered.at[i].checks.list.at);
    memory_release_attachments(&dictionary);
    built_frame_free(&frame);
    free(bytes.data);
    free(output);
    free(items);
}

static void time_hard_cases(void **state)
{
    struct pipeline pipeline;
    assert_true(pipeline_init(&pipeline, ((struct rig *)*state)->device));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        run_case(&pipeline, &cases[i]);
    pipeline_destroy(&pipeline);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(time_hard_cases) };
    if (argc > 1)
        divisor = (uint32_t)max_u64(strtoul(argv[1], NULL, 10), 1);
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
