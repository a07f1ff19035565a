/* Streams, on each engine. With an argument, only on the engine that it names. */
#include "tests/support/fixture.h"

struct outcome {
    int status;
    size_t produced;
    uint64_t frames;
};

static thaw_stream *open_stream(const struct fixture *fixture)
{
    thaw_stream *stream;
    assert_ok(thaw_stream_open(fixture->client, &fixture->params, &stream));
    return stream;
}

/* Checks every byte, that every call gets somewhere, and that an error lasts. */
static struct outcome pump(const struct fixture *fixture, const struct frame *frame, size_t piece, size_t room,
                           bool shared)
{
    thaw_stream *stream = open_stream(fixture);
    uint8_t *output = shared ? must_alloc(fixture->client, room + 1) : malloc(room + 1);
    uint8_t *input = shared ? must_alloc(fixture->client, frame->packed.size) : frame->packed.data;
    memmove(input, frame->packed.data, frame->packed.size);
    output[room] = 0xA5;

    struct outcome outcome = { 0 };
    struct thaw_progress progress = { .struct_size = sizeof progress };
    for (size_t at = 0; outcome.status == THAW_OK && !(progress.flags & THAW_PROGRESS_FINISHED);
         at += progress.consumed) {
        size_t size = min_u64(piece, frame->packed.size - at);
        uint32_t flags = at + size == frame->packed.size ? THAW_STREAM_END : 0;
        outcome.status = thaw_stream_decode(stream, input + at, size, output, room, flags, &progress);
        assert_true(outcome.status != THAW_OK || progress.consumed > 0 || progress.produced > 0 ||
                    progress.flags & THAW_PROGRESS_FINISHED);
        assert_true(outcome.status != THAW_OK || progress.consumed == size ||
                    progress.flags & THAW_PROGRESS_MORE_OUTPUT);
        assert_true(progress.produced <= frame->plain.size - outcome.produced);
        assert_int_equal(memcmp(output, frame->plain.data + outcome.produced, progress.produced), 0);
        assert_true(progress.produced == 0 || progress.engine == fixture->params.engine);
        outcome.produced += progress.produced;
        outcome.frames += progress.frames;
    }
    assert_int_equal(output[room], 0xA5);
    assert_status(thaw_stream_decode(stream, NULL, 0, output, room, THAW_STREAM_END, &progress), outcome.status);
    assert_int_equal(progress.produced, 0);
    thaw_stream_close(stream);
    if (shared) {
        thaw_free(fixture->client, input);
        thaw_free(fixture->client, output);
    } else {
        free(output);
    }
    return outcome;
}

static void assert_streams(const struct fixture *fixture, const struct frame *frame, size_t piece, size_t room,
                           uint64_t frames)
{
    for (int shared = 0; shared < 2; shared++) {
        struct outcome outcome = pump(fixture, frame, piece, room, shared);
        assert_ok(outcome.status);
        assert_int_equal(outcome.produced, frame->plain.size);
        assert_int_equal(outcome.frames, frames);
    }
}

static void one_byte_in_and_one_byte_out(void **state)
{
    struct frame all = frame_make(SAMPLE_TEXT, 900, (struct sample_format){ .checksum = true, .flush_every = 300 });
    struct frame second = frame_make(SAMPLE_RUNS, 700, (struct sample_format){ .no_content_size = true });
    sample_append(&all.packed, "\x50\x2A\x4D\x18\x02\0\0\0hi", 10);
    sample_append(&all.packed, second.packed.data, second.packed.size);
    sample_append(&all.plain, second.plain.data, second.plain.size);
    assert_streams(*state, &all, 1, 1, 2);
    assert_streams(*state, &all, SIZE_MAX, 1, 2);
    assert_streams(*state, &all, 1, MIB, 2);
    frame_free(all);
    frame_free(second);
}

static void pieces_and_rooms_of_every_order(void **state)
{
    static const size_t pieces[] = { 5000, 200000, SIZE_MAX };
    static const size_t rooms[] = { 1000, 128 * KIB - 1, 128 * KIB, 300000, 4 * MIB };
    struct frame frame =
        frame_make(SAMPLE_MIXED, 1200000, (struct sample_format){ .checksum = true, .no_content_size = true });
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        for (size_t j = 0; j < COUNT_OF(rooms); j++)
            assert_streams(*state, &frame, pieces[i], rooms[j], 1);
    frame_free(frame);
}

static void output_before_a_fault_is_delivered(void **state)
{
    struct frame frame = frame_make(SAMPLE_TEXT, 400000, (struct sample_format){ 0 });
    struct frame cut = { frame.plain, { frame.packed.data, frame.packed.size - 1 } };
    struct outcome outcome = pump(*state, &cut, SIZE_MAX, 1000, false);
    assert_status(outcome.status, THAW_E_TRUNCATED);
    assert_true(outcome.produced >= 256 * KIB);

    sample_append(&frame.packed, "junk", 4);
    for (int shared = 0; shared < 2; shared++) {
        outcome = pump(*state, &frame, SIZE_MAX, shared ? MIB : 1000, shared);
        assert_status(outcome.status, THAW_E_TRAILING_DATA);
        assert_int_equal(outcome.produced, frame.plain.size);
    }
    frame_free(frame);
}

static void flags_wait_for_held_output(void **state)
{
    struct frame frame = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    thaw_stream *stream = open_stream(*state);
    struct thaw_progress progress = { .struct_size = sizeof progress };
    uint8_t output[100];
    assert_ok(thaw_stream_decode(stream, frame.packed.data, frame.packed.size, NULL, 0, 0, &progress));
    assert_int_equal(progress.consumed, frame.packed.size);
    assert_int_equal(progress.flags, THAW_PROGRESS_MORE_OUTPUT);
    assert_int_equal(progress.frames, 0);
    assert_ok(thaw_stream_decode(stream, NULL, 0, output, sizeof output, 0, &progress));
    assert_int_equal(progress.flags, THAW_PROGRESS_BETWEEN_FRAMES);
    assert_int_equal(progress.frames, 1);
    assert_memory_equal(output, frame.plain.data, sizeof output);

    assert_status(thaw_stream_decode(stream, output, 10, output + 9, 10, 0, &progress), THAW_E_OVERLAP);
    assert_status(thaw_stream_decode(stream, NULL, 0, output, 10, 2, &progress), THAW_E_INVALID);
    assert_ok(thaw_stream_decode(stream, NULL, 0, NULL, 0, THAW_STREAM_END, &progress));
    assert_int_equal(progress.flags, THAW_PROGRESS_BETWEEN_FRAMES | THAW_PROGRESS_FINISHED);
    assert_status(thaw_stream_decode(stream, "x", 1, output, 10, 0, &progress), THAW_E_INVALID);
    thaw_stream_close(stream);
    frame_free(frame);
}

static void buffers_in_regions_need_no_more_memory(void **state)
{
    struct fixture own = *(struct fixture *)*state;
    own.client = connect_to(own.socket);
    struct frame frame = frame_make(SAMPLE_RANDOM, MIB, (struct sample_format){ 0 });
    thaw_region *region;
    assert_ok(thaw_region_create(own.client, 4 * MIB, &region));
    uint8_t *input = memcpy(thaw_region_data(region), frame.packed.data, frame.packed.size), *output = input + 2 * MIB;
    size_t before = mapped_region_bytes();
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_ok(
        thaw_stream_decode(open_stream(&own), input, frame.packed.size, output, 2 * MIB, THAW_STREAM_END, &progress));
    assert_true(progress.flags & THAW_PROGRESS_FINISHED);
    assert_int_equal(memcmp(output, frame.plain.data, MIB), 0);
    assert_int_equal(mapped_region_bytes(), before);
    thaw_disconnect(own.client);
    frame_free(frame);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_byte_in_and_one_byte_out),           cmocka_unit_test(pieces_and_rooms_of_every_order),
        cmocka_unit_test(output_before_a_fault_is_delivered),     cmocka_unit_test(flags_wait_for_held_output),
        cmocka_unit_test(buffers_in_regions_need_no_more_memory),
    };
    return run_on_engines(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
