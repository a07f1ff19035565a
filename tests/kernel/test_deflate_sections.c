/* One Deflate stream on many work-groups: inputs that mislead the search for starts, and damage among the sections.
 * THAW_TEST_TRAP_KIB is about the size of each input's content, and THAW_TEST_MUTATIONS the number of damaged ones. */
#include "lib/framing/gzip_headers.h"
#include "tests/support/deflate_cases.h"
#include "tests/support/device_rig.h"
#include "tests/support/encoders.h"

#include <zlib.h>

#define DEFAULT_TRAP_KIB 1500
#define DEFAULT_MUTATIONS 48
#define LARGEST_STORED 65535
#define DAMAGED_CONTENT (40 * KIB)

/* The batches that a trap may take: a few to find its pace, and then a few for each that its bytes would fill. */
#define SPARE_BATCHES 4
#define BATCHES_PER_FULL_ONE 3
#define USUAL_BATCH (32 * MIB)

static size_t trap_size(void)
{
    return number_from("THAW_TEST_TRAP_KIB", DEFAULT_TRAP_KIB) * KIB;
}

static void check_trap(const struct engine_under_test *engine, struct decode_case trap)
{
    struct decode_cases cases = { .reference = deflate_reference };
    uint64_t batch = engine->settings.batch_size ? engine->settings.batch_size : USUAL_BATCH;
    uint64_t most = SPARE_BATCHES + BATCHES_PER_FULL_ONE * max_u64(trap.input.size, trap.plain.size) / batch;
    cases_add(&cases, trap);
    uint64_t before = service_counter(engine->service, "batches");
    cases_check_as_items(&cases, engine);
    assert_in_range(service_counter(engine->service, "batches") - before, 1, most);
    cases_check_as_streams(&cases, engine, trap.input.size / 3);
    cases_free(&cases);
}

static void check_compressed(const struct engine_under_test *engine, struct sample plain, struct deflate_coding coding)
{
    check_trap(engine,
               (struct decode_case){ .format = coding.format, deflate_compress(plain, coding), .plain = plain });
}

static void check_built(const struct engine_under_test *engine, struct built_stream stream)
{
    check_trap(engine, (struct decode_case){ .format = THAW_FORMAT_DEFLATE, stream.bytes, stream.plain });
}

static void ordinary_members(void **state)
{
    check_compressed(*state, sample_make(SAMPLE_TEXT, trap_size(), 1),
                     (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 6 });
    check_compressed(*state, sample_make(SAMPLE_MIXED, trap_size(), 2),
                     (struct deflate_coding){ THAW_FORMAT_ZLIB, 6, .by_libdeflate = true });
}

static void only_fixed_and_only_stored_blocks(void **state)
{
    check_compressed(*state, sample_make(SAMPLE_TEXT, trap_size(), 1),
                     (struct deflate_coding){ THAW_FORMAT_GZIP, 1, .strategy = Z_FIXED });
    check_compressed(*state, sample_make(SAMPLE_MIXED, trap_size(), 2),
                     (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 0 });
}

/* Half the bytes are literals of nine bits, and there are matches of one length at two distances. */
static void one_huge_block(void **state)
{
    struct built_stream stream = { 0 };
    uint64_t random = 1;
    memset(stream.lengths, 9, BUILT_END_OF_BLOCK);
    stream.lengths[BUILT_END_OF_BLOCK] = stream.lengths[257] = 2;
    stream.lengths[BUILT_DISTANCES] = stream.lengths[BUILT_DISTANCES + 1] = 1;
    stream_begin_dynamic(&stream, true, 258, 2);
    for (size_t size = trap_size(); stream.plain.size < size;) {
        uint32_t choice = sample_random(&random);
        if (choice % 4 == 0 && stream.plain.size > 2)
            stream_add_match(&stream, 3, 1 + choice / 4 % 2);
        else
            stream_add_literal(&stream, (uint8_t)(choice >> 8));
    }
    stream_put_symbol(&stream, BUILT_END_OF_BLOCK);
    check_built(*state, stream);
}

static void codes_of_one_length(void **state)
{
    check_built(*state, stream_of_even_codes(trap_size()));
}

static void a_ratio_of_a_thousand(void **state)
{
    struct sample zeros = { zeroed(8 * trap_size(), 1), 8 * trap_size() };
    check_compressed(*state, zeros, (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 6 });
}

/* Its codes are nearly all of six bits, so a parse that starts at a wrong bit is slow to fall into step. */
static void base64_with_flushes(void **state)
{
    struct sample text = sample_make(SAMPLE_RANDOM, trap_size(), 1);
    for (size_t i = 0; i < text.size; i++)
        text.data[i] = i % 77 == 76 ? '\n' : '0' + text.data[i] % 64;
    check_compressed(*state, text,
                     (struct deflate_coding){ THAW_FORMAT_GZIP, 6, .flush = Z_SYNC_FLUSH, .flush_every = 128 * KIB });
}

static void check_stored(const struct engine_under_test *engine, struct sample content)
{
    struct built_stream stream = { 0 };
    struct decode_case trap = { .format = THAW_FORMAT_GZIP };
    for (size_t size = trap_size(); stream.plain.size < size;) {
        size_t at = stream.plain.size % content.size, piece = min_u64(content.size - at, LARGEST_STORED);
        stream_add_stored(&stream, stream.plain.size + piece >= size, (struct sample){ content.data + at, piece });
    }
    gzip_wrap(&trap.input, stream.bytes, stream.plain, 0, 0);
    trap.plain = stream.plain;
    free(stream.bytes.data);
    free(content.data);
    check_trap(engine, trap);
}

/* Every block that is found is a real one, of another stream, and leads to the next. */
static void gzip_inside_stored_blocks(void **state)
{
    struct sample text = sample_make(SAMPLE_TEXT, trap_size(), 1);
    check_stored(*state, deflate_compress(text, (struct deflate_coding){ THAW_FORMAT_GZIP, 6, .memory_level = 4 }));
    check_stored(*state, deflate_compress(text, (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 0 }));
    free(text.data);
}

/* Valid headers of blocks and of members, as many as fit. What follows each block's header decodes to the most. */
static struct sample false_headers(void)
{
    struct built_stream block = { .lengths = { [0] = 2, [BUILT_END_OF_BLOCK] = 2, [285] = 1, [BUILT_DISTANCES] = 1 } };
    struct sample packed = { 0 };
    stream_begin_dynamic(&block, false, 286, 1);
    append_number(&block.bytes, 0, 8);
    while (packed.size < LARGEST_STORED) {
        sample_append(&packed, "\x1F\x8B\x08\0\0\0\0\0\0\x03", 10);
        sample_append(&packed, block.bytes.data, block.bytes.size);
        sample_append(&packed, "\0\0\0\xFF\xFF", packed.size % 3 ? 0 : 5);
    }
    built_stream_free(&block);
    return packed;
}

static void stored_blocks_full_of_false_headers(void **state)
{
    check_stored(*state, false_headers());
}

static void many_members_of_all_sizes(void **state)
{
    struct decode_case trap = { .format = THAW_FORMAT_GZIP };
    for (uint64_t random = 1; trap.plain.size < trap_size(); trap.members++) {
        size_t size = sample_random(&random) % (trap.members % 8 ? 3000 : 100000);
        struct sample plain = sample_make(SAMPLE_MIXED, size, trap.members);
        struct sample body =
            deflate_compress(plain, (struct deflate_coding){ THAW_FORMAT_DEFLATE, .level = (int)trap.members % 7 });
        gzip_wrap(&trap.input, body, plain, trap.members % 32, 20);
        sample_append(&trap.plain, plain.data, plain.size);
        free(body.data);
        free(plain.data);
    }
    check_trap(*state, trap);
}

static struct sample original_to_damage(enum thaw_format format, unsigned seed)
{
    struct sample input = { 0 };
    for (unsigned i = 0, members = format == THAW_FORMAT_GZIP ? 2 : 1; i < members; i++) {
        struct sample plain = sample_make(seed % 2 ? SAMPLE_TEXT : SAMPLE_MIXED, DAMAGED_CONTENT / members, seed + i);
        struct sample member =
            deflate_compress(plain, (struct deflate_coding){ format, 6, seed % 5 ? Z_DEFAULT_STRATEGY : Z_FIXED,
                                                             .memory_level = 1 + (int)seed % 7 });
        sample_append(&input, member.data, member.size);
        free(member.data);
        free(plain.data);
    }
    return input;
}

static void damage_gives_zlibs_verdict_and_the_bytes_before_it(void **state)
{
    struct decode_cases cases = { 0 };
    for (unsigned seed = 0; seed < number_from("THAW_TEST_MUTATIONS", DEFAULT_MUTATIONS); seed++) {
        enum thaw_format format = THAW_FORMAT_GZIP + seed % 3;
        struct sample input = original_to_damage(format, seed);
        struct sample plain = { zeroed(input.size, DEFLATE_GREATEST_RATIO), input.size * DEFLATE_GREATEST_RATIO };
        uint64_t random = seed;
        for (unsigned flips = 1 + seed % 4 * 20; flips > 0; flips--)
            input.data[10 + sample_random(&random) % (input.size - 10)] ^= 1 << sample_random(&random) % 8;
        bool is_valid = deflate_reference(format, input, NULL, &plain);
        plain.data = realloc(plain.data, plain.size + 1);
        cases_add(&cases, (struct decode_case){ "damaged", format, input, plain, is_valid ? THAW_OK : ANY_FAULT,
                                                .members = format == THAW_FORMAT_GZIP ? 2 : 1 });
    }
    cases_check_as_items(&cases, *state);
    cases_check_as_streams(&cases, *state, DAMAGED_CONTENT);
    cases_free(&cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_members),
        cmocka_unit_test(only_fixed_and_only_stored_blocks),
        cmocka_unit_test(one_huge_block),
        cmocka_unit_test(codes_of_one_length),
        cmocka_unit_test(a_ratio_of_a_thousand),
        cmocka_unit_test(base64_with_flushes),
        cmocka_unit_test(gzip_inside_stored_blocks),
        cmocka_unit_test(stored_blocks_full_of_false_headers),
        cmocka_unit_test(many_members_of_all_sizes),
        cmocka_unit_test(damage_gives_zlibs_verdict_and_the_bytes_before_it),
    };
    struct engine_under_test engines[] = {
        { "as it comes", .engine = THAW_ENGINE_OPENCL },
        { "tiny slices", THAW_ENGINE_OPENCL, .settings = { .batch_size = 256 * KIB, .batches_in_flight = 4 } },
    };
    return run_for_engines(tests, COUNT_OF(tests), engines, COUNT_OF(engines)) > 0;
}
