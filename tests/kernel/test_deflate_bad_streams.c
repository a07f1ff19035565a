/* Hand-built faults in gzip, zlib and raw Deflate, each with the status that names it, as items and as streams. */
#include "lib/framing/gzip_headers.h"
#include "tests/support/deflate_cases.h"
#include "tests/support/encoders.h"

#define SLACK 8 /* after a fault, so that the input does not end first */

static void check_both_ways(struct decode_cases *cases, const struct engine_under_test *engine)
{
    cases_check_as_items(cases, engine);
    cases_check_as_streams(cases, engine, 2000);
    cases_free(cases);
}

/* Enough that the fault is another lane's than the first, and in a later round. */
static struct built_stream valid_start(void)
{
    struct built_stream stream = { 0 };
    stream_begin_fixed(&stream, false);
    for (unsigned i = 0; i < 6000; i++)
        stream_add_literal(&stream, (uint8_t)(i * i >> 3));
    return stream;
}

static struct built_stream between_blocks(void)
{
    struct built_stream stream = valid_start();
    stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
    memset(stream.lengths, 0, sizeof stream.lengths);
    return stream;
}

static void add_bad(struct decode_cases *cases, const char *name, struct built_stream stream, enum thaw_status status)
{
    append_number(&stream.bytes, 0, SLACK);
    /* zlib has one status for every fault in a block. */
    bool in_block = status == THAW_E_BLOCK || status == THAW_E_HUFFMAN_CODE || status == THAW_E_SEQUENCES;
    cases_add(cases, (struct decode_case){ name, THAW_FORMAT_DEFLATE, stream.bytes, stream.plain, .status = status,
                                           .cpu_status = in_block ? THAW_E_CORRUPT : status });
}

static void bad_block_headers(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct built_stream stream = between_blocks();
    stream_put_bits(&stream, 7, 3);
    add_bad(&cases, "block type 3", stream, THAW_E_BLOCK);

    stream = between_blocks();
    stream_add_stored(&stream, true, (struct sample){ (uint8_t *)"", 0 });
    stream.bytes.data[stream.bytes.size - 1] ^= 0x80;
    add_bad(&cases, "a stored size and its complement disagree", stream, THAW_E_BLOCK);
    check_both_ways(&cases, *state);
}

static void bad_codes(void **state)
{
    static const struct {
        const char *name;
        unsigned literals, distances;
        uint8_t a, b, end, distance[3];
    } codes[] = {
        { "too many literal symbols", 287, 1, 1, 0, 1, { 0 } },
        { "too many distance symbols", 257, 31, 1, 0, 1, { 0 } },
        { "no end of block", 257, 1, 1, 1, 0, { 0 } },
        { "too many literal codes", 257, 1, 1, 1, 1, { 0 } },
        { "too few literal codes", 257, 1, 2, 0, 1, { 0 } },
        { "a single literal code of two bits", 257, 1, 0, 0, 2, { 0 } },
        { "too many distance codes", 257, 3, 1, 0, 1, { 1, 1, 15 } },
        { "too few distance codes", 257, 3, 1, 0, 1, { 1, 2, 0 } },
        { "a single distance code of two bits", 257, 3, 1, 0, 1, { 0, 2, 0 } },
    };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        struct built_stream stream = between_blocks();
        stream.lengths['a'] = codes[i].a;
        stream.lengths['b'] = codes[i].b;
        stream.lengths[BUILT_END_OF_BLOCK] = codes[i].end;
        memcpy(stream.lengths + BUILT_DISTANCES, codes[i].distance, sizeof codes[i].distance);
        stream_begin_dynamic(&stream, true, codes[i].literals, codes[i].distances);
        add_bad(&cases, codes[i].name, stream, THAW_E_HUFFMAN_CODE);
    }
    check_both_ways(&cases, *state);
}

/* The four lengths are those of the codes for 16, 17, 18 and 0. */
static void bad_code_lengths(void **state)
{
    static const struct {
        const char *name;
        unsigned lengths[4];
        uint32_t bits;
    } headers[] = {
        { "too many codes for lengths", { 1, 1, 1, 0 }, 0 },
        { "a single code for lengths", { 0, 0, 1, 0 }, 0 },
        { "a repeat with nothing before it", { 1, 0, 0, 1 }, 1 },
        { "a repeat past the last symbol", { 0, 0, 1, 1 }, 0xFFFF },
    };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        struct built_stream stream = between_blocks();
        stream_put_bits(&stream, 5, 3 + 14);
        for (unsigned n = 0; n < 4; n++)
            stream_put_bits(&stream, headers[i].lengths[n], 3);
        stream_put_bits(&stream, headers[i].bits, 16);
        add_bad(&cases, headers[i].name, stream, THAW_E_HUFFMAN_CODE);
    }
    check_both_ways(&cases, *state);
}

static void bad_symbols(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (unsigned i = 0; i < 2; i++) {
        struct built_stream stream = valid_start();
        stream_put_symbol(&stream, 286 + i);
        add_bad(&cases, "a reserved length", stream, THAW_E_SEQUENCES);

        stream = valid_start();
        stream_put_symbol(&stream, 257);
        stream_put_symbol(&stream, BUILT_DISTANCES + 30 + i);
        add_bad(&cases, "a reserved distance", stream, THAW_E_SEQUENCES);

        stream = between_blocks();
        stream.lengths[BUILT_END_OF_BLOCK] = stream.lengths[257] = 1;
        stream.lengths[BUILT_DISTANCES] = (uint8_t)i;
        stream_begin_dynamic(&stream, true, 258, 1);
        stream_put_symbol(&stream, 257);
        stream_put_bits(&stream, i, 1);
        add_bad(&cases, "a distance code that is not there", stream, THAW_E_SEQUENCES);
    }
    struct built_stream stream = between_blocks();
    stream.lengths[BUILT_END_OF_BLOCK] = 1;
    stream_begin_dynamic(&stream, true, 257, 1);
    stream_put_bits(&stream, 1, 1);
    add_bad(&cases, "a literal code that is not there", stream, THAW_E_SEQUENCES);
    check_both_ways(&cases, *state);
}

static struct built_stream reach_back(uint32_t past_the_start)
{
    struct built_stream stream = valid_start();
    stream_add_match(&stream, 3, (uint32_t)stream.plain.size + past_the_start);
    stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
    stream_add_stored(&stream, true, (struct sample){ (uint8_t *)"", 0 });
    return stream;
}

static void distances_that_reach_too_far(void **state)
{
    struct memory dictionary = { .base = (uint8_t[10]){ 0 }, .size = 10 };
    struct decode_cases cases = { .reference = deflate_reference };
    for (uint32_t i = 0; i < 4; i++) {
        struct built_stream stream = reach_back(i % 2 + i / 2 * dictionary.size);
        cases_add(&cases,
                  (struct decode_case){ "raw", THAW_FORMAT_DEFLATE, stream.bytes, stream.plain,
                                        i % 2 ? THAW_E_OFFSET : THAW_OK, .dictionary = i / 2 ? &dictionary : NULL });
    }
    struct decode_case two = { "into the member before, or a dictionary", THAW_FORMAT_GZIP, .status = THAW_E_OFFSET,
                               .dictionary = &dictionary };
    for (uint32_t i = 0; i < 2; i++) {
        struct built_stream stream = reach_back(i);
        gzip_wrap(&two.input, stream.bytes, stream.plain, 0, 0);
        sample_append(&two.plain, stream.plain.data, stream.plain.size);
        built_stream_free(&stream);
    }
    cases_add(&cases, two);
    check_both_ways(&cases, *state);
    memory_release_attachments(&dictionary);
}

static struct decode_case *add_text(struct decode_cases *cases, const char *name, enum thaw_format format, size_t size,
                                    enum thaw_status status)
{
    struct decode_case *added =
        cases_add_compressed(cases, sample_make(SAMPLE_TEXT, size, 1), (struct deflate_coding){ format, .level = 6 });
    added->name = name;
    added->status = status;
    return added;
}

static void damaged_wrappers(void **state)
{
    static const struct {
        const char *name;
        enum thaw_format format;
        int at; /* from the end if negative */
        uint8_t flip;
        enum thaw_status status;
    } faults[] = {
        { "magic", THAW_FORMAT_GZIP, 1, 1, THAW_E_UNKNOWN_FORMAT },
        { "method", THAW_FORMAT_GZIP, 2, 1, THAW_E_FRAME_HEADER },
        { "reserved flag", THAW_FORMAT_GZIP, 3, 0x20, THAW_E_FRAME_HEADER },
        { "header CRC", THAW_FORMAT_GZIP, 3, GZIP_HAS_HEADER_CRC, THAW_E_FRAME_HEADER },
        { "CRC-32", THAW_FORMAT_GZIP, -5, 0x80, THAW_E_CHECKSUM },
        { "size, by one", THAW_FORMAT_GZIP, -4, 1, THAW_E_CONTENT_SIZE },
        { "size, by much", THAW_FORMAT_GZIP, -1, 0x80, THAW_E_CONTENT_SIZE },
        { "header check", THAW_FORMAT_ZLIB, 1, 1, THAW_E_FRAME_HEADER },
        { "window", THAW_FORMAT_ZLIB, 0, 0x80, THAW_E_FRAME_HEADER },
        { "Adler-32, first sum", THAW_FORMAT_ZLIB, -1, 1, THAW_E_CHECKSUM },
        { "Adler-32, second sum", THAW_FORMAT_ZLIB, -3, 1, THAW_E_CHECKSUM },
    };
    static const size_t sizes[] = { 0, 3001, 140000 };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < COUNT_OF(faults) * COUNT_OF(sizes); i++) {
        size_t n = i / COUNT_OF(sizes);
        struct sample input =
            add_text(&cases, faults[n].name, faults[n].format, sizes[i % COUNT_OF(sizes)], faults[n].status)->input;
        input.data[faults[n].at < 0 ? input.size + faults[n].at : (size_t)faults[n].at] ^= faults[n].flip;
    }
    check_both_ways(&cases, *state);
}

static void checksums_can_be_waived_but_not_sizes(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 3; i++) {
        struct decode_case *damaged = add_text(&cases, "no check", i ? THAW_FORMAT_GZIP : THAW_FORMAT_ZLIB, 5000,
                                               i == 2 ? THAW_E_CONTENT_SIZE : THAW_OK);
        damaged->input.data[damaged->input.size - (i == 1 ? 8 : 4)] ^= 1;
        damaged->flags = THAW_NO_CHECK;
    }
    check_both_ways(&cases, *state);
}

static void a_bad_member_among_many(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 2; i++) {
        struct sample plain = sample_make(SAMPLE_TEXT, 600000, i), input = bgzf_compress(plain, 30000);
        size_t second = gzip_stated_member_size(input.data, input.size);
        input.data[second - (i ? 8 : 3)] ^= 1;
        cases_add(&cases, (struct decode_case){ "BGZF", THAW_FORMAT_GZIP, input, plain,
                                                .status = i ? THAW_E_CHECKSUM : THAW_E_CONTENT_SIZE });
    }
    check_both_ways(&cases, *state);
}

static void trailing_data(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    for (enum thaw_format format = THAW_FORMAT_GZIP; format <= THAW_FORMAT_DEFLATE; format++) {
        sample_append(&add_text(&cases, "text", format, 500, THAW_E_TRAILING_DATA)->input, "more", 4);
        sample_append(&add_text(&cases, "zeros, then more", format, 500, THAW_E_TRAILING_DATA)->input, "\0\0\0x", 4);
    }
    sample_append(&add_text(&cases, "another magic", THAW_FORMAT_GZIP, 500, THAW_E_TRAILING_DATA)->input, "\x1F\x9D",
                  2);
    check_both_ways(&cases, *state);
}

/* So that the client can hand the rest to another format. */
static void a_feed_stops_at_the_end_of_the_last_member(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { .reference = deflate_reference };
    struct sample *input = &add_text(&cases, "gzip", THAW_FORMAT_GZIP, 500, THAW_OK)->input;
    size_t end = input->size;
    sample_append(input, "\x28\xB5\x2F\xFD and so on", 14);
    struct feed feed = { 0 };
    struct order order = { 0 };
    struct item *item = order_add(&order, *input, 500);
    item->feed = &feed;
    item->engine = engine->engine;
    order_run(&order, engine->service);
    assert_int_equal(item->status, THAW_E_TRAILING_DATA);
    assert_int_equal(item->consumed, end);
    assert_int_equal(item->size, 500);
    order_free(&order);
    cases_free(&cases);
}

static void input_cut_at_every_byte(void **state)
{
    struct decode_cases cases = { .reference = deflate_reference };
    struct built_stream stream = stream_at_random(4, 30, 3);
    struct sample wrapped = { 0 };
    gzip_wrap(&wrapped, stream.bytes, stream.plain, 0x1F, 3);
    struct sample inputs[] = { wrapped,
                               deflate_compress(stream.plain, (struct deflate_coding){ THAW_FORMAT_ZLIB, .level = 6 }),
                               stream.bytes };
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        for (size_t size = 0; size < inputs[i].size; size++) {
            struct decode_case cut = { "cut", THAW_FORMAT_GZIP + i, .status = THAW_E_TRUNCATED };
            sample_append(&cut.input, inputs[i].data, size);
            sample_append(&cut.plain, stream.plain.data, stream.plain.size);
            cases_add(&cases, cut);
        }
        free(inputs[i].data);
    }
    cases_check_as_items(&cases, *state);
    cases_free(&cases);
    free(stream.plain.data);
}

static void a_missing_or_wrong_dictionary(void **state)
{
    struct sample right = sample_make(SAMPLE_TEXT, 500, 1);
    struct memory wrong = { .base = right.data, .size = right.size - 1 };
    struct decode_cases cases = { .reference = deflate_reference };
    for (size_t i = 0; i < 2; i++) {
        struct decode_case *added =
            cases_add_compressed(&cases, sample_make(SAMPLE_TEXT, 500, 2),
                                 (struct deflate_coding){ THAW_FORMAT_ZLIB, 6, .dictionary = &right });
        added->status = i ? THAW_E_DICTIONARY_WRONG : THAW_E_DICTIONARY_NEEDED;
        added->dictionary = i ? &wrong : NULL;
    }
    check_both_ways(&cases, *state);
    memory_release_attachments(&wrong);
    free(right.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_block_headers),
        cmocka_unit_test(bad_codes),
        cmocka_unit_test(bad_code_lengths),
        cmocka_unit_test(bad_symbols),
        cmocka_unit_test(distances_that_reach_too_far),
        cmocka_unit_test(damaged_wrappers),
        cmocka_unit_test(checksums_can_be_waived_but_not_sizes),
        cmocka_unit_test(a_bad_member_among_many),
        cmocka_unit_test(trailing_data),
        cmocka_unit_test(a_feed_stops_at_the_end_of_the_last_member),
        cmocka_unit_test(input_cut_at_every_byte),
        cmocka_unit_test(a_missing_or_wrong_dictionary),
    };
    struct engine_under_test engines[] = {
        { "cpu", THAW_ENGINE_CPU, .settings = { .devices = { "none" }, .device_count = 1 } },
        { "walk", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_WALK } },
        { "chase, in slices", THAW_ENGINE_OPENCL,
          .settings = { .execution = EXECUTION_CHASE, .batch_size = 256 * KIB, .batches_in_flight = 4 } },
    };
    return run_for_engines(tests, COUNT_OF(tests), engines, COUNT_OF(engines)) > 0;
}
