/* LZ4 and Snappy with one fault each, as items and as streams, and the status that names it. */
#include "tests/support/cases.h"
#include "tests/support/token_streams.h"

#define CHECKED (LZ4_WITH_CHECKSUM | LZ4_WITH_BLOCK_CHECKSUMS)

/* The libraries have one status for every fault in a block's tokens. */
static struct decode_case *add(struct decode_cases *cases, const char *name, enum thaw_format format,
                               struct built_tokens built, enum thaw_status status)
{
    return cases_add(
        cases, (struct decode_case){
                   .name = name, .format = format, .input = built.bytes, .plain = built.plain, .status = status });
}

static void add_in_tokens(struct decode_cases *cases, const char *name, enum thaw_format format,
                          struct built_tokens built, enum thaw_status status)
{
    add(cases, name, format, built, status)->cpu_status = THAW_E_CORRUPT;
}

static void check_and_free(struct decode_cases *cases, const struct engine_under_test *engine, size_t largest_feed)
{
    cases_check_as_items(cases, engine);
    if (largest_feed > 0)
        cases_check_as_streams(cases, engine, largest_feed);
    cases_free(cases);
}

static struct built_tokens compressed(size_t size, struct token_coding coding)
{
    struct sample plain = sample_make(SAMPLE_TEXT, size, size);
    return (struct built_tokens){ .bytes = token_compress(plain, coding), .plain = plain };
}

static struct built_tokens lz4_frame(unsigned flags)
{
    return compressed(1000, (struct token_coding){ THAW_FORMAT_LZ4, flags, .flush_every = 400 });
}

static struct built_tokens snappy_stream(void)
{
    return compressed(1000, (struct token_coding){ THAW_FORMAT_SNAPPY_FRAMED, .flush_every = 400 });
}

/* A negative place counts from the end. */
static struct built_tokens flipped(struct built_tokens built, ptrdiff_t at, uint8_t bits)
{
    built.bytes.data[at < 0 ? built.bytes.size - (size_t)-at : (size_t)at] ^= bits;
    return built;
}

static struct built_tokens cut_by(struct built_tokens built, size_t size)
{
    built.bytes.size -= size;
    return built;
}

static struct built_tokens followed_by(struct built_tokens built, const char *bytes, size_t size)
{
    sample_append(&built.bytes, bytes, size);
    return built;
}

static struct built_tokens in_lz4_frame(struct built_tokens block, unsigned flags, uint64_t declared_size)
{
    struct token_coding coding = { THAW_FORMAT_LZ4, .flags = flags };
    struct built_tokens frame = { .plain = block.plain };
    lz4_put_header(&frame.bytes, coding, declared_size);
    lz4_put_block(&frame.bytes, coding, block.bytes, false);
    lz4_put_end(&frame.bytes, coding, block.plain);
    free(block.bytes.data);
    return frame;
}

static struct built_tokens in_snappy_chunk(struct built_tokens block, unsigned type)
{
    struct built_tokens frame = { .plain = block.plain };
    snappy_put_identifier(&frame.bytes);
    snappy_put_chunk(&frame.bytes, type, block.bytes, block.plain);
    free(block.bytes.data);
    return frame;
}

/* The match comes after enough tokens to lie inside a tile, or else first, where one lane reads it. */
static struct built_tokens lz4_block(bool deep, uint32_t offset_past_start, uint32_t match, uint32_t last_literals)
{
    struct built_tokens block = { 0 };
    for (unsigned i = 0; deep && i < 100; i++)
        lz4_put_token(&block, 3, 2, 5);
    lz4_put_token(&block, 9, (uint32_t)block.plain.size + 9 + offset_past_start, match);
    for (unsigned i = 0; deep && i < 10; i++)
        lz4_put_token(&block, 3, 2, 5);
    if (last_literals > 0)
        lz4_put_token(&block, last_literals, 0, 0);
    return block;
}

static struct built_tokens snappy_block(bool deep, uint32_t offset, unsigned offset_bytes, int size_error)
{
    struct built_tokens block = { 0 };
    for (unsigned i = 0; i < (deep ? 100 : 1); i++)
        snappy_put_literal(&block, 8, 0);
    snappy_put_copy(&block, offset, 10, offset_bytes);
    snappy_put_literal(&block, 30, 0);
    snappy_end_block(&block, (uint64_t)((int64_t)block.plain.size + size_error));
    return block;
}

static void faults_in_lz4_frames(void **state)
{
    const enum thaw_format lz4 = THAW_FORMAT_LZ4;
    struct decode_cases cases = { .reference = token_reference };
    add(&cases, "magic", lz4, flipped(lz4_frame(0), 2, 1), THAW_E_UNKNOWN_FORMAT);
    add(&cases, "version", lz4, lz4_frame(0x80), THAW_E_FRAME_HEADER);
    add(&cases, "reserved bit", lz4, lz4_frame(0x02), THAW_E_FRAME_HEADER);
    add(&cases, "header checksum", lz4, flipped(lz4_frame(0), 6, 1), THAW_E_FRAME_HEADER);
    add(&cases, "block past its maximum", lz4, flipped(lz4_frame(0), 9, 1), THAW_E_BLOCK);
    add(&cases, "content checksum", lz4, flipped(lz4_frame(CHECKED), -1, 0x80), THAW_E_CHECKSUM);
    add(&cases, "block checksum", lz4, flipped(lz4_frame(CHECKED), -9, 0x80), THAW_E_CHECKSUM);
    add(&cases, "checksum of nothing", lz4,
        flipped(compressed(0, (struct token_coding){ lz4, .flags = CHECKED }), -1, 1), THAW_E_CHECKSUM);
    add(&cases, "declared too large", lz4, in_lz4_frame(lz4_block(false, 0, 20, 12), LZ4_WITH_SIZE, 42),
        THAW_E_CONTENT_SIZE);
    add(&cases, "declared too small", lz4, in_lz4_frame(lz4_block(false, 0, 20, 12), LZ4_WITH_SIZE, 40),
        THAW_E_CONTENT_SIZE);
    add(&cases, "text after the frame", lz4, followed_by(lz4_frame(0), "text", 4), THAW_E_TRAILING_DATA);
    add(&cases, "text after a legacy frame", lz4, followed_by(lz4_frame(LZ4_LEGACY), "text", 4), THAW_E_TRAILING_DATA);
    add(&cases, "cut in a legacy block", lz4, cut_by(lz4_frame(LZ4_LEGACY), 1), THAW_E_TRUNCATED);
    add(&cases, "cut in a skippable frame", lz4, followed_by(lz4_frame(0), "\x50\x2A\x4D\x18\x02\0\0\0x", 9),
        THAW_E_TRUNCATED);
    for (size_t cut = 1; cut <= 13; cut += 3)
        add(&cases, "cut near the end", lz4, cut_by(lz4_frame(CHECKED), cut), THAW_E_TRUNCATED);
    add_in_tokens(&cases, "yields past the maximum", lz4, in_lz4_frame(lz4_block(false, 0, 65516, 12), 0, 0),
                  THAW_E_BLOCK);
    add_in_tokens(&cases, "ends in a match", lz4, in_lz4_frame(lz4_block(true, 0, 20, 0), 0, 0), THAW_E_SEQUENCES);
    check_and_free(&cases, *state, 300);
}

static void an_independent_block_may_not_reach_the_one_before(void **state)
{
    struct token_coding coding = { THAW_FORMAT_LZ4, .flags = LZ4_INDEPENDENT };
    struct built_tokens frame = { .plain = sample_make(SAMPLE_TEXT, 100, 1) }, block = lz4_block(false, 1, 20, 12);
    lz4_put_header(&frame.bytes, coding, 0);
    lz4_put_block(&frame.bytes, coding, frame.plain, true);
    lz4_put_block(&frame.bytes, coding, block.bytes, false);
    lz4_put_end(&frame.bytes, coding, frame.plain);
    struct decode_cases cases = { .reference = token_reference };
    add_in_tokens(&cases, "reaches back", THAW_FORMAT_LZ4, frame, THAW_E_OFFSET);
    check_and_free(&cases, *state, 50);
    free(block.bytes.data);
    free(block.plain.data);
}

static void faults_in_lz4_tokens(void **state)
{
    const enum thaw_format raw = THAW_FORMAT_LZ4_BLOCK;
    struct decode_cases cases = { .reference = token_reference };
    for (int deep = 0; deep < 2; deep++) {
        add_in_tokens(&cases, "offset before the start", raw, lz4_block(deep, 1, 20, 12), THAW_E_OFFSET);
        add_in_tokens(&cases, "ends in a match", raw, lz4_block(deep, 0, 20, 0), THAW_E_TRUNCATED);
        add_in_tokens(&cases, "cut in the last literals", raw, cut_by(lz4_block(deep, 0, 20, 30), 1), THAW_E_TRUNCATED);
    }
    add_in_tokens(&cases, "cut in a length", raw, cut_by(lz4_block(false, 0, 9000, 0), 2), THAW_E_TRUNCATED);
    add_in_tokens(&cases, "too few last literals", raw, lz4_block(false, 0, 20, 1), THAW_E_TRUNCATED);
    add(&cases, "no bytes", raw, cut_by(compressed(0, (struct token_coding){ .format = raw }), 1), THAW_E_TRUNCATED);
    check_and_free(&cases, *state, 100);
}

/* liblz4 decodes an offset of 0, and knows nothing of a dictionary's id. */
static void faults_that_liblz4_lets_through(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { 0 };
    add(&cases, "no dictionary", THAW_FORMAT_LZ4, lz4_frame(LZ4_WITH_DICTIONARY_ID), THAW_E_DICTIONARY_NEEDED);
    for (int deep = 0; deep < 2 && engine->engine == THAW_ENGINE_OPENCL; deep++)
        add(&cases, "offset 0", THAW_FORMAT_LZ4_BLOCK, lz4_block(deep, deep ? -809u : -9u, 20, 12), THAW_E_OFFSET);
    check_and_free(&cases, engine, 100);
}

/* One is past all room, and one is past what a length may be. Neither may take long. */
static void lengths_of_megabytes(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    struct built_tokens endless = { .bytes = { zeroed(9 * MIB, 1), 9 * MIB },
                                    .plain = { zeroed(9 * MIB, 1), 9 * MIB } };
    memset(endless.bytes.data, 0xFF, endless.bytes.size);
    add_in_tokens(&cases, "literal length", THAW_FORMAT_LZ4_BLOCK, endless, THAW_E_SEQUENCES);
    struct built_tokens bomb = lz4_block(false, 0, 16 * MIB, 12);
    bomb.plain.size = 1000;
    add_in_tokens(&cases, "match length", THAW_FORMAT_LZ4, in_lz4_frame(bomb, LZ4_LEGACY, 0), THAW_E_NO_ROOM);
    VECTOR_LAST(cases.list).cpu_status = THAW_E_NO_ROOM;
    check_and_free(&cases, *state, 0);
}

static void faults_in_snappy_tokens(void **state)
{
    const enum thaw_format raw = THAW_FORMAT_SNAPPY;
    struct decode_cases cases = { .reference = token_reference };
    for (int deep = 0; deep < 2; deep++) {
        for (unsigned offset_bytes = 1; offset_bytes <= 4; offset_bytes *= 2) {
            add_in_tokens(&cases, "offset 0", raw, snappy_block(deep, 0, offset_bytes, 0), THAW_E_OFFSET);
            add_in_tokens(&cases, "before the start", raw, snappy_block(deep, deep ? 801 : 9, offset_bytes, 0),
                          THAW_E_OFFSET);
        }
        add_in_tokens(&cases, "offset past 16 bits", raw, snappy_block(deep, 0x10001, 4, 0), THAW_E_OFFSET);
        add_in_tokens(&cases, "largest offset", raw, snappy_block(deep, UINT32_MAX, 4, 0), THAW_E_OFFSET);
        add_in_tokens(&cases, "declared too large", raw, snappy_block(deep, 1, 2, 1), THAW_E_CONTENT_SIZE);
        add_in_tokens(&cases, "declared too small", raw, snappy_block(deep, 1, 2, -1), THAW_E_CONTENT_SIZE);
        add_in_tokens(&cases, "cut in a literal", raw, cut_by(snappy_block(deep, 1, 2, 0), 1), THAW_E_TRUNCATED);
        add_in_tokens(&cases, "cut in a copy", raw, cut_by(snappy_block(deep, 1, 4, 0), 33), THAW_E_TRUNCATED);
    }
    add(&cases, "size past 32 bits", raw, followed_by((struct built_tokens){ 0 }, "\x80\x80\x80\x80\x10", 5),
        THAW_E_FRAME_HEADER);
    add(&cases, "cut in the size", raw, followed_by((struct built_tokens){ 0 }, "\x80", 1), THAW_E_TRUNCATED);
    check_and_free(&cases, *state, 100);
}

/* libsnappy takes the length for 0. */
static void a_snappy_literal_of_4_gib(void **state)
{
    const struct engine_under_test *engine = *state;
    struct decode_cases cases = { 0 };
    if (engine->engine == THAW_ENGINE_OPENCL)
        add(&cases, "literal", THAW_FORMAT_SNAPPY, followed_by(snappy_block(true, 1, 2, 0), "\xFC\xFF\xFF\xFF\xFF", 5),
            THAW_E_SEQUENCES);
    add(&cases, "forged size", THAW_FORMAT_SNAPPY,
        followed_by((struct built_tokens){ 0 }, "\xFF\xFF\xFF\xFF\x0F\x00x", 7), THAW_E_CONTENT_SIZE);
    check_and_free(&cases, engine, 0);
}

static void faults_in_snappy_framing(void **state)
{
    const enum thaw_format framed = THAW_FORMAT_SNAPPY_FRAMED;
    struct decode_cases cases = { .reference = token_reference };
    struct sample random = sample_make(SAMPLE_RANDOM, 100, 1);
    struct built_tokens stored = { token_compress(random, (struct token_coding){ .format = framed }), random, 0 };
    add(&cases, "identifier", framed, flipped(snappy_stream(), 9, 1), THAW_E_UNKNOWN_FORMAT);
    add(&cases, "checksum", framed, flipped(snappy_stream(), 14, 1), THAW_E_CHECKSUM);
    add(&cases, "stored content", framed, flipped(stored, -1, 1), THAW_E_CHECKSUM);
    add(&cases, "cut in a chunk", framed, cut_by(snappy_stream(), 1), THAW_E_TRUNCATED);
    add(&cases, "cut in a header", framed, followed_by(snappy_stream(), "\x00\x09", 2), THAW_E_TRUNCATED);
    add(&cases, "cut in padding", framed, followed_by(snappy_stream(), "\xFE\x02\0\0x", 5), THAW_E_TRUNCATED);
    add(&cases, "reserved chunk", framed, followed_by(snappy_stream(), "\x02\0\0\0", 4), THAW_E_TRAILING_DATA);
    add(&cases, "no room for a checksum", framed, followed_by(snappy_stream(), "\x01\x03\0\0xyz", 7), THAW_E_BLOCK);
    add(&cases, "chunk past 64 KiB", framed,
        in_snappy_chunk(compressed(65537, (struct token_coding){ .format = THAW_FORMAT_SNAPPY }), 0), THAW_E_BLOCK);
    add_in_tokens(&cases, "chunk yields less", framed, in_snappy_chunk(snappy_block(true, 1, 2, 1), 0),
                  THAW_E_CONTENT_SIZE);
    add_in_tokens(&cases, "chunk yields more", framed, in_snappy_chunk(snappy_block(true, 1, 2, -1), 0),
                  THAW_E_CONTENT_SIZE);
    check_and_free(&cases, *state, 300);
}

static void no_check_skips_every_checksum_of_content(void **state)
{
    struct decode_cases cases = { 0 };
    add(&cases, "lz4", THAW_FORMAT_LZ4, flipped(flipped(lz4_frame(CHECKED), -1, 1), -9, 1), THAW_OK)->flags =
        THAW_NO_CHECK;
    add(&cases, "snappy", THAW_FORMAT_SNAPPY_FRAMED, flipped(snappy_stream(), 14, 1), THAW_OK)->flags = THAW_NO_CHECK;
    check_and_free(&cases, *state, 300);
}

static void a_raw_stream_that_is_cut_where_its_room_ends(void **state)
{
    const struct engine_under_test *engine = *state;
    struct built_tokens block = cut_by(lz4_block(false, 0, 20, 30), 1);
    struct feed feed = { 0 };
    struct order order = { 0 };
    struct item *item = order_add(&order, block.bytes, block.plain.size - 1);
    item->format = THAW_FORMAT_LZ4_BLOCK;
    item->engine = engine->engine;
    item->feed = &feed;
    order_run(&order, engine->service);
    assert_int_equal(item->status, engine->engine == THAW_ENGINE_CPU ? THAW_E_CORRUPT : THAW_E_TRUNCATED);
    order_free(&order);
    free(block.bytes.data);
    free(block.plain.data);
}

/* Only a device can take raw LZ4 in pieces. A raw Snappy block may copy from its very start. */
static void a_stream_holds_no_raw_block_past_its_window(void **state)
{
    const struct engine_under_test *engine = *state;
    for (unsigned i = 0; i < 4; i++) {
        enum thaw_format format = i % 2 ? THAW_FORMAT_SNAPPY : THAW_FORMAT_LZ4_BLOCK;
        struct built_tokens block = compressed(70000 + i / 2, (struct token_coding){ .format = format });
        struct feed feed = { 0 };
        struct order order = { 0 };
        struct item *item = order_add(&order, block.bytes, 1000);
        item->format = format;
        item->engine = engine->engine;
        item->feed = &feed;
        item->max_window = 70000;
        order_run(&order, engine->service);
        bool is_refused = i / 2 && (format == THAW_FORMAT_SNAPPY || engine->engine == THAW_ENGINE_CPU);
        assert_int_equal(item->status, is_refused ? THAW_E_WINDOW : THAW_OK);
        assert_int_equal(item->size, is_refused ? 0 : 1000);
        assert_int_equal(item->room_wanted, !is_refused);
        assert_same_bytes(item->output, block.plain.data, item->size, i);
        if (feed.state)
            state_release(feed.state);
        order_free(&order);
        free(block.bytes.data);
        free(block.plain.data);
    }
}

/* The items lie back to back on the device, so they start at every alignment too. */
static void checksums_of_every_length(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    for (unsigned i = 0; i < 6 * 170; i++) {
        size_t size = i / 6 < 140 ? 1 + i / 6 : 360 + i / 6;
        unsigned kind = i % 3;
        struct token_coding coding = { kind == 2 ? THAW_FORMAT_SNAPPY_FRAMED : THAW_FORMAT_LZ4,
                                       .flags = kind == 0 ? LZ4_WITH_CHECKSUM : LZ4_WITH_BLOCK_CHECKSUMS };
        const ptrdiff_t checksum_at[] = { -4, -8, 14 };
        add(&cases, "checksum", coding.format,
            flipped(compressed(size, coding), checksum_at[kind] + i / 6 % 4, (uint8_t)(i % 2 << i / 24 % 8)),
            i % 2 ? THAW_E_CHECKSUM : THAW_OK);
    }
    check_and_free(&cases, *state, 0);
}

/* Blocks of many tiles, which the frames of test_mutations.c are too small to have. liblz4 lets an offset of 0 through.
 */
static void damage_deep_in_a_block(void **state)
{
    const struct engine_under_test *engine = *state;
    const size_t room = 400 * KIB;
    struct order order = { 0 };
    uint64_t random = 1;
    for (unsigned i = 0; i < 2 * TOKEN_STYLES; i++) {
        enum thaw_format format = i % 2 ? THAW_FORMAT_SNAPPY : THAW_FORMAT_LZ4_BLOCK;
        struct built_tokens block = tokens_at_random(format, (enum token_style)(i / 2), i < 2 ? 30000 : 140000, i);
        for (unsigned mutant = 0; mutant < 25; mutant++) {
            size_t at = sample_random(&random) % block.bytes.size;
            uint8_t bits = (uint8_t)(1 + sample_random(&random) % 255);
            struct item *item = order_add(&order, flipped(block, (ptrdiff_t)at, bits).bytes, room);
            item->format = format;
            item->engine = engine->engine;
            flipped(block, (ptrdiff_t)at, bits);
        }
        free(block.bytes.data);
        free(block.plain.data);
    }
    order_run(&order, engine->service);
    unsigned accepted = 0;
    for (uint32_t i = 0; i < order.items.count; i++) {
        const struct item *item = &order.items.at[i];
        struct sample plain = { zeroed(room, 1), room };
        bool is_valid = token_reference(item->format, order.inputs.at[i], NULL, &plain);
        bool is_stricter = item->format == THAW_FORMAT_LZ4_BLOCK && item->status == THAW_E_OFFSET;
        if ((item->status == THAW_OK) != is_valid && !is_stricter)
            fail_msg("mutant %u: status %d", i, item->status);
        if (item->status == THAW_OK) {
            assert_int_equal(item->size, plain.size);
            assert_same_bytes(item->output, plain.data, plain.size, i);
            accepted++;
        }
        free(plain.data);
    }
    assert_in_range(accepted, order.items.count / 8, order.items.count - order.items.count / 8);
    order_free(&order);
}

/* Its content is hashed on the host; and with the least device memory so is its block, which goes in pieces. */
static void checksums_of_a_large_frame(void **state)
{
    struct decode_cases cases = { .reference = token_reference };
    for (int i = 0; i < 2; i++) {
        struct sample plain = { zeroed(4 * MIB + 1, 1), i ? 4 * MIB : 4 * MIB + 1 };
        struct built_tokens frame = {
            token_compress(plain, (struct token_coding){ THAW_FORMAT_LZ4, CHECKED, .block_code = 3 }), plain, 0
        };
        add(&cases, i ? "block" : "content", THAW_FORMAT_LZ4, flipped(frame, i ? -9 : -1, 1), THAW_E_CHECKSUM);
    }
    check_and_free(&cases, *state, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_in_lz4_frames),
        cmocka_unit_test(an_independent_block_may_not_reach_the_one_before),
        cmocka_unit_test(faults_in_lz4_tokens),
        cmocka_unit_test(faults_that_liblz4_lets_through),
        cmocka_unit_test(lengths_of_megabytes),
        cmocka_unit_test(faults_in_snappy_tokens),
        cmocka_unit_test(a_snappy_literal_of_4_gib),
        cmocka_unit_test(faults_in_snappy_framing),
        cmocka_unit_test(no_check_skips_every_checksum_of_content),
        cmocka_unit_test(a_raw_stream_that_is_cut_where_its_room_ends),
        cmocka_unit_test(a_stream_holds_no_raw_block_past_its_window),
        cmocka_unit_test(checksums_of_every_length),
        cmocka_unit_test(damage_deep_in_a_block),
        cmocka_unit_test(checksums_of_a_large_frame),
    };
    struct engine_under_test engines[] = {
        { "cpu", THAW_ENGINE_CPU, .settings = { .devices = { "none" }, .device_count = 1 } },
        { "walked", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_WALK } },
        { "chased", THAW_ENGINE_OPENCL, .settings = { .execution = EXECUTION_CHASE, .device_memory = 32 * MIB } },
    };
    return run_for_engines(tests, COUNT_OF(tests), engines, COUNT_OF(engines));
}
