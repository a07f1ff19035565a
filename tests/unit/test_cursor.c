/* The cursor, over feeds that are cut anywhere. */
#include "daemon/base/cursor.h"
#include "lib/base/bytes.h"
#include "tests/support/check.h"

#include <string.h>

static const uint8_t text[] = "0123456789abcdefghij";

struct stream {
    struct cursor cursor;
    struct feed feed;
    struct item item;
    uint64_t fed;
};

static void feed_more(struct stream *stream, uint64_t size)
{
    stream->fed += stream->item.consumed;
    size = min_u64(size, sizeof text - stream->fed);
    stream->item = (struct item){ .input = text + stream->fed,
                                  .input_size = size,
                                  .feed = &stream->feed,
                                  .more_input = stream->fed + size < sizeof text };
    cursor_attach(&stream->cursor, &stream->item);
}

/* It asks for more than it passes, as a reader must that does not know where a header ends. */
static void shows_the_same_bytes_however_the_input_is_cut(void **state)
{
    (void)state;
    for (uint64_t piece = 1; piece <= sizeof text; piece++) {
        struct stream stream = { 0 };
        feed_more(&stream, piece);
        for (uint64_t at = 0; at + 7 <= sizeof text; at += 3) {
            while (cursor_need(&stream.cursor, 7) == THAW_E_TRUNCATED) {
                assert_true(stream.item.more_input && stream.item.consumed == stream.item.input_size);
                feed_more(&stream, piece);
            }
            assert_memory_equal(cursor_view(&stream.cursor).bytes, text + at, 7);
            assert_int_equal(stream.cursor.position, at);
            assert_int_equal(stream.fed + cursor_offset(&stream.cursor), at);
            cursor_pass(&stream.cursor, 3);
        }
        cursor_free(&stream.cursor);
    }
}

static void an_item_that_is_cut_short_keeps_nothing(void **state)
{
    (void)state;
    struct item item = { .input = text, .input_size = 5 };
    struct cursor cursor = { 0 };
    cursor_attach(&cursor, &item);
    assert_int_equal(cursor_need(&cursor, 5), THAW_OK);
    assert_int_equal(cursor_need(&cursor, 6), THAW_E_TRUNCATED);
    assert_null(cursor.kept);
}

static void a_promised_size_takes_no_memory(void **state)
{
    (void)state;
    struct stream stream = { 0 };
    feed_more(&stream, 4);
    assert_int_equal(cursor_need(&stream.cursor, GIB), THAW_E_TRUNCATED);
    assert_in_range(stream.cursor.kept_capacity, 4, 8);
    cursor_free(&stream.cursor);
}

static void a_boundary_follows_what_is_skipped_in_later_feeds(void **state)
{
    (void)state;
    struct stream stream = { 0 };
    feed_more(&stream, 4);
    cursor_begin_frame(&stream.cursor);
    cursor_skip(&stream.cursor, 9);
    feed_more(&stream, 4);
    cursor_report_boundary(&stream.cursor);
    assert_false(stream.feed.last_boundary.is_known || cursor_is_at_end(&stream.cursor));
    feed_more(&stream, 4);
    cursor_report_boundary(&stream.cursor);
    assert_true(stream.feed.last_boundary.is_known);
    assert_int_equal(stream.fed + stream.feed.last_boundary.input, 9);
}

static void a_rewind_brings_kept_bytes_back(void **state)
{
    (void)state;
    struct stream stream = { 0 };
    feed_more(&stream, 4);
    cursor_need(&stream.cursor, 6);
    feed_more(&stream, 8);
    assert_int_equal(cursor_need(&stream.cursor, 6), THAW_OK);
    struct cursor_mark mark = cursor_mark(&stream.cursor);
    cursor_pass(&stream.cursor, 9);
    assert_ptr_equal(cursor_view(&stream.cursor).bytes, text + 9);
    cursor_rewind(&stream.cursor, mark);
    assert_int_equal(cursor_offset(&stream.cursor), -4);
    assert_memory_equal(cursor_view(&stream.cursor).bytes, text, 6);
    cursor_free(&stream.cursor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shows_the_same_bytes_however_the_input_is_cut),
        cmocka_unit_test(an_item_that_is_cut_short_keeps_nothing),
        cmocka_unit_test(a_promised_size_takes_no_memory),
        cmocka_unit_test(a_boundary_follows_what_is_skipped_in_later_feeds),
        cmocka_unit_test(a_rewind_brings_kept_bytes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
