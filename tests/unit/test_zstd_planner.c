/* Planning and settling zstd batches, and the planners' short cuts, with no device. */
#include "cl/common/binding.h"
#include "cl/lz/records.h"
#include "cl/zstd/tables.h"
#include "daemon/device/driver/tuning.h"
#include "daemon/formats/batch.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"
#include "tests/support/frames.h"

enum {
    ITEMS = 1000
};

static struct request request;
static struct item items[ITEMS];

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

static struct item item_for(struct sample input, uint64_t room)
{
    return (struct item){
        .request = &request, .input = input.data, .input_size = input.size, .room = room, .max_window = MAX_WINDOW
    };
}

static void seal(struct batch *batch)
{
    struct tuning tuning;
    struct launch_shape shapes[KERNEL_COUNT];
    assert_true(tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning));
    tuning_launch_shapes(&tuning, shapes);
    assert_int_equal(batch_seal(batch, shapes), THAW_OK);
}

static void plan_copies(struct batch *batch, enum execution_path path, struct sample frame, uint32_t count)
{
    batch_begin(batch, &(struct service_settings){ .execution = path }, GIB);
    for (uint32_t i = 0; i < count; i++) {
        items[i] = item_for(frame, 5000);
        assert_true(batch_add(batch, &items[i])->last);
    }
    seal(batch);
}

static struct sample small_frame(void)
{
    struct sample plain = sample_make(SAMPLE_TEXT, 5000, 1);
    struct sample frame = sample_compress(plain, (struct sample_format){ .checksum = true });
    free(plain.data);
    return frame;
}

static void a_thousand_frames_take_as_many_dispatches_as_ten(void **state)
{
    struct batch *batch = *state;
    struct sample frame = small_frame();
    for (enum execution_path path = EXECUTION_AUTO; path <= EXECUTION_CHASE; path++) {
        plan_copies(batch, path, frame, 10);
        uint32_t dispatches = batch->binding.dispatches.count;
        assert_int_equal(dispatches, path == EXECUTION_CHASE ? 5 + LZ_CHASE_ROUNDS : 5);
        plan_copies(batch, path, frame, ITEMS);
        assert_int_equal(batch->binding.dispatches.count, dispatches);
        assert_int_equal(VECTOR_LAST(batch->binding.dispatches).elements, ITEMS);
        assert_int_equal(batch->binding.first_late, 2);
    }
    free(frame.data);
}

/* Plans the whole input in the smallest arena. Returns the number of batches. */
static unsigned plan_within_limit(struct batch *batch, enum execution_path path, struct sample input)
{
    struct item item = item_for(input, UINT64_MAX);
    unsigned batches = 0;
    for (bool last = false; !last; batches++) {
        batch_begin(batch, &(struct service_settings){ .execution = path }, SMALLEST_ARENA);
        const struct slice *slice = batch_add(batch, &item);
        assert_int_equal(slice->status, THAW_OK);
        last = slice->last;
        seal(batch);
        assert_in_range(batch->binding.arena_size, 0, SMALLEST_ARENA);
    }
    assert_int_equal(item.consumed, input.size);
    if (item.state)
        state_release(item.state);
    return batches;
}

static struct sample repeated(const char *head, size_t head_size, const char *unit, size_t unit_size, size_t count)
{
    struct sample input = { zeroed(head_size + unit_size * count, 1), head_size + unit_size * count };
    memcpy(input.data, head, head_size);
    for (size_t i = 0; i < count; i++)
        memcpy(input.data + head_size + i * unit_size, unit, unit_size);
    return input;
}

#define BYTES(text) (text), sizeof(text) - 1
#define WIDE_FRAME "\x28\xB5\x2F\xFD\x00\xA8"

/* Each unit is a few bytes that ask for as much of one kind of memory as they can. */
static void hostile_inputs_stay_within_the_arena_limit(void **state)
{
    struct sample inputs[] = {
        repeated(BYTES(WIDE_FRAME), BYTES("\x00\x00\x00"), 150000), /* empty blocks */
        repeated(BYTES(WIDE_FRAME), BYTES("\x02\x00\x10x"), 3000),  /* RLE blocks */
        repeated(BYTES(WIDE_FRAME), BYTES("\x4C\x00\x00\x00\xFF\xAA\x2B\x54\x00\x00\x00\x01"),
                 500), /* zero-bit sequences */
        repeated(BYTES(WIDE_FRAME), BYTES("\x84\x00\x00\x0E\x00\xA0\x02\x00ten bytes.\x00"), 500), /* coded literals */
        repeated(BYTES(""), BYTES(WIDE_FRAME "\x01\x00\x00"), 100000),                             /* empty frames */
        repeated(BYTES(""), BYTES(WIDE_FRAME "\x3D\x00\x00\x00\x01\x54\x00\x00\x00\x01"), 1000),   /* loose bounds */
        repeated(BYTES(""), BYTES("\x50\x2A\x4D\x18\x00\x00\x00\x00"), 150000), /* skippable frames */
    };
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        if (i < 4)
            sample_append(&inputs[i], BYTES("\x01\x00\x00"));
        for (enum execution_path path = EXECUTION_AUTO; path <= EXECUTION_CHASE; path++)
            assert_in_range(plan_within_limit(*state, path, inputs[i]), 2, 300);
        free(inputs[i].data);
    }
}

/* The rounds of the chase are fixed, and suffice only for so many. */
static void no_batch_has_more_spans_than_the_chase_can_finish(void **state)
{
    struct batch *batch = *state;
    struct sample input = repeated(BYTES(WIDE_FRAME), BYTES("\x08\x00\x00x"), 2 * (size_t)LZ_MOST_SPANS);
    struct item item = item_for(input, GIB);
    batch_begin(batch, &(struct service_settings){ .execution = EXECUTION_CHASE }, GIB);
    assert_false(batch_add(batch, &item)->last);
    assert_in_range(item.consumed / 4 - 1, LZ_MOST_SPANS / 2, LZ_MOST_SPANS);
    assert_null(batch_add(batch, &item));
    state_release(item.state);
    free(input.data);
}

static struct slice settle_with(struct batch *batch, struct zstd_frame_result result, uint32_t generation)
{
    struct slice slice = *batch->slices.at;
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++)
        if (batch->plan.buffers.at[i].report)
            memcpy(batch->plan.buffers.at[i].report, &result, sizeof result);
    slice_settle(batch->planners[slice.format], &slice, generation, NULL);
    return slice;
}

static void a_result_counts_only_with_its_own_generation_and_a_possible_size(void **state)
{
    const struct {
        uint32_t verdict, size;
        enum thaw_status status;
    } cases[] = {
        { make_verdict(7, THAW_OK), 5000, THAW_OK },
        { make_verdict(6, THAW_OK), 5000, THAW_E_DEVICE },
        { make_verdict(6, THAW_E_OFFSET), 5000, THAW_E_DEVICE },
        { 0, 5000, THAW_E_DEVICE },
        { make_verdict(7, THAW_E_OFFSET), 5000, THAW_E_OFFSET },
        { make_verdict(7, THAW_OK), 5001, THAW_E_DEVICE },
        { make_verdict(7, THAW_OK), 4999, THAW_E_CONTENT_SIZE },
    };
    struct sample frame = small_frame();
    plan_copies(*state, EXECUTION_WALK, frame, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slice slice =
            settle_with(*state, (struct zstd_frame_result){ .verdict = cases[i].verdict, .size = cases[i].size }, 7);
        assert_int_equal(slice.status, cases[i].status);
        assert_int_equal(slice.produced, slice.status == THAW_OK ? 5000 : 0);
    }
    free(frame.data);
}

static const struct slice *plan_alone(struct batch *batch, struct item *item)
{
    batch_begin(batch, &(struct service_settings){ 0 }, GIB);
    const struct slice *slice = batch_add(batch, item);
    seal(batch);
    if (item->state)
        state_release(item->state);
    return slice;
}

static void expect_same_tables(const struct batch *one, const struct batch *other)
{
    assert_memory_equal(&one->budget.used, &other->budget.used, sizeof one->budget.used);
    assert_memory_equal(one->kinds_output, other->kinds_output, sizeof one->kinds_output);
    assert_int_equal(one->plan.buffers.count, other->plan.buffers.count);
    for (uint32_t i = 0; i < one->plan.buffers.count; i++) {
        const struct buffer *x = &one->plan.buffers.at[i], *y = &other->plan.buffers.at[i];
        assert_int_equal(shape_bytes(x->shape), shape_bytes(y->shape));
        if (x->table && y->table)
            assert_memory_equal(x->table, y->table, shape_bytes(x->shape));
    }
}

/* The copy of the class has to last as long as the batch. */
static void forbid_short_cut(struct planner *planner, struct planner_class *copy)
{
    *copy = *planner->class;
    assert_non_null(copy->add_short_item);
    copy->add_short_item = NULL;
    planner->class = copy;
}

/* Returns the status. */
static enum thaw_status expect_same_plans(struct batch *one, struct batch *other, struct item item)
{
    items[0] = items[1] = item;
    const struct slice *a = plan_alone(one, &items[0]), *b = plan_alone(other, &items[1]);
    assert_int_equal(a->status, b->status);
    assert_int_equal(a->capacity, b->capacity);
    assert_int_equal(a->last, b->last);
    if (a->status == THAW_OK && a->part_count > 0) {
        const struct part *x = one->planners[a->format]->parts.at, *y = other->planners[b->format]->parts.at;
        assert_int_equal(x->content_size, y->content_size);
        assert_int_equal(x->device_verifies, y->device_verifies);
        assert_memory_equal(x->own, y->own, sizeof x->own);
        assert_true(x->checksum == y->checksum || item.flags & THAW_NO_CHECK);
    }
    assert_int_equal(items[0].detail, items[1].detail);
    expect_same_tables(one, other);
    return a->status;
}

/* On a frame of 5000 bytes, with each bit flipped, each length, and other limits. */
static void compare_short_cut_with_steps(struct batch *batch, enum thaw_format format, struct sample frame)
{
    struct batch *stepping = batch_new();
    struct item item = item_for(frame, 5000);
    item.format = format;
    struct planner_class class;
    forbid_short_cut(stepping->planners[format_index_of(&item)], &class);
    assert_int_equal(expect_same_plans(batch, stepping, item), THAW_OK);
    for (size_t bit = 0; bit < 8 * frame.size; bit++) {
        frame.data[bit / 8] ^= 1 << bit % 8;
        expect_same_plans(batch, stepping, item);
        frame.data[bit / 8] ^= 1 << bit % 8;
    }
    item.flags = THAW_NO_CHECK;
    for (item.max_window = 4999; item.max_window <= 5000; item.max_window++)
        for (item.room = 4999; item.room <= 5001; item.room++)
            expect_same_plans(batch, stepping, item);
    while (item.input_size-- > 0)
        expect_same_plans(batch, stepping, item);
    batch_free(stepping);
    free(frame.data);
}

static struct sample encoded_as(const struct format *format, struct sample plain)
{
    struct sample encoded = { zeroed(2 * plain.size, 1), 0 };
    encoded.size = format->encode(plain.data, plain.size, encoded.data, 2 * plain.size);
    return encoded;
}

static void short_cuts_plan_what_steps_do(void **state)
{
    struct sample plain = sample_make(SAMPLE_TEXT, 5000, 1);
    compare_short_cut_with_steps(*state, THAW_FORMAT_ZSTD, small_frame());
    for (enum thaw_format format = THAW_FORMAT_GZIP; format <= THAW_FORMAT_DEFLATE; format++)
        compare_short_cut_with_steps(*state, format,
                                     deflate_compress(plain, (struct deflate_coding){ .format = format, .level = 6 }));
    compare_short_cut_with_steps(*state, THAW_FORMAT_LZ4_BLOCK, encoded_as(&lz4_block_format, plain));
    compare_short_cut_with_steps(*state, THAW_FORMAT_SNAPPY, encoded_as(&snappy_format, plain));
    struct sample block = encoded_as(&lz4_block_format, plain), sized = { 0 };
    sample_append(&sized, BYTES("\x88\x13\x00\x00")); /* 5000 */
    sample_append(&sized, block.data, block.size);
    compare_short_cut_with_steps(*state, THAW_FORMAT_LZ4_SIZED, sized);
    free(block.data);
    free(plain.data);
}

/* As many as the batch takes. Returns how many of them went as alike. */
static uint32_t plan_in_series(struct batch *batch, struct service_settings settings, struct item *first,
                               uint32_t count)
{
    uint32_t alike = 0;
    batch_begin(batch, &settings, GIB);
    for (uint32_t i = 0; i < count && batch_add(batch, &first[i]); i = batch->slices.count)
        alike += batch_add_alike(batch, first + i + 1, count - i - 1);
    seal(batch);
    return alike;
}

static void expect_same_slices(const struct batch *one, const struct batch *other)
{
    assert_int_equal(one->slices.count, other->slices.count);
    for (uint32_t i = 0; i < one->slices.count; i++) {
        const struct slice *x = &one->slices.at[i], *y = &other->slices.at[i];
        assert_true(x->last && y->last && x->item->started);
        assert_int_equal(x->status, y->status);
        assert_int_equal(x->out, y->out);
        assert_int_equal(x->capacity, y->capacity);
        assert_int_equal(x->first_need, y->first_need);
        assert_int_equal(x->need_count, y->need_count);
        assert_int_equal(x->item->format_used, y->item->format_used);
        assert_int_equal(x->item->engine_used, y->item->engine_used);
    }
}

static void alike_items_plan_what_steps_do(void **state)
{
    enum {
        HALF = ITEMS / 2
    };
    struct sample text = sample_make(SAMPLE_TEXT, 5000, 1), noise = sample_make(SAMPLE_RANDOM, 3000, 1);
    struct sample trained = sample_dictionary(8000, 2);
    struct memory dictionaries[] = { { .base = trained.data, .size = trained.size },
                                     { .base = text.data, .size = text.size } };
    const struct sample frames[] = {
        small_frame(),
        sample_compress(noise, (struct sample_format){ 0 }),
        sample_compress(text, (struct sample_format){ .no_content_size = true }),
        sample_compress(text, (struct sample_format){ .flush_every = 1000 }),
        sample_compress(text, (struct sample_format){ .dictionary = &trained }),
        deflate_compress(text, (struct deflate_coding){ .format = THAW_FORMAT_GZIP, .level = 6 }),
    };
    struct batch *stepping = batch_new();
    struct planner_class classes[2];
    forbid_short_cut(stepping->planners[FORMAT_INDEX_zstd], &classes[0]);
    forbid_short_cut(stepping->planners[FORMAT_INDEX_gzip], &classes[1]);
    const struct service_settings settings[] = {
        { .execution = EXECUTION_AUTO }, { .execution = EXECUTION_CHASE }, { .walk_limit = 4000 }, { .batch_size = MIB }
    };
    uint64_t random = 1;
    for (size_t round = 0; round < COUNT_OF(settings); round++) {
        for (uint32_t i = 0, frame = 0; i < HALF; i++) {
            frame = sample_random(&random) % 4 ? frame : sample_random(&random) % COUNT_OF(frames);
            items[i] = item_for(frames[frame], 5000 + i % 2);
            items[i].dictionary = i / 20 % 3 < COUNT_OF(dictionaries) ? &dictionaries[i / 20 % 3] : NULL;
            items[HALF + i] = items[i];
        }
        assert_true(plan_in_series(*state, settings[round], items, HALF) > 50);
        assert_int_equal(plan_in_series(stepping, settings[round], items + HALF, HALF), 0);
        expect_same_slices(*state, stepping);
        expect_same_tables(*state, stepping);
    }
    batch_free(stepping);
    for (size_t i = 0; i < COUNT_OF(frames); i++)
        free(frames[i].data);
    for (size_t i = 0; i < COUNT_OF(dictionaries); i++)
        memory_release_attachments(&dictionaries[i]);
    free(text.data);
    free(noise.data);
    free(trained.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_thousand_frames_take_as_many_dispatches_as_ten, make_batch, free_batch),
        cmocka_unit_test_setup_teardown(hostile_inputs_stay_within_the_arena_limit, make_batch, free_batch),
        cmocka_unit_test_setup_teardown(no_batch_has_more_spans_than_the_chase_can_finish, make_batch, free_batch),
        cmocka_unit_test_setup_teardown(a_result_counts_only_with_its_own_generation_and_a_possible_size, make_batch,
                                        free_batch),
        cmocka_unit_test_setup_teardown(short_cuts_plan_what_steps_do, make_batch, free_batch),
        cmocka_unit_test_setup_teardown(alike_items_plan_what_steps_do, make_batch, free_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
