/* What gzip's headers tell without decoding. */
#include "lib/framing/formats.h"
#include "lib/framing/gzip_headers.h"
#include "tests/support/check.h"
#include "tests/support/deflate_streams.h"

#define CONTENT 100000

static void assert_measure(enum thaw_format format, struct sample input, uint64_t size, enum thaw_size_kind kind)
{
    uint64_t decoded = 1;
    enum thaw_size_kind found = THAW_SIZE_BOUND;
    assert_int_equal(measure_frames(format, input.data, input.size, &decoded, &found), THAW_OK);
    assert_int_equal(decoded, size);
    assert_int_equal(found, kind);
}

static void bgzf_is_exact_and_other_gzip_a_guess(void **state)
{
    (void)state;
    struct sample plain = sample_make(SAMPLE_TEXT, CONTENT, 1), bgzf = bgzf_compress(plain, 30000);
    struct sample gzip = deflate_compress(plain, (struct deflate_coding){ THAW_FORMAT_GZIP, .level = 1 });
    assert_measure(THAW_FORMAT_AUTO, bgzf, CONTENT, THAW_SIZE_EXACT);
    assert_measure(THAW_FORMAT_GZIP, gzip, CONTENT, THAW_SIZE_UNKNOWN);
    assert_measure(THAW_FORMAT_DEFLATE, gzip, 0, THAW_SIZE_UNKNOWN);
    sample_append(&bgzf, gzip.data, gzip.size);
    assert_measure(THAW_FORMAT_GZIP, bgzf, 2 * CONTENT, THAW_SIZE_UNKNOWN);
    free(plain.data);
    free(bgzf.data);
    free(gzip.data);
}

static void a_size_that_the_member_cannot_reach_is_not_believed(void **state)
{
    (void)state;
    struct sample plain = sample_make(SAMPLE_TEXT, 100, 1), bgzf = bgzf_compress(plain, 100);
    bgzf.data[bgzf.size - 1] = 1;
    assert_measure(THAW_FORMAT_GZIP, bgzf, 100, THAW_SIZE_UNKNOWN);
    free(plain.data);
    free(bgzf.data);
}

/* Each prefix is a block of its own, so that a sanitizer sees any read past it. */
static void the_size_field_is_found_among_others(void **state)
{
    (void)state;
    static const uint8_t header[] = { 0x1F, 0x8B, 8,   4,   0, 0, 0, 0, 0,   0,   16, 0, 'x',  'y',
                                      6,    0,    'B', 'C', 2, 0, 1, 1, 'B', 'C', 2,  0, 0x33, 0x12 };
    for (size_t size = 0; size <= sizeof header; size++) {
        uint8_t *prefix = memcpy((uint8_t *)zeroed(size, 1) + 1, header, size);
        assert_int_equal(gzip_stated_member_size(prefix, size), size == sizeof header ? 0x1234 : 0);
        free(prefix - 1);
    }
}

static void what_cannot_be_a_member_is_refused(void **state)
{
    (void)state;
    uint8_t bytes[20] = { 0x1F, 0x8B, 8 };
    uint64_t size;
    enum thaw_size_kind kind;
    assert_int_equal(gzip_measure(bytes, sizeof bytes, &size, &kind), THAW_OK);
    assert_int_equal(gzip_measure(bytes, sizeof bytes - 1, &size, &kind), THAW_E_TRUNCATED);
    assert_int_equal(gzip_measure(bytes + 1, sizeof bytes - 1, &size, &kind), THAW_E_UNKNOWN_FORMAT);
    bytes[GZIP_FLAGS_AT] = 0x80;
    assert_int_equal(gzip_measure(bytes, sizeof bytes, &size, &kind), THAW_E_FRAME_HEADER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bgzf_is_exact_and_other_gzip_a_guess),
        cmocka_unit_test(a_size_that_the_member_cannot_reach_is_not_believed),
        cmocka_unit_test(the_size_field_is_found_among_others),
        cmocka_unit_test(what_cannot_be_a_member_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
