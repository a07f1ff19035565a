/* thaw_decode and thaw_decoded_size, on each engine. With an argument, only on the engine that it names. */
#include "tests/support/fixture.h"

static struct thaw_result decode(const struct fixture *fixture, struct sample input, size_t limit)
{
    struct thaw_result result = { .struct_size = sizeof result };
    int status = thaw_decode(fixture->client, input.data, input.size, &fixture->params, limit, &result);
    assert_int_equal(status, result.status);
    assert_int_equal(result.output != NULL, status == THAW_OK);
    return result;
}

static void inline_and_copied_inputs_decode(void **state)
{
    struct fixture *fixture = *state;
    static const size_t sizes[] = { 0, 1, 10000, 65500, 65536, 700000 };
    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        struct sample_format format = { .no_content_size = i & 1, .checksum = true };
        struct frame frame = frame_make(i & 2 ? SAMPLE_RANDOM : SAMPLE_TEXT, sizes[i / 4], format);
        assert_true(decodes(fixture->client, &frame, &fixture->params));
        frame_free(frame);
    }
}

static void input_in_a_region_decodes(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_MIXED, 300000, (struct sample_format){ 0 });
    struct frame shared = { frame.plain, { must_alloc(fixture->client, frame.packed.size), frame.packed.size } };
    memcpy(shared.packed.data, frame.packed.data, frame.packed.size);
    assert_true(decodes(fixture->client, &shared, &fixture->params));
    thaw_free(fixture->client, shared.packed.data);
    frame_free(frame);
}

static void output_grows_up_to_the_limit(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = { .plain = { calloc(1, 3000000), 3000000 } };
    for (int exact = 0; exact < 2; exact++) {
        frame.packed = sample_compress(frame.plain, (struct sample_format){ .no_content_size = !exact });
        struct thaw_result result = decode(fixture, frame.packed, frame.plain.size);
        assert_true(result_matches(&result, &frame));
        thaw_free(fixture->client, result.output);

        result = decode(fixture, frame.packed, frame.plain.size - 1);
        assert_status(result.status, THAW_E_NO_ROOM);
        assert_error_mentions("2999999");
        assert_true(result.size >= frame.plain.size);
        assert_true(!exact || (result.size_kind == THAW_SIZE_EXACT && result.size == frame.plain.size));
        free(frame.packed.data);
    }
    free(frame.plain.data);
}

static void a_loose_bound_costs_no_memory(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame =
        frame_make(SAMPLE_TEXT, 200000, (struct sample_format){ .no_content_size = true, .flush_every = 500 });
    uint64_t size;
    uint32_t kind;
    assert_ok(thaw_decoded_size(frame.packed.data, frame.packed.size, THAW_FORMAT_AUTO, &size, &kind));
    assert_int_equal(kind, THAW_SIZE_BOUND);
    assert_true(size > 32 * MIB);
    size_t before = mapped_region_bytes();
    assert_true(decodes(fixture->client, &frame, &fixture->params));
    assert_true(mapped_region_bytes() < before + 16 * MIB);
    frame_free(frame);
}

static void a_forged_size_costs_no_memory(void **state)
{
    /* It declares 1 GiB, and holds one raw byte. */
    uint8_t forged[] = { 0x28, 0xB5, 0x2F, 0xFD, 0x80, 0x00, 0, 0, 0, 0x40, 0x09, 0, 0, 'x' };
    size_t before = mapped_region_bytes();
    assert_status(decode(*state, (struct sample){ forged, sizeof forged }, SIZE_MAX).status, THAW_E_CONTENT_SIZE);
    assert_true(mapped_region_bytes() <= before + 64 * KIB);
}

static void damage_is_named(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_RUNS, 1000000, (struct sample_format){ .checksum = true });
    struct sample packed = frame.packed;
    assert_status(decode(fixture, (struct sample){ packed.data, packed.size - 1 }, SIZE_MAX).status, THAW_E_TRUNCATED);
    assert_status(decode(fixture, (struct sample){ NULL, 0 }, SIZE_MAX).status, THAW_E_TRUNCATED);
    assert_status(decode(fixture, (struct sample){ packed.data + 1, 99 }, SIZE_MAX).status, THAW_E_UNKNOWN_FORMAT);

    packed.data[packed.size - 1] ^= 1;
    assert_status(decode(fixture, packed, SIZE_MAX).status, THAW_E_CHECKSUM);
    assert_error_mentions("checksum");
    struct thaw_params params = fixture->params;
    params.flags = THAW_NO_CHECK;
    assert_true(decodes(fixture->client, &frame, &params));
    packed.data[packed.size - 1] ^= 1;

    params.max_window = 4096;
    assert_false(decodes(fixture->client, &frame, &params));
    assert_error_mentions("1000000 bytes");

    sample_append(&frame.packed, "junk", 4);
    assert_status(decode(fixture, frame.packed, SIZE_MAX).status, THAW_E_TRAILING_DATA);
    frame_free(frame);
}

static void dictionaries_are_copied_and_unloaded(void **state)
{
    struct fixture *fixture = *state;
    struct sample samples[] = { sample_dictionary(8000, 1), sample_make(SAMPLE_TEXT, 300000, 2) };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        struct frame frame =
            frame_make(SAMPLE_TEXT, 5000, (struct sample_format){ .dictionary = &samples[i], .checksum = true });
        thaw_dictionary *dictionary;
        assert_ok(thaw_dictionary_load(fixture->client, samples[i].data, samples[i].size, &dictionary));
        free(samples[i].data);
        struct thaw_params params = fixture->params;
        assert_false(decodes(fixture->client, &frame, &params));
        params.dictionary = dictionary;
        assert_true(decodes(fixture->client, &frame, &params));
        assert_int_equal(status_number(fixture->client, "dictionaries"), 1);
        thaw_dictionary_unload(dictionary);
        frame_free(frame);
    }
}

static void concatenated_frames_are_one_buffer(void **state)
{
    struct fixture *fixture = *state;
    struct frame all = frame_make(SAMPLE_TEXT, 7000, (struct sample_format){ 0 });
    struct frame second = frame_make(SAMPLE_COUNTER, 9000, (struct sample_format){ 0 });
    sample_append(&all.packed, "\x50\x2A\x4D\x18\x02\0\0\0hi", 10);
    sample_append(&all.packed, second.packed.data, second.packed.size);
    sample_append(&all.plain, second.plain.data, second.plain.size);
    uint64_t size;
    uint32_t kind;
    assert_ok(thaw_decoded_size(all.packed.data, all.packed.size, THAW_FORMAT_ZSTD, &size, &kind));
    assert_int_equal(size, 16000);
    assert_int_equal(kind, THAW_SIZE_EXACT);
    assert_true(decodes(fixture->client, &all, &fixture->params));
    frame_free(all);
    frame_free(second);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_forged_size_costs_no_memory),        cmocka_unit_test(a_loose_bound_costs_no_memory),
        cmocka_unit_test(inline_and_copied_inputs_decode),      cmocka_unit_test(input_in_a_region_decodes),
        cmocka_unit_test(output_grows_up_to_the_limit),         cmocka_unit_test(damage_is_named),
        cmocka_unit_test(dictionaries_are_copied_and_unloaded), cmocka_unit_test(concatenated_frames_are_one_buffer),
    };
    return run_on_engines(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
