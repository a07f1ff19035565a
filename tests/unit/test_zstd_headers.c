/* The parts of zstd that the host reads: frame headers, block headers and dictionaries. */
#include "daemon/codecs/zstd_dictionary.h"
#include "lib/framing/zstd_headers.h"
#include "tests/support/check.h"
#include "tests/support/frames.h"

#define ZSTD_STATIC_LINKING_ONLY
#include <zdict.h>
#include <zstd.h>

/* In an allocation of just that size, so that ASan sees a read past it. The caller frees it. */
static uint8_t *exact_copy(const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(max_u64(size, 1));
    if (!copy)
        abort();
    return memcpy(copy, bytes, size);
}

static void every_descriptor_is_read_as_libzstd_reads_it(void **state)
{
    (void)state;
    for (unsigned descriptor = 0; descriptor < 256; descriptor++) {
        struct sample bytes = sample_make(SAMPLE_RANDOM, ZSTD_LONGEST_FRAME_HEADER, descriptor);
        memcpy(bytes.data, (uint8_t[]){ 0x28, 0xB5, 0x2F, 0xFD, descriptor, descriptor * 7 % 160 }, 6);
        ZSTD_frameHeader expected;
        struct zstd_frame_header header;
        bool valid = ZSTD_getFrameHeader(&expected, bytes.data, bytes.size) == 0;
        assert_int_equal(zstd_read_frame_header(bytes.data, bytes.size, &header),
                         valid ? THAW_OK : THAW_E_FRAME_HEADER);
        if (valid) {
            assert_int_equal(header.size, expected.headerSize);
            assert_int_equal(header.window, expected.windowSize);
            assert_int_equal(header.largest_block, expected.blockSizeMax);
            assert_int_equal(header.dictionary_id, expected.dictID);
            assert_int_equal(header.has_checksum, expected.checksumFlag);
            assert_int_equal(header.has_content_size ? header.content_size : ZSTD_CONTENTSIZE_UNKNOWN,
                             expected.frameContentSize);
        }
        for (size_t size = 0; valid && size < expected.headerSize; size++) {
            uint8_t *prefix = exact_copy(bytes.data, size);
            assert_int_equal(zstd_read_frame_header(prefix, size, &header), THAW_E_TRUNCATED);
            assert_in_range(header.size, size + 1, expected.headerSize);
            free(prefix);
        }
        free(bytes.data);
    }
}

static void a_block_header_gives_its_extent_and_bound(void **state)
{
    (void)state;
    const struct zstd_frame_header frame = { .has_checksum = true, .largest_block = 1000 };
    const struct {
        uint32_t fields;
        enum thaw_status status;
        uint32_t size, bound;
    } cases[] = {
        { 90 << 3, THAW_OK, 93, 90 },
        { 90 << 3 | 1, THAW_OK, 97, 90 },
        { 1000 << 3 | 2, THAW_OK, 4, 1000 },
        { 20 << 3 | 4, THAW_OK, 23, 1000 },
        { 94 << 3 | 1, THAW_E_TRUNCATED, 101, 94 },
        { 1001 << 3 | 2, THAW_E_BLOCK, 3, 0 },
        { 1 << 3 | 6, THAW_E_BLOCK, 3, 0 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const uint8_t bytes[100] = { cases[i].fields & 255, cases[i].fields >> 8 };
        struct zstd_block_header header;
        assert_int_equal(zstd_read_block_header(bytes, sizeof bytes, &frame, &header), cases[i].status);
        assert_int_equal(header.size, cases[i].size);
        assert_int_equal(header.output_bound, cases[i].bound);
    }
}

static void assert_measured(struct sample input, uint64_t expected, enum thaw_size_kind expected_kind)
{
    uint64_t size;
    enum thaw_size_kind kind;
    assert_int_equal(zstd_measure(input.data, input.size, &size, &kind), THAW_OK);
    assert_int_equal(size, expected);
    assert_int_equal(kind, expected_kind);
}

static void sizes_add_up_and_stay_exact_until_a_block_hides_one(void **state)
{
    (void)state;
    struct built_frame plain = frame_begin((struct frame_header){ 0 });
    struct built_frame hidden = frame_begin((struct frame_header){ .window_log = 12, .checksum = true });
    frame_add_rle(&plain, 'x', 500);
    frame_add_raw(&plain, "abc", 3);
    frame_end_valid(&plain);
    frame_add_raw(&hidden, "abc", 3);
    frame_add_match(&hidden, 1, 10);
    frame_end_valid(&hidden);
    sample_append(&plain.bytes, "\x5F\x2A\x4D\x18\x02\0\0\0ab", 10);
    assert_measured(plain.bytes, 503, THAW_SIZE_EXACT);
    sample_append(&plain.bytes, hidden.bytes.data, hidden.bytes.size);
    assert_measured(plain.bytes, 503 + 3 + 4096, THAW_SIZE_BOUND);
    for (size_t size = 0; size < hidden.bytes.size; size++) {
        uint8_t *prefix = exact_copy(hidden.bytes.data, size);
        assert_int_equal(zstd_measure(prefix, size, &(uint64_t){ 0 }, &(enum thaw_size_kind){ 0 }), THAW_E_TRUNCATED);
        free(prefix);
    }
    built_frame_free(&plain);
    built_frame_free(&hidden);
}

static struct zstd_dictionary parse(const uint8_t *bytes, size_t size)
{
    struct memory memory = { .base = exact_copy(bytes, size), .size = size };
    const struct zstd_dictionary *kept = zstd_dictionary_of(&memory);
    assert_ptr_equal(zstd_dictionary_of(&memory), kept);
    struct zstd_dictionary dictionary = *kept;
    memory_release_attachments(&memory);
    free(memory.base);
    return dictionary;
}

static void a_trained_dictionary_is_split_where_libzstd_splits_it(void **state)
{
    (void)state;
    struct sample bytes = sample_dictionary(4 * KIB, 1);
    struct zstd_dictionary dictionary = parse(bytes.data, bytes.size);
    assert_true(dictionary.valid && dictionary.trained);
    assert_int_equal(dictionary.id, ZDICT_getDictID(bytes.data, bytes.size));
    assert_int_equal(dictionary.content_at, ZDICT_getDictHeaderSize(bytes.data, bytes.size));
    for (size_t size = 8; size < dictionary.content_at + 8; size++)
        assert_false(parse(bytes.data, size).valid);

    uint32_t content = (uint32_t)bytes.size - dictionary.content_at, offsets[] = { 0, 77, content, content + 1 };
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        for (size_t byte = 0; byte < 4; byte++)
            bytes.data[dictionary.content_at - 4 + byte] = (uint8_t)(offsets[i] >> (8 * byte));
        struct zstd_dictionary changed = parse(bytes.data, bytes.size);
        assert_int_equal(changed.valid, i == 1 || i == 2);
        assert_int_equal(changed.repeats[2], offsets[i]);
    }
    free(bytes.data);
}

static void any_other_bytes_are_a_raw_dictionary(void **state)
{
    (void)state;
    static const uint8_t text[] = "no magic number here";
    for (size_t size = 0; size < sizeof text; size++) {
        struct zstd_dictionary dictionary = parse(text, size);
        assert_true(dictionary.valid && !dictionary.trained);
        assert_int_equal(dictionary.id + dictionary.content_at, 0);
        assert_memory_equal(dictionary.repeats, ((uint32_t[]){ 1, 4, 8 }), sizeof dictionary.repeats);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_descriptor_is_read_as_libzstd_reads_it),
        cmocka_unit_test(a_block_header_gives_its_extent_and_bound),
        cmocka_unit_test(sizes_add_up_and_stay_exact_until_a_block_hides_one),
        cmocka_unit_test(a_trained_dictionary_is_split_where_libzstd_splits_it),
        cmocka_unit_test(any_other_bytes_are_a_raw_dictionary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
