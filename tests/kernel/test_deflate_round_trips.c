/* Valid gzip, zlib and raw Deflate through the whole service: on the CPU, and on each of the device's paths. */
#include "lib/framing/gzip_headers.h"
#include "tests/support/deflate_cases.h"
#include "tests/support/encoders.h"

#include <zlib.h>

#define SMALL_BATCH (256 * KIB)
#define BGZF_CONTENT 65280

static enum thaw_format format_number(size_t n)
{
    return THAW_FORMAT_GZIP + n % 3;
}

static void check_both_ways(struct decode_cases *cases, const struct engine_under_test *engine, size_t largest_feed)
{
    cases_check_as_items(cases, engine);
    cases_check_as_streams(cases, engine, largest_feed);
    cases_free(cases);
}

static void every_level_and_strategy_of_zlib(void **state)
{
    static const int strategies[] = { Z_DEFAULT_STRATEGY, Z_FILTERED, Z_HUFFMAN_ONLY, Z_RLE, Z_FIXED };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 10 * COUNT_OF(strategies); i++)
        cases_add_compressed(&cases, sample_make((enum sample_kind)(i / 2 % SAMPLE_KINDS), 9000 + 401 * i, i),
                             (struct deflate_coding){ format_number(i), (int)i / 5, strategies[i % 5],
                                                      .memory_level = 1 + (int)i % 9, .window_log = 9 + (int)i % 7 });
    cases_check_as_items(&cases, *state);
    cases_free(&cases);
}

static void every_level_of_libdeflate_at_awkward_sizes(void **state)
{
    static const size_t sizes[] = { 0, 1, 2, 3, 4, 5, 127, 128, 131, 1155, 65536, 131072, 131073 };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++)
        cases_add_compressed(&cases, sample_make((enum sample_kind)(i % 7 % SAMPLE_KINDS), sizes[i / 3], i),
                             (struct deflate_coding){ format_number(i), (int)i % 13, .by_libdeflate = true });
    cases_check_as_items(&cases, *state);
    cases_free(&cases);
}

static void every_kind_of_flush(void **state)
{
    static const int flushes[] = { Z_PARTIAL_FLUSH, Z_SYNC_FLUSH, Z_FULL_FLUSH, Z_BLOCK };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 2 * COUNT_OF(flushes); i++)
        cases_add_compressed(
            &cases, sample_make(SAMPLE_TEXT, i % 2 ? 30000 : 1500, i),
            (struct deflate_coding){ format_number(i), 6, .flush = flushes[i / 2], .flush_every = i % 2 ? 700 : 3 });
    check_both_ways(&cases, *state, 3000);
}

static void add_built(struct decode_cases *cases, struct built_stream stream)
{
    cases_add(cases, (struct decode_case){ .format = THAW_FORMAT_DEFLATE, stream.bytes, stream.plain });
}

static void codes_of_every_shape(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (unsigned i = 0; i < 12; i++)
        add_built(&cases, stream_at_random(1 + 2 * i, i % 2 ? 2500 : 60, i));
    check_both_ways(&cases, *state, 5000);
}

static void headers_and_symbols_cut_at_every_byte(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct built_stream stream = stream_at_random(4, 30, 3);
    struct decode_case *twice = cases_add(&cases, (struct decode_case){ .format = THAW_FORMAT_GZIP, .members = 2 });
    for (unsigned i = 0; i < 2; i++) {
        gzip_wrap(&twice->input, stream.bytes, stream.plain, i ? 0 : 0x1F, 3);
        sample_append(&twice->plain, stream.plain.data, stream.plain.size);
    }
    append_number(&twice->input, 0, 5);
    built_stream_free(&stream);
    check_both_ways(&cases, *state, 1);
}

/* With 255 codes of eight bits, or with matches of three, a lane that starts at a wrong bit never falls into step. */
static void codes_that_lanes_cannot_agree_on(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct built_stream even = { 0 }, dense = { 0 };
    uint64_t random = 1;
    memset(even.lengths + 1, 8, BUILT_END_OF_BLOCK);
    stream_begin_dynamic(&even, true, 257, 1);
    for (unsigned i = 0; i < 30000; i++)
        stream_add_literal(&even, 1 + sample_random(&random) % 127);
    stream_put_symbol(&even, BUILT_END_OF_BLOCK);
    add_built(&cases, even);

    dense.lengths[285] = dense.lengths[BUILT_DISTANCES] = 1;
    dense.lengths[0xFF] = dense.lengths[BUILT_END_OF_BLOCK] = 2;
    stream_begin_dynamic(&dense, true, 286, 1);
    stream_add_literal(&dense, 0xFF);
    for (unsigned i = 0; i < 5000; i++) /* the most that a lane can yield */
        stream_add_match(&dense, 258, 1);
    stream_put_symbol(&dense, BUILT_END_OF_BLOCK);
    add_built(&cases, dense);
    check_both_ways(&cases, *state, 20000);
}

/* A sequence for every three bytes, and for every two bits, is the most that scratch has to hold. */
static void the_densest_sequences(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (uint8_t byte = 0; byte < 3; byte++) {
        struct built_stream stream = { 0 };
        stream.lengths[257] = stream.lengths[BUILT_DISTANCES] = 1;
        stream.lengths[byte] = stream.lengths[BUILT_END_OF_BLOCK] = 2;
        stream_begin_dynamic(&stream, true, 258, 1);
        stream_add_literal(&stream, byte);
        for (unsigned i = 0; i < 15000; i++)
            stream_add_match(&stream, 3, 1);
        stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
        add_built(&cases, stream);
    }
    cases_check_as_items(&cases, *state);
    cases_free(&cases);
}

static void long_members_with_the_longest_distances(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { .reference = deflate_reference };
    struct built_stream stream = { 0 };
    struct sample start = sample_make(SAMPLE_RANDOM, 32 * KIB, 1);
    stream_add_stored(&stream, false, start);
    stream_begin_fixed(&stream, true);
    for (unsigned i = 0; i < 6000; i++)
        stream_add_match(&stream, 3 + i % 256, 32768 - i % 2);
    stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
    add_built(&cases, stream);
    free(start.data);
    cases_add_compressed(&cases, sample_make(SAMPLE_MIXED, 900000, 1),
                         (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 1 });
    cases_add_compressed(&cases, sample_make(SAMPLE_RANDOM, 1700000, 2),
                         (struct deflate_coding){ .format = THAW_FORMAT_GZIP });
    struct sample ones = { memset(zeroed(1500000, 1), 0xFF, 1500000), 1500000 }; /* Adler-32's sums at their largest */
    cases_add_compressed(&cases, ones, (struct deflate_coding){ THAW_FORMAT_ZLIB, .level = 6 });
    check_both_ways(&cases, engine, 200000);
}

static void add_member(struct decode_case *to, struct sample plain, int level, unsigned flags, size_t field_size)
{
    struct sample body = deflate_compress(
        plain, (struct deflate_coding){ THAW_FORMAT_DEFLATE, .level = level, .by_libdeflate = level > 0 });
    gzip_wrap(&to->input, body, plain, flags, field_size);
    sample_append(&to->plain, plain.data, plain.size);
    to->members++;
    free(body.data);
    free(plain.data);
}

static void every_header_field_and_padding(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct decode_case all = { .format = THAW_FORMAT_GZIP }, long_fields = all;
    for (unsigned flags = 0; flags < 32; flags++)
        add_member(&all, sample_make(SAMPLE_TEXT, flags % 5 * 300, flags), 6, flags, flags % 3 * 200);
    cases_add(&cases, all);
    add_member(&long_fields, sample_make(SAMPLE_TEXT, 100, 1), 6, 0x1E, 1100000);
    cases_add(&cases, long_fields);
    for (size_t zeros = 1; zeros < 2 * MIB; zeros = zeros < 9 ? zeros + 1 : zeros * 350) {
        struct decode_case padded = { .format = THAW_FORMAT_GZIP };
        add_member(&padded, sample_make(SAMPLE_TEXT, 70 * (zeros % 5), zeros), 6, 0, 0);
        uint8_t *padding = zeroed(zeros, 1);
        sample_append(&padded.input, padding, zeros);
        cases_add(&cases, padded);
        free(padding);
    }
    check_both_ways(&cases, *state, 300000);
}

/* Stored after a coded block, where no header shows that the magic numbers are content. */
static void members_inside_members(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct decode_case inner = { 0 }, outer = { .format = THAW_FORMAT_GZIP };
    for (unsigned i = 0; i < 3; i++)
        add_member(&inner, sample_make(SAMPLE_TEXT, 100 * i, i), 6, 0, 0);
    for (unsigned i = 0; i < 20; i++) {
        struct built_stream stream = { 0 };
        if (i % 3 == 0) {
            stream_begin_fixed(&stream, false);
            stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
        }
        stream_add_stored(&stream, true, inner.input);
        gzip_wrap(&outer.input, stream.bytes, stream.plain, 0, 0);
        sample_append(&outer.plain, stream.plain.data, stream.plain.size);
        outer.members++;
        built_stream_free(&stream);
    }
    cases_add(&cases, outer);
    free(inner.input.data);
    free(inner.plain.data);
    check_both_ways(&cases, *state, 3000);
}

static void very_many_members_take_few_batches(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { .reference = deflate_reference };
    struct decode_case many = { .format = THAW_FORMAT_GZIP };
    struct sample text = sample_make(SAMPLE_TEXT, 40, 1);
    struct sample member = deflate_compress(text, (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 6 });
    for (; many.members < 5000; many.members++) {
        sample_append(&many.input, member.data, member.size);
        sample_append(&many.plain, text.data, text.size);
    }
    cases_add(&cases, many);
    uint64_t batches = service_counter(engine->service, "batches");
    cases_check_as_items(&cases, engine);
    assert_in_range(service_counter(engine->service, "batches") - batches, 0, engine->settings.batch_size ? 100 : 12);
    cases_free(&cases);
    free(text.data);
    free(member.data);
}

static struct decode_case *add_bgzf(struct decode_cases *cases, size_t members, size_t content)
{
    struct sample plain = sample_make(SAMPLE_MIXED, members * content - 7, members);
    return cases_add(cases, (struct decode_case){ .format = THAW_FORMAT_GZIP,
                                                  .input = bgzf_compress(plain, content),
                                                  .plain = plain,
                                                  .members = (uint32_t)members + 1 });
}

static void bgzf_needs_no_pause(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { .reference = deflate_reference };
    add_bgzf(&cases, 12, BGZF_CONTENT);
    uint64_t batches = service_counter(engine->service, "batches");
    cases_check_as_items(&cases, engine);
    if (engine->engine == THAW_ENGINE_OPENCL)
        assert_in_range(service_counter(engine->service, "batches") - batches, 1, engine->settings.batch_size ? 8 : 1);
    cases_check_as_streams(&cases, engine, 150000);
    cases_free(&cases);
}

/* To gzip, BGZF's field is an extra field like any other. The members after a false one may be in flight already. */
static void bgzf_whose_sizes_are_false(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (unsigned i = 0; i < 5; i++) {
        struct sample input = add_bgzf(&cases, i < 2 ? 30 : 4, 20000)->input;
        uint8_t *member = input.data + (i % 2 ? gzip_stated_member_size(input.data, input.size) : 0);
        uint32_t size = gzip_stated_member_size(member, input.size);
        uint32_t with_next = size + gzip_stated_member_size(member + size, input.size - size);
        const uint32_t lies[] = { with_next, size - 1, size + 1, 1, 65536 };
        member[BGZF_SIZE_AT] = (uint8_t)(lies[i] - 1);
        member[BGZF_SIZE_AT + 1] = (uint8_t)((lies[i] - 1) >> 8);
    }
    check_both_ways(&cases, *state, 400000);
}

/* Only the last 32 KiB of a dictionary are within reach, and gzip has no use for one. */
static void preset_dictionaries(void **state)
{
    struct sample dictionaries[] = { sample_make(SAMPLE_TEXT, 900, 1), sample_make(SAMPLE_RANDOM, 300000, 2) };
    struct memory memories[2] = { 0 };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 12; i++) {
        const struct sample *dictionary = &dictionaries[i / 3 % 2];
        struct sample plain = { 0 }, text = sample_make(SAMPLE_TEXT, i >= 10 ? 300000 : 300 * i, i);
        sample_append(&plain, dictionary->data + dictionary->size - min_u64(dictionary->size, 32000), 800);
        sample_append(&plain, text.data, text.size);
        struct deflate_coding coding = { format_number(i), 3, .dictionary = i % 3 ? dictionary : NULL };
        struct memory *memory = cases_add_compressed(&cases, plain, coding)->dictionary = &memories[i / 3 % 2];
        memory->base = dictionary->data;
        memory->size = dictionary->size;
        free(text.data);
    }
    check_both_ways(&cases, *state, 20000);
    for (size_t i = 0; i < 2; i++) {
        memory_release_attachments(&memories[i]);
        free(dictionaries[i].data);
    }
}

static void too_little_room_is_not_a_fault_of_the_input(void **state)
{
    const struct engine_under_test *engine = *state;
    struct sample plain = sample_make(SAMPLE_MIXED, 200000, 1),
                  inputs[4] = { [3] = bgzf_compress(plain, BGZF_CONTENT) };
    const uint64_t rooms[] = { 0, 70000, plain.size - 1 };
    struct order order = { 0 };
    for (size_t i = 0; i < 3; i++)
        inputs[i] = deflate_compress(plain, (struct deflate_coding){ format_number(i), .level = 1 });
    for (size_t i = 0; i < 4 * COUNT_OF(rooms); i++) {
        struct item *item = order_add(&order, inputs[i % 4], rooms[i / 4]);
        item->format = format_number(i % 4);
        item->engine = engine->engine;
    }
    order_run(&order, engine->service);
    for (size_t i = 0; i < order.items.count; i++) {
        assert_int_equal(order.items.at[i].status, THAW_E_NO_ROOM);
        assert_int_equal(order.items.at[i].size_kind, i % 4 == 3 ? THAW_SIZE_EXACT : THAW_SIZE_UNKNOWN);
        if (i % 4 == 3)
            assert_int_equal(order.items.at[i].size, plain.size);
    }
    order_free(&order);
    for (size_t i = 0; i < 4; i++)
        free(inputs[i].data);
    free(plain.data);
}

/* The device stops when a part's time is up, and goes on in another dispatch. */
static void floods_of_empty_blocks(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { .reference = deflate_reference };
    for (unsigned type = 0; type < 3; type++) {
        struct built_stream stream = { .lengths[BUILT_END_OF_BLOCK] = 1 };
        struct sample last = { (uint8_t *)"end", 3 };
        for (unsigned i = 0; i < (type == 2 ? 300 : 70000); i++) {
            if (type == 0)
                stream_add_stored(&stream, false, (struct sample){ last.data, 0 });
            else if (type == 1)
                stream_put_bits(&stream, 2, 10);
            else
                stream_begin_dynamic(&stream, false, 257, 1);
            if (type == 2)
                stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
        }
        stream_add_stored(&stream, true, last);
        add_built(&cases, stream);
    }
    uint64_t batches = service_counter(engine->service, "batches");
    cases_check_as_items(&cases, engine);
    if (engine->engine == THAW_ENGINE_OPENCL)
        assert_in_range(service_counter(engine->service, "batches") - batches, 3, 100);
    cases_free(&cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_level_and_strategy_of_zlib),
        cmocka_unit_test(every_level_of_libdeflate_at_awkward_sizes),
        cmocka_unit_test(every_kind_of_flush),
        cmocka_unit_test(codes_of_every_shape),
        cmocka_unit_test(headers_and_symbols_cut_at_every_byte),
        cmocka_unit_test(codes_that_lanes_cannot_agree_on),
        cmocka_unit_test(the_densest_sequences),
        cmocka_unit_test(long_members_with_the_longest_distances),
        cmocka_unit_test(every_header_field_and_padding),
        cmocka_unit_test(members_inside_members),
        cmocka_unit_test(very_many_members_take_few_batches),
        cmocka_unit_test(bgzf_needs_no_pause),
        cmocka_unit_test(bgzf_whose_sizes_are_false),
        cmocka_unit_test(preset_dictionaries),
        cmocka_unit_test(too_little_room_is_not_a_fault_of_the_input),
        cmocka_unit_test(floods_of_empty_blocks),
    };
    struct engine_under_test engines[] = {
        { "cpu", THAW_ENGINE_CPU, .settings = { .devices = { "none" }, .device_count = 1 } },
        { "walk", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_WALK } },
        { "chase, in slices", THAW_ENGINE_OPENCL,
          .settings = { .execution = EXECUTION_CHASE, .batch_size = SMALL_BATCH, .batches_in_flight = 4 } },
        { "both in one batch, with small groups", THAW_ENGINE_OPENCL,
          .settings = { .walk_limit = 100000, .section_size = 256, .group_size = 32, .local_memory = 32 * KIB } },
    };
    return run_for_engines(tests, COUNT_OF(tests), engines, COUNT_OF(engines)) > 0;
}
