/* Valid LZ4 and Snappy, from the reference libraries and built token by token, on both engines and both paths. */
#include "tests/support/cases.h"
#include "tests/support/token_streams.h"

static const enum thaw_format all_formats[] = { THAW_FORMAT_LZ4, THAW_FORMAT_LZ4_BLOCK, THAW_FORMAT_SNAPPY,
                                                THAW_FORMAT_SNAPPY_FRAMED };
static const enum thaw_format raw_formats[] = { THAW_FORMAT_LZ4_BLOCK, THAW_FORMAT_SNAPPY };

#define CHECKED (LZ4_WITH_CHECKSUM | LZ4_WITH_BLOCK_CHECKSUMS)

static struct decode_case *add_compressed(struct decode_cases *cases, struct sample plain, struct token_coding coding)
{
    return cases_add(
        cases, (struct decode_case){ .format = coding.format, .input = token_compress(plain, coding), .plain = plain });
}

static void add_built(struct decode_cases *cases, enum thaw_format format, struct built_tokens block)
{
    cases_add(cases, (struct decode_case){ .format = format, .input = block.bytes, .plain = block.plain });
}

static void check_and_free(struct decode_cases *cases, const struct engine_under_test *engine, size_t largest_feed)
{
    cases_check_as_items(cases, engine);
    if (largest_feed > 0)
        cases_check_as_streams(cases, engine, largest_feed);
    cases_free(cases);
}

static void every_kind_of_data_in_every_format(void **state)
{
    static const size_t sizes[] = { 0, 1, 12, 13, 100, 4096, 9300, 65535, 65536, 65537, 140000 };
    struct decode_cases cases = { .reference = token_reference };
    for (size_t format = 0; format < COUNT_OF(all_formats); format++)
        for (unsigned i = 0; i < COUNT_OF(sizes) * SAMPLE_KINDS; i++)
            add_compressed(&cases, sample_make(i % SAMPLE_KINDS, sizes[i / SAMPLE_KINDS], i),
                           (struct token_coding){ all_formats[format], CHECKED, .high_compression = i % 5 == 0 });
    check_and_free(&cases, *state, 0);
}

static void every_option_of_an_lz4_frame(void **state)
{
    static const unsigned options[] = { LZ4_WITH_CHECKSUM, LZ4_WITH_SIZE, LZ4_WITH_BLOCK_CHECKSUMS, LZ4_INDEPENDENT };
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < 1 << COUNT_OF(options); i++) {
        struct token_coding coding = { THAW_FORMAT_LZ4, .block_code = i % 3, .flush_every = i % 5 ? 0 : 777 };
        for (unsigned option = 0; option < COUNT_OF(options); option++)
            coding.flags |= i >> option & 1 ? options[option] : 0;
        add_compressed(&cases, sample_make(SAMPLE_MIXED, 300000 + i, i), coding);
    }
    add_compressed(&cases, sample_make(SAMPLE_TEXT, 50000, 1),
                   (struct token_coding){ THAW_FORMAT_LZ4, .flags = LZ4_LEGACY });
    check_and_free(&cases, *state, 100000);
}

static void tokens_that_no_encoder_writes(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < 2 * TOKEN_STYLES * 3; i++) {
        enum token_style style = (enum token_style)(i / 2 % TOKEN_STYLES);
        size_t size = i < 2 * TOKEN_STYLES ? (style == TOKENS_LONG ? 1500000 : 300000) : 1000 * i;
        add_built(&cases, raw_formats[i % 2], tokens_at_random(raw_formats[i % 2], style, size, i));
    }
    check_and_free(&cases, *state, 60000);
}

/* Each length on both sides of each byte that it may gain, and of the end of a span. */
static void lengths_at_their_edges(void **state)
{
    static const uint32_t edges[] = { 15, 60, 256, 15 + 255, 15 + 2 * 255, 15 + 40 * 255, 16383, 65536, 131072 };
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < 3 * COUNT_OF(edges); i++) {
        uint32_t length = edges[i / 3] + i % 3 - 1;
        struct built_tokens lz4 = { 0 }, snappy = { 0 };
        for (unsigned times = 0; times < 3; times++) {
            lz4_put_token(&lz4, length, times ? (uint32_t)min_u64(length, 65535) : 1, length + 4 * times);
            snappy_put_literal(&snappy, length, times);
            snappy_put_copy(&snappy, length, 64, 2 * times);
        }
        lz4_put_token(&lz4, length, 0, 0);
        snappy_end_block(&snappy, snappy.plain.size);
        add_built(&cases, THAW_FORMAT_LZ4_BLOCK, lz4);
        add_built(&cases, THAW_FORMAT_SNAPPY, snappy);
    }
    check_and_free(&cases, *state, 0);
}

static void streams_in_pieces_of_a_few_bytes(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < COUNT_OF(all_formats); i++)
        add_compressed(&cases, sample_make(SAMPLE_TEXT, 700, i),
                       (struct token_coding){ all_formats[i], CHECKED | LZ4_WITH_SIZE, .flush_every = 200 });
    for (unsigned i = 0; i < 2; i++)
        add_built(&cases, raw_formats[i], tokens_at_random(raw_formats[i], TOKENS_ANY, 2000, i));
    check_and_free(&cases, *state, 3);
}

static void dictionaries_reach_every_independent_block_and_the_first_linked_ones(void **state)
{
    struct sample text = sample_make(SAMPLE_TEXT, 300000, 5);
    struct memory memory[] = { { .base = text.data, .size = 3000 }, { .base = text.data, .size = text.size } };
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < 8; i++) {
        struct sample dictionary = { text.data, memory[i % 2].size }, plain = { 0 };
        for (unsigned times = 0; times < 40; times++)
            sample_append(&plain, text.data + dictionary.size - 2500, 2500 - 7 * times);
        struct token_coding coding = { i < 6 ? THAW_FORMAT_LZ4 : THAW_FORMAT_LZ4_BLOCK,
                                       (i & 2 ? LZ4_INDEPENDENT : 0) | (i & 4 ? LZ4_WITH_DICTIONARY_ID : 0),
                                       .flush_every = 9000, .dictionary = &dictionary };
        add_compressed(&cases, plain, coding)->dictionary = &memory[i % 2];
        assert_false(token_reference(coding.format, VECTOR_LAST(cases.list).input, NULL,
                                     &(struct sample){ (uint8_t[100000]){ 0 }, 100000 }));
    }
    check_and_free(&cases, *state, 500);
    memory_release_attachments(&memory[0]);
    memory_release_attachments(&memory[1]);
    free(text.data);
}

static void join(struct decode_case *whole, struct sample plain, struct token_coding coding)
{
    struct sample frame = token_compress(plain, coding);
    sample_append(&whole->input, frame.data, frame.size);
    sample_append(&whole->plain, plain.data, plain.size);
    whole->members++;
    free(frame.data);
    free(plain.data);
}

static struct decode_case joined_lz4_frames(void)
{
    static const unsigned flags[] = { CHECKED,       LZ4_LEGACY,      LZ4_LEGACY, CHECKED,
                                      LZ4_WITH_SIZE, LZ4_INDEPENDENT, LZ4_LEGACY };
    struct decode_case whole = { .format = THAW_FORMAT_LZ4 };
    for (unsigned i = 0; i < COUNT_OF(flags); i++) {
        for (unsigned skippable = i % 3; skippable < 2; skippable++)
            put_skippable_frame(&whole.input, 13 * skippable);
        join(&whole, sample_make(SAMPLE_TEXT, i == 3 ? 0 : 300 + i, i),
             (struct token_coding){ THAW_FORMAT_LZ4, .flags = flags[i] });
    }
    return whole;
}

static struct decode_case joined_snappy_streams(void)
{
    struct decode_case whole = { .format = THAW_FORMAT_SNAPPY_FRAMED };
    struct sample padding = { (uint8_t[20]){ 0xFF }, 20 }, none = { padding.data, 0 };
    for (unsigned i = 0; i < 3; i++) {
        join(&whole, sample_make(SAMPLE_TEXT, i == 1 ? 0 : 500, i),
             (struct token_coding){ whole.format, .flush_every = 200 });
        snappy_put_chunk(&whole.input, i ? 0xFE : 0x80, i % 2 ? none : padding, none);
        snappy_put_chunk(&whole.input, 1, none, none);
    }
    return whole;
}

static void joined_and_skippable_frames(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    cases_add(&cases, joined_lz4_frames());
    cases_add(&cases, joined_snappy_streams());
    check_and_free(&cases, *state, 40);
}

/* Feeds of up to two bytes are shorter than any magic number. A skippable frame may come before zstd or LZ4. */
static void auto_finds_the_format(void **state)
{
    struct decode_cases cases = { 0 };
    for (unsigned i = 0; i < 12; i++) {
        struct decode_case found = { .format = THAW_FORMAT_AUTO };
        struct sample plain = sample_make(SAMPLE_TEXT, 60, i);
        for (unsigned skippable = 0; i % 4 < 3 && skippable < i / 4; skippable++)
            put_skippable_frame(&found.input, 5 * skippable);
        if (i % 4 == 0) {
            struct sample frame = sample_compress(plain, (struct sample_format){ 0 });
            sample_append(&found.input, frame.data, frame.size);
            found.plain = plain;
            free(frame.data);
        } else {
            join(&found, plain,
                 (struct token_coding){ i % 4 < 3 ? THAW_FORMAT_LZ4 : THAW_FORMAT_SNAPPY_FRAMED,
                                        .flags = i % 4 == 1 ? LZ4_LEGACY : 0 });
        }
        cases_add(&cases, found);
    }
    cases_check_as_streams(&cases, *state, 2);
    check_and_free(&cases, *state, 30);
}

/* Mostly long matches, which keeps these quick. */
static struct sample large_plain(size_t size, uint64_t seed)
{
    struct sample text = sample_make(SAMPLE_MIXED, 50000, seed), plain = { zeroed(size, 1), size };
    for (size_t at = 0; at < size; at++)
        plain.data[at] = at % 1009 ? text.data[at % text.size] : (uint8_t)(at / 1009);
    free(text.data);
    return plain;
}

/* With the least device memory, even a block of 4 MiB goes in pieces. */
static void large_blocks(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    add_compressed(&cases, large_plain(4 * MIB + 70000, 1),
                   (struct token_coding){ THAW_FORMAT_LZ4, CHECKED, .block_code = 3 });
    add_compressed(&cases, large_plain(4 * MIB + 1, 2),
                   (struct token_coding){ THAW_FORMAT_LZ4, LZ4_INDEPENDENT | LZ4_WITH_SIZE, .block_code = 3 });
    check_and_free(&cases, *state, 200000);
}

/* The first takes two rounds of parsing. The others are more than one batch takes of a block. */
static void raw_blocks_past_a_round_and_past_a_batch(void **state)
{
    const struct engine_under_test *engine = *state;
    if (engine->settings.execution == EXECUTION_WALK)
        return;
    struct decode_cases cases = { .reference = token_reference };
    struct built_tokens rounds = { 0 }, pieces = { 0 }, far = { 0 };
    lz4_put_token(&rounds, 4 * MIB - 17000, 1, 4);
    while (rounds.bytes.size < 4 * MIB + 10000)
        lz4_put_token(&rounds, 2, 300, 9);
    lz4_put_token(&rounds, 12, 0, 0);
    add_built(&cases, THAW_FORMAT_LZ4_BLOCK, rounds);
    lz4_put_token(&pieces, 60000, 59999, 17 * MIB);
    lz4_put_token(&pieces, 5, 0, 0);
    add_built(&cases, THAW_FORMAT_LZ4_BLOCK, pieces);
    snappy_put_literal(&far, 5 * MIB, 0);
    for (uint32_t i = 0; i < 1000; i++)
        snappy_put_copy(&far, 5 * MIB - 99 * i, 64, 4);
    snappy_end_block(&far, far.plain.size);
    add_built(&cases, THAW_FORMAT_SNAPPY, far);
    check_and_free(&cases, engine, 0);
}

static void too_little_room_is_answered_with_the_size_or_a_bound(void **state)
{
    const struct engine_under_test *engine = *state;
    struct sample plain = sample_make(SAMPLE_TEXT, 100000, 1);
    struct order order = { 0 };
    for (unsigned i = 0; i < 3 * COUNT_OF(all_formats); i++) {
        struct sample input = token_compress(plain, (struct token_coding){ .format = all_formats[i / 3] });
        struct item *item = order_add(&order, input, (plain.size - 1) * (i % 3) / 2);
        item->format = all_formats[i / 3];
        item->engine = engine->engine;
        free(input.data);
    }
    order_run(&order, engine->service);
    for (const struct item *item = order.items.at; item < order.items.at + order.items.count; item++) {
        uint64_t bound = item->format == THAW_FORMAT_LZ4 ? 128 * KIB : 255 * item->input_size;
        bool is_exact = item->format == THAW_FORMAT_SNAPPY || item->format == THAW_FORMAT_SNAPPY_FRAMED;
        assert_int_equal(item->status, THAW_E_NO_ROOM);
        assert_int_equal(item->size_kind, is_exact ? THAW_SIZE_EXACT : THAW_SIZE_BOUND);
        assert_int_equal(item->size, is_exact ? plain.size : bound);
    }
    order_free(&order);
    free(plain.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_data_in_every_format),
        cmocka_unit_test(every_option_of_an_lz4_frame),
        cmocka_unit_test(tokens_that_no_encoder_writes),
        cmocka_unit_test(lengths_at_their_edges),
        cmocka_unit_test(streams_in_pieces_of_a_few_bytes),
        cmocka_unit_test(dictionaries_reach_every_independent_block_and_the_first_linked_ones),
        cmocka_unit_test(joined_and_skippable_frames),
        cmocka_unit_test(auto_finds_the_format),
        cmocka_unit_test(large_blocks),
        cmocka_unit_test(raw_blocks_past_a_round_and_past_a_batch),
        cmocka_unit_test(too_little_room_is_answered_with_the_size_or_a_bound),
    };
    struct engine_under_test engines[] = {
        { "cpu", THAW_ENGINE_CPU, .settings = { .devices = { "none" }, .device_count = 1 } },
        { "walked", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_WALK } },
        { "chased", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_CHASE } },
        { "small batches", THAW_ENGINE_OPENCL, .settings = { .batch_size = 100 * KIB, .device_memory = 32 * MIB } },
    };
    return run_for_engines(tests, COUNT_OF(tests), engines, COUNT_OF(engines));
}
