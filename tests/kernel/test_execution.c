/* The kernels that place and move bytes, against a plain LZ77 decoder. */
#include "cl/common/binding.h"
#include "cl/lz/records.h"
#include "cl/zstd/tables.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

struct expected_span {
    uint32_t position, size, recent[3], literal_count, sequence_count;
};

static struct built_frame frame_with_spans(struct expected_span *spans, uint32_t count, uint64_t seed)
{
    struct built_frame frame = frame_begin((struct frame_header){ 0 });
    for (struct expected_span *span = spans; span < spans + count; span++) {
        struct block block = block_at_random(&frame, sample_random(&seed) % 4, &seed);
        *span = (struct expected_span){ .position = (uint32_t)frame.plain.size,
                                        .literal_count = (uint32_t)block.literals.size,
                                        .sequence_count = block.sequence_count };
        memcpy(span->recent, frame.repeats, sizeof span->recent);
        frame_add_block(&frame, &block);
        span->size = (uint32_t)frame.plain.size - span->position;
        block_free(&block);
    }
    frame_end_valid(&frame);
    return frame;
}

/* Few sequences to a block, so that repeat offsets pass through many blocks and across the scan's steps. */
static void place_gives_blocks_their_positions_and_repeat_offsets(void **state)
{
    static const uint32_t block_counts[] = { 1, 31, 32, 33, 2, 200, 1, 64 };
    struct rig *rig = *state;
    struct expected_span expected[400];
    struct built_frame frames[COUNT_OF(block_counts)];
    struct sample input = { 0 };
    uint32_t total = 0;
    for (size_t i = 0; i < COUNT_OF(frames); total += block_counts[i++]) {
        frames[i] = frame_with_spans(expected + total, block_counts[i], i);
        sample_append(&input, frames[i].bytes.data, frames[i].bytes.size);
    }
    rig_begin(rig, EXECUTION_WALK);
    rig_add(rig, input, 4 * MIB);
    rig_seal(rig);
    rig_run_through(rig, KERNEL_ZSTD_PLACE);

    struct lz_span *spans = rig_read(rig, rig_buffer(rig, "spans"));
    for (uint32_t i = 0; i < total; i++) {
        assert_int_equal(spans[i].position, expected[i].position);
        assert_int_equal(spans[i].size, expected[i].size);
        assert_int_equal(spans[i].literal_count, expected[i].literal_count);
        assert_int_equal(spans[i].sequence_count, expected[i].sequence_count);
        assert_memory_equal(spans[i].recent, expected[i].recent, sizeof expected[i].recent);
    }
    struct lz_progress *progress = rig_read(rig, rig_buffer(rig, "progress"));
    struct zstd_frame_result *results = rig_read(rig, rig_buffer(rig, "results"));
    for (size_t i = 0, out = rig_buffer(rig, "output")->offset.bytes; i < COUNT_OF(frames); i++) {
        assert_int_equal(verdict_status(progress[i].verdict, rig->executor->generation), THAW_OK);
        assert_int_equal(progress[i].out, out);
        assert_int_equal(progress[i].size, frames[i].plain.size);
        assert_memory_equal(results[i].repeats, frames[i].repeats, sizeof frames[i].repeats);
        out += frames[i].plain.size;
        built_frame_free(&frames[i]);
    }
    free(spans);
    free(progress);
    free(results);
    free(input.data);
}

/* The frames have no checksum, so only the comparison vouches for them. Each one's seed is its index. */
static void check_execution(struct rig *rig, enum execution_path path, struct built_frame *frames, uint32_t count)
{
    rig_begin(rig, path);
    for (uint32_t i = 0; i < count; i++)
        assert_true(rig_add(rig, frames[i].bytes, frames[i].plain.size)->last);
    rig_seal(rig);
    rig_find_dispatch(rig, path == EXECUTION_WALK ? KERNEL_LZ_WALK : KERNEL_LZ_EXPAND);
    rig_run_through(rig, KERNEL_NONE);
    uint8_t *output = rig_read(rig, rig_buffer(rig, "output"));
    struct zstd_frame_result *results = rig_read(rig, rig_buffer(rig, "results"));
    for (uint32_t i = 0; i < count; i++) {
        assert_same_bytes(output + rig->batch->slices.at[i].out, frames[i].plain.data, frames[i].plain.size, i);
        assert_int_equal(verdict_status(results[i].verdict, rig->executor->generation), THAW_OK);
        assert_int_equal(results[i].size, frames[i].plain.size);
    }
    free(output);
    free(results);
}

static void check_both_paths(struct rig *rig, struct built_frame *frames, uint32_t count)
{
    check_execution(rig, EXECUTION_WALK, frames, count);
    check_execution(rig, EXECUTION_CHASE, frames, count);
    for (uint32_t i = 0; i < count; i++)
        built_frame_free(&frames[i]);
}

static void random_sequences(void **state)
{
    struct built_frame frames[48];
    for (uint32_t seed = 0; seed < COUNT_OF(frames); seed++)
        frames[seed] = frame_at_random((struct frame_header){ .window_log = seed % 3 ? 24 : 30 }, 1 + seed % 7,
                                       seed % 4 ? 40 : 1500, seed);
    check_both_paths(*state, frames, COUNT_OF(frames));
}

/* Every byte after the first `distance` copies the one that far back, so the chain runs the frame's whole length. */
static struct built_frame copy_chain(uint32_t distance, uint32_t block_size, uint32_t blocks)
{
    struct built_frame frame = frame_begin((struct frame_header){ 0 });
    frame_add_random(&frame, distance, distance);
    for (uint32_t i = 0; i < blocks; i++)
        frame_add_match(&frame, distance, block_size);
    frame_end_valid(&frame);
    return frame;
}

static void overlapping_matches_of_every_short_distance(void **state)
{
    struct built_frame frames[70];
    for (uint32_t i = 0; i < COUNT_OF(frames); i++)
        frames[i] = copy_chain(i + 1, 4090 + i, 2);
    check_both_paths(*state, frames, COUNT_OF(frames));
}

/* Success means that the fixed rounds left no tile unfinished. */
static void chains_that_step_by_exactly_a_tile_or_a_block(void **state)
{
    struct built_frame frames[] = {
        copy_chain(256, LARGEST_BLOCK, 3),
        copy_chain(1024, LARGEST_BLOCK, 3),
        copy_chain(2048, LARGEST_BLOCK, 3),
        copy_chain(LZ_CHASE_TILE, LARGEST_BLOCK, 12),
        copy_chain(LZ_CHASE_TILE, LZ_CHASE_TILE, 600),
        copy_chain(LARGEST_BLOCK, LARGEST_BLOCK, 24),
    };
    check_both_paths(*state, frames, COUNT_OF(frames));
}

static void a_chain_through_nearly_as_many_spans_as_a_batch_holds(void **state)
{
    struct built_frame frame = frame_begin((struct frame_header){ 0 }), step = frame_begin((struct frame_header){ 0 });
    enum {
        STEPS = LZ_MOST_SPANS / 8 * 7
    };
    frame_add_raw(&frame, "abc", 3);
    frame_add_match(&step, 3, 3);
    size_t step_size = step.bytes.size - step.last_block;
    uint8_t *blocks = zeroed(STEPS, step_size), *plain = zeroed(STEPS, 3);
    for (size_t i = 0; i < STEPS; i++) {
        memcpy(blocks + i * step_size, step.bytes.data + step.last_block, step_size);
        memcpy(plain + 3 * i, frame.plain.data, 3);
    }
    sample_append(&frame.bytes, blocks, STEPS * step_size);
    sample_append(&frame.plain, plain, (size_t)STEPS * 3);
    frame.last_block = frame.bytes.size - step_size;
    frame_end_valid(&frame);
    check_execution(*state, EXECUTION_CHASE, &frame, 1);
    built_frame_free(&frame);
    built_frame_free(&step);
    free(blocks);
    free(plain);
}

static void assert_history(struct rig *rig, const uint8_t *plain, uint32_t position, uint64_t seed)
{
    const struct lz_frame *frame = rig_buffer(rig, "lz frames")->table;
    const uint32_t *pages = (const uint32_t *)rig_buffer(rig, "pages")->table + frame->history.first_page;
    uint32_t kept = (uint32_t)min_u64(position, frame->window), page_size = 1u << LZ_PAGE_BITS;
    uint8_t *ring = zeroed(frame->history_capacity, 1), *history = zeroed(kept, 1);
    for (uint32_t at = 0; at < kept; at += page_size)
        assert_int_equal(clEnqueueReadBuffer(rig->executor->queue, rig->device->resident.pages.buffer, CL_TRUE,
                                             (size_t)pages[at / page_size] * page_size, page_size, ring + at, 0, NULL,
                                             NULL),
                         CL_SUCCESS);
    for (uint32_t i = 0; i < kept; i++)
        history[i] = ring[(position - kept + i) % frame->history_capacity];
    assert_same_bytes(history, plain + position - kept, kept, seed);
    free(ring);
    free(history);
}

/* Slices that are smaller than the window wrap round the ring, and larger ones keep only their end. */
static void history_holds_the_last_window_after_every_slice(void **state)
{
    static const uint64_t slice_sizes[] = { 100 * KIB, 300 * KIB, 700 * KIB };
    struct rig *rig = *state;
    struct built_frame frame = frame_begin((struct frame_header){ .window_log = 19 });
    for (uint32_t i = 0; i < 40; i++)
        frame_add_random(&frame, 50001 + i, i);
    frame_end_valid(&frame);
    for (size_t seed = 0; seed < COUNT_OF(slice_sizes); seed++) {
        rig_begin(rig, EXECUTION_WALK);
        rig->batch->budget.limit.output = slice_sizes[seed];
        struct slice *slice = rig_add(rig, frame.bytes, frame.plain.size);
        uint32_t position = 0;
        while (!slice->last) {
            rig_seal(rig);
            rig_run_through(rig, KERNEL_NONE);
            rig_settle(rig, slice);
            assert_int_equal(slice->status, THAW_OK);
            position += slice->produced;
            assert_history(rig, frame.plain.data, position, seed);
            batch_begin(rig->batch, &(struct service_settings){ .batch_size = slice_sizes[seed] }, 64 * MIB);
            slice = batch_add(rig->batch, rig->items);
        }
        assert_in_range(position, MIB, frame.plain.size);
    }
    built_frame_free(&frame);
}

static void several_copies_share_one_dispatch(void **state)
{
    static const uint32_t sizes[] = { 1, COPY_TILE - 1, COPY_TILE, 33, COPY_TILE + 1, 5 * COPY_TILE + 7 };
    struct rig *rig = *state;
    struct plan *plan = &rig->batch->plan;
    struct sample source = sample_make(SAMPLE_RANDOM, 6 * COPY_TILE, 1);
    buffer_index copies[COUNT_OF(sizes)];
    rig_begin(rig, EXECUTION_AUTO);
    buffer_index stored = plan_add_buffer(
        plan, (struct buffer){ .kind = BUFFER_STORED, .shape = shape_of_bytes(source.size), .table = source.data });
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        struct buffer part = {
            .kind = BUFFER_ALIAS, .shape = shape_of_bytes(sizes[i]), .parent = stored, .offset_in_parent = 3 * i
        };
        copies[i] = plan_deliver(plan, plan_add_buffer(plan, part));
    }
    rig_seal(rig);
    assert_int_equal(rig->batch->binding.dispatches.count, 1);
    rig_run_through(rig, KERNEL_COPY_BUFFER);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct buffer padded = *plan_buffer(plan, copies[i]);
        padded.shape.count = round_up(sizes[i], BUFFER_ALIGNMENT);
        uint8_t *copy = rig_read(rig, &padded);
        assert_same_bytes(copy, source.data + 3 * i, sizes[i], i);
        for (size_t at = sizes[i]; at < padded.shape.count; at++)
            assert_int_equal(copy[at], RIG_FILLER);
        free(copy);
    }
    free(source.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(place_gives_blocks_their_positions_and_repeat_offsets),
        cmocka_unit_test(random_sequences),
        cmocka_unit_test(overlapping_matches_of_every_short_distance),
        cmocka_unit_test(chains_that_step_by_exactly_a_tile_or_a_block),
        cmocka_unit_test(a_chain_through_nearly_as_many_spans_as_a_batch_holds),
        cmocka_unit_test(history_holds_the_last_window_after_every_slice),
        cmocka_unit_test(several_copies_share_one_dispatch),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
