/* Measuring and planning LZ4 and Snappy, with no device. */
#include "cl/tokens/tables.h"
#include "daemon/device/driver/tuning.h"
#include "daemon/formats/batch.h"
#include "lib/framing/formats.h"
#include "tests/support/check.h"
#include "tests/support/token_streams.h"

static struct request request;

static struct sample compressed(enum sample_kind kind, size_t size, struct token_coding coding)
{
    struct sample plain = sample_make(kind, size, 1), input = token_compress(plain, coding);
    free(plain.data);
    return input;
}

static void assert_measures(enum thaw_format format, struct sample input, uint64_t size, enum thaw_size_kind kind)
{
    uint64_t decoded;
    enum thaw_size_kind found;
    assert_int_equal(measure_frames(format, input.data, input.size, &decoded, &found), THAW_OK);
    assert_int_equal(decoded, size);
    assert_int_equal(found, kind);
    free(input.data);
}

static void sizes_are_exact_where_headers_tell(void **state)
{
    (void)state;
    const enum thaw_format lz4 = THAW_FORMAT_LZ4, found = THAW_FORMAT_AUTO;
    struct sample block = compressed(SAMPLE_TEXT, 1000, (struct token_coding){ .format = THAW_FORMAT_LZ4_BLOCK });
    assert_measures(THAW_FORMAT_LZ4_BLOCK, block, 255 * block.size, THAW_SIZE_BOUND);
    assert_measures(found, compressed(SAMPLE_TEXT, 100000, (struct token_coding){ .format = lz4 }), 128 * KIB,
                    THAW_SIZE_BOUND);
    assert_measures(found, compressed(SAMPLE_RANDOM, 100000, (struct token_coding){ .format = lz4 }), 100000,
                    THAW_SIZE_EXACT);
    assert_measures(found, compressed(SAMPLE_TEXT, 100000, (struct token_coding){ lz4, .flags = LZ4_LEGACY }), 8 * MIB,
                    THAW_SIZE_BOUND);
    assert_measures(THAW_FORMAT_SNAPPY,
                    compressed(SAMPLE_TEXT, 100000, (struct token_coding){ .format = THAW_FORMAT_SNAPPY }), 100000,
                    THAW_SIZE_EXACT);
    assert_measures(found,
                    compressed(SAMPLE_MIXED, 200001, (struct token_coding){ .format = THAW_FORMAT_SNAPPY_FRAMED }),
                    200001, THAW_SIZE_EXACT);

    struct sample joined = { 0 },
                  frame = compressed(SAMPLE_TEXT, 70000, (struct token_coding){ lz4, .flags = LZ4_WITH_SIZE });
    for (uint32_t i = 0; i < 2; i++) {
        put_skippable_frame(&joined, 7);
        sample_append(&joined, frame.data, frame.size);
    }
    assert_measures(found, joined, 140000, THAW_SIZE_EXACT);
    free(frame.data);
}

/* Each prefix is a block of its own on the heap, so that a sanitiser sees any read past it. */
static void every_prefix_of_a_frame_is_truncated(void **state)
{
    (void)state;
    const struct token_coding codings[] = {
        { THAW_FORMAT_LZ4,
          .flags = LZ4_WITH_SIZE | LZ4_WITH_CHECKSUM | LZ4_WITH_BLOCK_CHECKSUMS | LZ4_WITH_DICTIONARY_ID },
        { THAW_FORMAT_LZ4, .flags = LZ4_LEGACY },
        { .format = THAW_FORMAT_SNAPPY_FRAMED },
    };
    const size_t whole_without_blocks[] = { 0, 4, 10 };
    for (size_t i = 0; i < COUNT_OF(codings); i++) {
        struct sample frame = compressed(SAMPLE_TEXT, 300, codings[i]);
        for (size_t size = 1; size < frame.size; size++) {
            uint8_t *prefix = malloc(size);
            uint64_t decoded;
            enum thaw_size_kind kind;
            assert_non_null(prefix);
            assert_int_equal(measure_frames(THAW_FORMAT_AUTO, memcpy(prefix, frame.data, size), size, &decoded, &kind),
                             size == whole_without_blocks[i] ? THAW_OK : THAW_E_TRUNCATED);
            free(prefix);
        }
        free(frame.data);
    }
}

static struct item item_for(enum thaw_format format, struct sample input, uint64_t room)
{
    return (struct item){ .request = &request,
                          .input = input.data,
                          .input_size = input.size,
                          .room = room,
                          .max_window = MAX_WINDOW,
                          .format = format };
}

static void seal(struct batch *batch)
{
    struct tuning tuning;
    struct launch_shape shapes[KERNEL_COUNT];
    assert_true(tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning));
    tuning_launch_shapes(&tuning, shapes);
    assert_int_equal(batch_seal(batch, shapes), THAW_OK);
}

static uint32_t count_dispatches(const struct batch *batch, enum kernel_id kernel)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < batch->binding.dispatches.count; i++)
        count += batch->binding.dispatches.at[i].kernel == kernel;
    return count;
}

static void all_the_formats_of_a_batch_are_executed_by_one_dispatch(void **state)
{
    struct batch *batch = *state;
    struct item items[500];
    struct sample plain = sample_make(SAMPLE_TEXT, 5000, 1),
                  inputs[5] = { sample_compress(plain, (struct sample_format){ 0 }) };
    const enum thaw_format ids[] = { THAW_FORMAT_ZSTD, THAW_FORMAT_LZ4, THAW_FORMAT_LZ4_BLOCK, THAW_FORMAT_SNAPPY,
                                     THAW_FORMAT_SNAPPY_FRAMED };
    for (size_t i = 1; i < COUNT_OF(ids); i++)
        inputs[i] = token_compress(plain, (struct token_coding){ .format = ids[i] });
    batch_begin(batch, &(struct service_settings){ 0 }, GIB);
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        items[i] = item_for(ids[i % COUNT_OF(ids)], inputs[i % COUNT_OF(ids)], plain.size);
        assert_true(batch_add(batch, &items[i])->last);
        assert_null(items[i].state);
    }
    seal(batch);
    assert_int_equal(count_dispatches(batch, KERNEL_LZ4_PARSE), 1);
    assert_int_equal(count_dispatches(batch, KERNEL_SNAPPY_PARSE), 1);
    assert_int_equal(count_dispatches(batch, KERNEL_LZ_WALK), 1);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        free(inputs[i].data);
    free(plain.data);
}

/* The planner reads no token, so any bytes stand for a block. */
static void no_block_outgrows_the_arena_or_a_dispatch(void **state)
{
    struct batch *batch = *state;
    const struct {
        uint64_t size, room, arena;
        bool is_cut;
        uint32_t rounds;
    } blocks[] = {
        { 2 * MIB, 4 * MIB, GIB, false, 1 },
        { 2 * MIB, 4 * MIB, SMALLEST_ARENA, true, 1 },
        { 12 * MIB, 16 * MIB, GIB, false, 3 + 3 },
        { 13 * MIB, 16 * MIB, GIB, true, 4 },
        { MIB, 4 * GIB, GIB, true, 4 },
        { 64 * MIB, 4 * GIB, SMALLEST_ARENA, true, 1 },
    };
    uint8_t *bytes = zeroed(64 * MIB, 1);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        struct item item = item_for(THAW_FORMAT_LZ4_BLOCK, (struct sample){ bytes, blocks[i].size }, blocks[i].room);
        batch_begin(batch, &(struct service_settings){ 0 }, blocks[i].arena);
        const struct slice *slice = batch_add(batch, &item);
        assert_int_equal(slice->status, THAW_OK);
        assert_int_equal(slice->pauses, blocks[i].is_cut);
        seal(batch);
        assert_in_range(batch->binding.arena_size, 0, blocks[i].arena);
        assert_int_equal(count_dispatches(batch, KERNEL_LZ4_PARSE), blocks[i].rounds);
        if (item.state)
            state_release(item.state);
    }
    free(bytes);
}

static void floods_of_nothing_are_cut_into_slices(void **state)
{
    struct batch *batch = *state;
    struct sample none = { (uint8_t[1]){ 0 }, 0 }, floods[3] = { 0 };
    struct token_coding coding = { .format = THAW_FORMAT_LZ4 };
    lz4_put_header(&floods[0], coding, 0);
    snappy_put_identifier(&floods[2]);
    for (uint32_t i = 0; i < 2 * LZ_MOST_SPANS; i++) {
        lz4_put_block(&floods[0], coding, none, true);
        lz4_put_header(&floods[1], coding, 0);
        lz4_put_end(&floods[1], coding, none);
        snappy_put_chunk(&floods[2], 0xFE, none, none);
    }
    for (size_t i = 0; i < COUNT_OF(floods); i++) {
        struct item item = item_for(THAW_FORMAT_AUTO, floods[i], 0);
        batch_begin(batch, &(struct service_settings){ 0 }, GIB);
        assert_false(batch_add(batch, &item)->last);
        assert_in_range(item.consumed, floods[i].size / 4, floods[i].size / 2);
        state_release(item.state);
        free(floods[i].data);
    }
}

static int make_batch(void **state)
{
    *state = batch_new();
    return *state ? 0 : -1;
}

static int free_batch(void **state)
{
    batch_free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_exact_where_headers_tell),
        cmocka_unit_test(every_prefix_of_a_frame_is_truncated),
        cmocka_unit_test(all_the_formats_of_a_batch_are_executed_by_one_dispatch),
        cmocka_unit_test(no_block_outgrows_the_arena_or_a_dispatch),
        cmocka_unit_test(floods_of_nothing_are_cut_into_slices),
    };
    return cmocka_run_group_tests(tests, make_batch, free_batch);
}
