/* Typed outputs, and the room that OpenZL asks of a stream. */
#include "tests/support/fixture.h"

#include <malloc.h>

/* The reference encoder's frame for CONTENT. */
static const uint8_t FRAME[] =
    "\xdb\xa5\xb1\xd7\x03\x84\x07\x06\x0d\x09\x07\x03\xb3\x05\x05\x00\x06\x05\x43\x01\x0b\x00\x00\x00\x00\x00\x04\x22"
    "\x06\x03\x08\x0c\x05\x03\x00\x02\x61\x62\x63\x64\x65\x66\x03\x00\x05\x6f\x6e\x65\x74\x68\x72\x65\x65\x01\x00\x00"
    "\x00\x02\x00\x00\x00\x70\x11\x01\x00\x68\x65\x6c\x6c\x6f\x3f\x80\x1e\xd7\x3b\xa0\xe6\xe4\x00";
static const char CONTENT[] = "hello"
                              "\1\0\0\0\2\0\0\0\x70\x11\1\0"
                              "onethree\3\0\0\0\0\0\0\0\5\0\0\0"
                              "abcdef";
static const struct thaw_output OUTPUTS[] = {
    { .type = THAW_OUTPUT_SERIAL, .width = 1, .count = 5, .offset = 0, .size = 5 },
    { .type = THAW_OUTPUT_NUMERIC, .width = 4, .count = 3, .offset = 5, .size = 12 },
    { .type = THAW_OUTPUT_STRING, .count = 3, .offset = 17, .size = 20, .lengths_offset = 25 },
    { .type = THAW_OUTPUT_STRUCT, .width = 3, .count = 2, .offset = 37, .size = 6 },
};

enum {
    FRAME_SIZE = sizeof FRAME - 1,
    CONTENT_SIZE = sizeof CONTENT - 1,
    OUTPUT_COUNT = COUNT_OF(OUTPUTS)
};

static const uint8_t *twice(void)
{
    static uint8_t frames[2 * FRAME_SIZE];
    memcpy(frames, FRAME, FRAME_SIZE);
    return (uint8_t *)memcpy(frames + FRAME_SIZE, FRAME, FRAME_SIZE) - FRAME_SIZE;
}

static void assert_outputs(const struct thaw_output *list, size_t count, bool decoded)
{
    for (size_t i = 0; i < count; i++) {
        struct thaw_output expected = OUTPUTS[i % OUTPUT_COUNT];
        uint64_t start = i / OUTPUT_COUNT * CONTENT_SIZE;
        expected.offset += start;
        expected.lengths_offset += expected.type == THAW_OUTPUT_STRING ? start : 0;
        if (!decoded && (expected.type == THAW_OUTPUT_NUMERIC || expected.type == THAW_OUTPUT_STRUCT))
            expected.count = expected.width = 0;
        assert_memory_equal(&list[i], &expected, sizeof expected);
    }
}

static void headers_give_the_sizes(void **state)
{
    (void)state;
    struct thaw_output list[2 * OUTPUT_COUNT] = { 0 };
    size_t count;
    assert_ok(thaw_decoded_outputs(twice(), 2 * (size_t)FRAME_SIZE, THAW_FORMAT_AUTO, list, 7, &count));
    assert_int_equal(count, 2 * OUTPUT_COUNT);
    assert_outputs(list, 7, false);
    assert_int_equal(list[7].size, 0);
    assert_ok(thaw_decoded_outputs(FRAME, FRAME_SIZE, THAW_FORMAT_OPENZL, NULL, 0, &count));
    assert_int_equal(count, OUTPUT_COUNT);

    uint64_t size;
    uint32_t kind;
    assert_ok(thaw_decoded_size(FRAME, FRAME_SIZE, THAW_FORMAT_AUTO, &size, &kind));
    assert_true(size == CONTENT_SIZE && kind == THAW_SIZE_EXACT);
    for (size_t cut = 0; cut < FRAME_SIZE; cut++)
        assert_status(thaw_decoded_outputs(FRAME, cut, THAW_FORMAT_OPENZL, list, 1, &count), THAW_E_TRUNCATED);
    assert_status(thaw_decoded_outputs(FRAME, sizeof FRAME, THAW_FORMAT_AUTO, list, 1, &count), THAW_E_TRAILING_DATA);
    assert_ok(thaw_decoded_outputs("\x28\xb5\x2f\xfd", 4, THAW_FORMAT_AUTO, list, 1, &count));
    assert_int_equal(count, 0);
    assert_status(thaw_decoded_size("\xdc\xa5\xb1\xd7\0\1\1\0", 8, THAW_FORMAT_AUTO, &size, &kind), THAW_E_VERSION);
    assert_error_mentions("version (it is 28;");
}

static void details_are_worded(void **state)
{
    (void)state;
    char text[100];
    assert_string_equal(thaw_strerror_detail(THAW_E_CODEC_DATA, 24, text, sizeof text),
                        "corrupt data in a codec's stream (codec 24)");
    assert_string_equal(thaw_strerror_detail(THAW_E_CHECKSUM, 24, text, sizeof text), "checksum mismatch");
    assert_string_equal(thaw_strerror_detail(THAW_E_WINDOW, 1, text, 4), "the");
}

static void one_call_lists_the_outputs(void **state)
{
    const struct fixture *fixture = *state;
    struct thaw_result result = { .struct_size = sizeof result };
    struct thaw_outputs outputs;
    assert_ok(thaw_decode_typed(fixture->client, twice(), 2 * (size_t)FRAME_SIZE, NULL, SIZE_MAX, &result, &outputs));
    assert_int_equal(result.size, 2 * CONTENT_SIZE);
    assert_memory_equal((char *)result.output + CONTENT_SIZE, CONTENT, CONTENT_SIZE);
    assert_int_equal(outputs.count, 2 * OUTPUT_COUNT);
    assert_outputs(outputs.list, outputs.count, true);
    thaw_free(fixture->client, result.output); /* the list is left for thaw_disconnect */

    assert_status(thaw_decode_typed(fixture->client, FRAME, FRAME_SIZE - 1, NULL, SIZE_MAX, &result, &outputs),
                  THAW_E_TRUNCATED);
    assert_true(!outputs.list && outputs.count == 0);
}

/* Typed, untyped, damaged and typed again, so that each result must find its own outputs in the reply. */
static uint64_t submit_mixture(thaw_client *client, const struct frame *untyped, uint8_t *memory)
{
    struct frame typed = { { NULL, 2 * (size_t)CONTENT_SIZE }, { (uint8_t *)twice(), FRAME_SIZE } };
    struct thaw_item items[] = { item_for(&typed, memory, 0), item_for(untyped, memory + 100, 1),
                                 item_for(&typed, memory + 200, 2), item_for(&typed, memory + 300, 3) };
    items[2].input_size = 2 * FRAME_SIZE - 1;
    items[3].input_size = 2 * (size_t)FRAME_SIZE;
    uint64_t submission;
    assert_ok(thaw_submit(client, items, COUNT_OF(items), &submission));
    return submission;
}

static void check_and_free(thaw_client *client, const struct thaw_result *result, struct thaw_outputs outputs)
{
    static const size_t counts[] = { OUTPUT_COUNT, 0, 0, 2 * (size_t)OUTPUT_COUNT };
    assert_status(result->status, result->tag == 2 ? THAW_E_TRUNCATED : THAW_OK);
    assert_int_equal(outputs.count, counts[result->tag]);
    assert_int_equal(outputs.list != NULL, outputs.count > 0);
    assert_outputs(outputs.list, outputs.count, true);
    if (outputs.count > 0)
        assert_memory_equal(result->output, CONTENT, CONTENT_SIZE);
    thaw_free(client, outputs.list);
}

static void so_do_reaping_and_collecting(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame untyped = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    uint8_t *memory = must_alloc(client, 800);
    struct thaw_result results[4] = { { .struct_size = sizeof results[0] } };
    struct thaw_outputs outputs[4];
    submit_mixture(client, &untyped, memory);
    uint64_t second = submit_mixture(client, &untyped, memory + 400);
    assert_status(thaw_collect(client, second, results, outputs, 3, -1), THAW_E_INVALID);
    assert_ok(thaw_collect(client, second, results, outputs, 4, -1));
    for (size_t i = 0; i < 4; i++) {
        assert_ptr_equal(results[i].output, memory + 400 + 100 * i);
        check_and_free(client, &results[i], outputs[i]);
    }
    assert_status(thaw_collect(client, second, results, outputs, 4, -1), THAW_E_INVALID);
    for (size_t left = 4, count; left > 0; left -= count) {
        assert_ok(thaw_reap_typed(client, results, outputs, 3, -1, &count));
        for (size_t i = 0; i < count; i++)
            check_and_free(client, &results[i], outputs[i]);
    }
    frame_free(untyped);
}

static void the_first_release_s_calls_keep_nothing(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame untyped = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    struct frame typed = { { (uint8_t *)CONTENT, CONTENT_SIZE }, { (uint8_t *)FRAME, FRAME_SIZE } };
    uint8_t *memory = must_alloc(client, 400);
    size_t settled = 0;
    for (int round = 0; round < 120; round++) {
        settled = round == 20 ? mallinfo2().uordblks : settled;
        assert_true(decodes(client, &typed, NULL));
        submit_mixture(client, &untyped, memory);
        for (int i = 0; i < 4; i++)
            reap_one(client);
    }
    assert_true(mallinfo2().uordblks < settled + 100 * sizeof OUTPUTS);
    frame_free(untyped);
}

static void append_varint(struct sample *frame, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        sample_append(frame, &(uint8_t){ (uint8_t)(value | 0x80) }, 1);
    sample_append(frame, &(uint8_t){ (uint8_t)value }, 1);
}

/* The halves of the content are two stored outputs. Each claims to be of the declared size. */
static struct sample two_outputs(struct sample content, uint64_t declared)
{
    struct sample frame = { 0 };
    size_t half = content.size / 2;
    sample_append(&frame, "\xdb\xa5\xb1\xd7\0\2", 6);
    const uint64_t numbers[] = { declared + 1, declared + 1, 1, 2, half, half };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        append_varint(&frame, numbers[i]);
    sample_append(&frame, content.data + half, half);
    sample_append(&frame, content.data, half);
    sample_append(&frame, "", 1);
    return frame;
}

/* Returns the last status. */
static int stream_in_small_steps(thaw_client *client, struct frame frame, struct thaw_progress *progress)
{
    thaw_stream *stream;
    assert_ok(thaw_stream_open(client, NULL, &stream));
    uint8_t *room = must_alloc(client, MIB);
    int status = THAW_OK;
    size_t read = 0, written = 0;
    for (*progress = (struct thaw_progress){ .struct_size = sizeof *progress };
         status == THAW_OK && !(progress->flags & THAW_PROGRESS_FINISHED); read += progress->consumed) {
        size_t size = min_u64(frame.packed.size - read, 3 * MIB);
        status = thaw_stream_decode(stream, frame.packed.data + read, size, room, MIB,
                                    read + size == frame.packed.size ? THAW_STREAM_END : 0, progress);
        assert_true(progress->produced <= frame.plain.size - written);
        assert_int_equal(memcmp(room, frame.plain.data + written, progress->produced), 0);
        written += progress->produced;
    }
    assert_true(status != THAW_OK || written == frame.plain.size);
    thaw_stream_close(stream);
    thaw_free(client, room);
    return status;
}

static void a_stream_finds_room_for_a_whole_frame(void **state)
{
    struct frame frame = { .plain = sample_make(SAMPLE_RANDOM, 40 * MIB, 1) };
    frame.packed = two_outputs(frame.plain, frame.plain.size / 2);
    struct thaw_progress progress;
    assert_ok(stream_in_small_steps(((struct fixture *)*state)->client, frame, &progress));
    frame_free(frame);
}

static void but_no_more_than_for_a_window(void **state)
{
    struct frame frame = { .plain = sample_make(SAMPLE_RANDOM, 100, 1) };
    frame.packed = two_outputs(frame.plain, 3 * GIB / 2);
    struct thaw_progress progress;
    assert_status(stream_in_small_steps(((struct fixture *)*state)->client, frame, &progress), THAW_E_WINDOW);
    assert_int_equal(progress.detail, 3 * GIB);
    assert_true(mapped_region_bytes() < GIB);
    frame_free(frame);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headers_give_the_sizes),
        cmocka_unit_test(details_are_worded),
        cmocka_unit_test(one_call_lists_the_outputs),
        cmocka_unit_test(so_do_reaping_and_collecting),
        cmocka_unit_test(the_first_release_s_calls_keep_nothing),
        cmocka_unit_test(a_stream_finds_room_for_a_whole_frame),
        cmocka_unit_test(but_no_more_than_for_a_window),
    };
    return run_on_engines(tests, COUNT_OF(tests), "opencl");
}
