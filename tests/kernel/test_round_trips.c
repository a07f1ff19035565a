/* Valid frames through the whole service, on each execution path, with large batches and with small ones. */
#include "tests/support/check.h"
#include "tests/support/service_rig.h"

#define SMALL_BATCH (256 * KIB)

static struct service_settings settings;

/* Items that are decoded in one request. Each one's seed is its index. */
struct trips {
    struct order order;
    struct sample plains[256];
};

/* Takes over the plain bytes. */
static struct item *add_frame(struct trips *trips, struct sample frame, struct sample plain)
{
    uint32_t index = trips->order.items.count;
    assert_in_range(index, 0, COUNT_OF(trips->plains) - 1);
    trips->plains[index] = plain;
    struct item *item = order_add(&trips->order, frame, plain.size + index % 2 * 1000);
    free(frame.data);
    return item;
}

static struct item *add_sample(struct trips *trips, enum sample_kind kind, size_t size, struct sample_format format)
{
    struct sample plain = sample_make(kind, size, trips->order.items.count);
    return add_frame(trips, sample_compress(plain, format), plain);
}

static void check_trips(struct trips *trips, struct service *service)
{
    order_run(&trips->order, service);
    for (uint32_t i = 0; i < trips->order.items.count; i++) {
        assert_decoded(&trips->order.items.at[i], trips->plains[i], i);
        free(trips->plains[i].data);
    }
    order_free(&trips->order);
}

static void every_kind_of_data_at_many_levels_and_sizes(void **state)
{
    static const int levels[] = { -5, 1, 3, 7, 13, 19 };
    static const size_t sizes[] = { 0, 1, 2, 63, 255, 256, 4096, 65791, 65792, 131071, 131072, 131073 };
    struct trips trips = { 0 };
    for (size_t i = 0; i < SAMPLE_KINDS * COUNT_OF(sizes); i++) {
        size_t kind = i / COUNT_OF(sizes);
        struct sample_format format = { .level = levels[(i + kind) % COUNT_OF(levels)],
                                        .checksum = (i + kind) & 1,
                                        .no_content_size = (i + kind) & 2 };
        add_sample(&trips, (enum sample_kind)kind, sizes[i % COUNT_OF(sizes)], format);
    }
    check_trips(&trips, *state);
}

/* Flushed blocks are small, so they use predefined tables and repeat earlier ones, even from earlier slices. */
static void flushed_frames(void **state)
{
    static const size_t steps[] = { 7, 100, 1000, 4097, 30000 };
    struct trips trips = { 0 };
    for (size_t i = 0; i < 2 * COUNT_OF(steps); i++)
        add_sample(&trips, i % 2 ? SAMPLE_MIXED : SAMPLE_TEXT, min_u64(150 * steps[i / 2], 400000),
                   (struct sample_format){ .level = 5, .flush_every = steps[i / 2], .no_content_size = i & 2 });
    check_trips(&trips, *state);
}

static void long_frames_and_windows_that_wrap(void **state)
{
    static const int window_logs[] = { 10, 17, 18, 19, 22 };
    struct trips trips = { 0 };
    uint64_t batches = service_counter(*state, "batches");
    for (size_t i = 0; i < COUNT_OF(window_logs); i++)
        add_sample(&trips, SAMPLE_MIXED, 1300000,
                   (struct sample_format){ .window_log = window_logs[i], .checksum = i % 2, .no_content_size = i < 2 });
    check_trips(&trips, *state);
    if (settings.batch_size)
        assert_in_range(service_counter(*state, "batches") - batches, 15, 100);
}

static void append_skippable(struct sample *input, uint32_t size)
{
    append_number(input, 0x184D2A50 + size % 16, 4);
    append_number(input, size, 4);
    for (uint32_t i = 0; i < size; i++)
        append_number(input, i, 1);
}

static struct sample concatenate(struct sample *plain, unsigned frames)
{
    struct sample input = { 0 };
    *plain = (struct sample){ zeroed(0, 1), 0 };
    for (unsigned i = 0; i < frames; i++) {
        struct sample part = sample_make(SAMPLE_MIXED, i % 5 == 1 ? 330000 : i % 5 * 777, i);
        struct sample frame = sample_compress(
            part, (struct sample_format){ .checksum = i % 3, .no_content_size = i % 2, .flush_every = 50000 });
        if (i % 2 == 0)
            append_skippable(&input, 21 * i);
        sample_append(&input, frame.data, frame.size);
        sample_append(plain, part.data, part.size);
        free(part.data);
        free(frame.data);
    }
    append_skippable(&input, 3);
    return input;
}

static void concatenated_and_skippable_frames(void **state)
{
    struct trips trips = { 0 };
    for (unsigned frames = 0; frames <= 12; frames += 6) {
        struct sample plain = { 0 }, input = concatenate(&plain, frames);
        add_frame(&trips, input, plain);
    }
    check_trips(&trips, *state);
}

/* The raw dictionary takes two pages, and the plain bytes quote it across their border. */
static void trained_and_raw_dictionaries(void **state)
{
    struct sample dictionaries[] = { sample_dictionary(8 * KIB, 1), sample_make(SAMPLE_RANDOM, 300000, 2) };
    struct memory memories[2] = { 0 };
    struct trips trips = { 0 };
    for (size_t i = 0; i < 24; i++) {
        size_t which = i / 3 % 2;
        memories[which].base = dictionaries[which].data;
        memories[which].size = dictionaries[which].size;
        struct sample plain = sample_make(SAMPLE_TEXT, i % 9 == 8 ? 600000 : 40 * i * i, i);
        sample_append(&plain, dictionaries[1].data + 256 * KIB - 1000 - i, 2000 * which);
        struct sample frame = sample_compress(
            plain, (struct sample_format){ .level = 1 + (int)i / 4, .dictionary = &dictionaries[which] });
        add_frame(&trips, frame, plain)->dictionary = &memories[which];
    }
    check_trips(&trips, *state);
    for (size_t i = 0; i < 2; i++) {
        memory_release_attachments(&memories[i]);
        free(dictionaries[i].data);
    }
}

static void the_largest_window_has_wide_offsets(void **state)
{
    struct trips trips = { 0 };
    struct built_frame frame = frame_at_random((struct frame_header){ .window_log = 31 }, 40, 1000, 0);
    assert_in_range(frame.plain.size, 2 * SMALL_BATCH, 8 * MIB);
    add_frame(&trips, frame.bytes, frame.plain);
    check_trips(&trips, *state);
}

static struct built_frame reach_past_a_small_window(uint32_t distance)
{
    struct built_frame frame = frame_begin((struct frame_header){ .window_log = 10 });
    for (uint32_t i = 0; i < 400; i++)
        frame_add_random(&frame, KIB, i);
    frame_add_match(&frame, distance, 1000);
    frame_end_valid(&frame);
    return frame;
}

static void an_offset_may_pass_a_small_window_by_up_to_a_page(void **state)
{
    struct trips trips = { 0 };
    static const uint32_t distances[] = { KIB, KIB + 1, 256 * KIB };
    for (size_t i = 0; i < COUNT_OF(distances); i++) {
        struct built_frame frame = reach_past_a_small_window(distances[i]);
        add_frame(&trips, frame.bytes, frame.plain);
    }
    check_trips(&trips, *state);

    struct built_frame frame = reach_past_a_small_window(256 * KIB + 1);
    struct order order = { 0 };
    order_add(&order, frame.bytes, frame.plain.size);
    order_run(&order, *state);
    assert_int_equal(order.items.at->status, THAW_E_OFFSET);
    order_free(&order);
    built_frame_free(&frame);
}

/* Returns the number of frames that ended. */
static uint64_t feed_in_odd_pieces(struct service *service, struct sample input, struct sample *output, uint64_t seed)
{
    struct feed feed = { 0 };
    uint64_t frames = 0, wanted = 0;
    for (size_t at = 0; at < input.size || wanted > 0;) {
        uint32_t largest = sample_random(&seed) % 3 ? 150000 : 9;
        struct sample piece = { input.data + at, min_u64(1 + sample_random(&seed) % largest, input.size - at) };
        struct order order = { 0 };
        struct item *item = order_add(&order, piece, wanted + sample_random(&seed) % (seed & 1 << 20 ? 700001 : 1001));
        item->feed = &feed;
        item->more_input = at + piece.size < input.size;
        order_run(&order, service);
        assert_int_equal(item->status, THAW_OK);
        assert_true(item->consumed > 0 || item->size > 0 || item->room_wanted > item->room);
        sample_append(output, item->output, item->size);
        at += item->consumed;
        frames += item->frames;
        wanted = item->room_wanted;
        order_free(&order);
    }
    assert_null(feed.state);
    return frames;
}

static void a_stream_in_odd_pieces_with_odd_rooms(void **state)
{
    struct sample plain = { 0 }, input = concatenate(&plain, 7);
    for (uint64_t seed = 0; seed < 3; seed++) {
        struct sample output = { zeroed(0, 1), 0 };
        assert_int_equal(feed_in_odd_pieces(*state, input, &output, seed), 7);
        assert_int_equal(output.size, plain.size);
        assert_same_bytes(output.data, plain.data, plain.size, seed);
        free(output.data);
    }
    free(plain.data);
    free(input.data);
}

static void too_little_room_is_answered_with_the_size_or_a_bound(void **state)
{
    struct sample plain = sample_make(SAMPLE_TEXT, 5 * LARGEST_BLOCK + 10000, 1);
    struct sample exact = sample_compress(plain, (struct sample_format){ 0 });
    struct sample bounded = sample_compress(plain, (struct sample_format){ .no_content_size = true });
    const uint64_t rooms[] = { 0, 1000, 300000, plain.size - 1 };
    struct order order = { 0 };
    for (size_t i = 0; i < 2 * COUNT_OF(rooms); i++)
        order_add(&order, i % 2 ? bounded : exact, rooms[i / 2]);
    order_add(&order, bounded, plain.size);
    order_run(&order, *state);
    for (size_t i = 0; i < 2 * COUNT_OF(rooms); i++) {
        assert_int_equal(order.items.at[i].status, THAW_E_NO_ROOM);
        assert_int_equal(order.items.at[i].size_kind, i % 2 ? THAW_SIZE_BOUND : THAW_SIZE_EXACT);
        assert_int_equal(order.items.at[i].size, i % 2 ? 6 * LARGEST_BLOCK : plain.size);
    }
    assert_decoded(&VECTOR_LAST(order.items), plain, 1);
    order_free(&order);
    free(plain.data);
    free(exact.data);
    free(bounded.data);
}

static int start(void **state)
{
    *state = service_for_test(&settings);
    return 0;
}

static int stop(void **state)
{
    return service_stop(*state) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_data_at_many_levels_and_sizes),
        cmocka_unit_test(flushed_frames),
        cmocka_unit_test(long_frames_and_windows_that_wrap),
        cmocka_unit_test(concatenated_and_skippable_frames),
        cmocka_unit_test(trained_and_raw_dictionaries),
        cmocka_unit_test(the_largest_window_has_wide_offsets),
        cmocka_unit_test(an_offset_may_pass_a_small_window_by_up_to_a_page),
        cmocka_unit_test(a_stream_in_odd_pieces_with_odd_rooms),
        cmocka_unit_test(too_little_room_is_answered_with_the_size_or_a_bound),
    };
    const struct {
        const char *name;
        struct service_settings settings;
    } variants[] = {
        { "walk", { .execution = EXECUTION_WALK } },
        { "chase", { .execution = EXECUTION_CHASE } },
        { "walk, in slices", { .execution = EXECUTION_WALK, .batch_size = SMALL_BATCH, .batches_in_flight = 4 } },
        { "chase, in slices", { .execution = EXECUTION_CHASE, .batch_size = SMALL_BATCH, .batches_in_flight = 4 } },
        { "both in one batch, with small groups",
          { .walk_limit = 100000, .group_size = 32, .local_memory = 32 * KIB } },
    };
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        print_message("%s\n", variants[i].name);
        settings = variants[i].settings;
        failures += cmocka_run_group_tests(tests, start, stop);
    }
    return failures > 0;
}
