/* Which ranges of host memory move in one transfer. */
#include "daemon/plan/ranges.h"
#include "tests/support/check.h"

static uint8_t bytes[8192];
static struct memory region, other_region;

static void assert_range(const struct ranges *ranges, uint32_t index, size_t host, uint32_t offset, uint32_t size)
{
    assert_ptr_equal(ranges->list.at[index].host, bytes + host);
    assert_int_equal(ranges->list.at[index].offset, offset);
    assert_int_equal(ranges->list.at[index].size, size);
}

static void uploads_bridge_small_gaps_in_one_memory(void **state)
{
    (void)state;
    struct ranges ranges = { 0 };
    assert_true(VECTOR_RESERVE(ranges.list, 8));
    assert_int_equal(ranges_append(&ranges, &region, bytes + 10, 90), 0);
    assert_int_equal(ranges_append(&ranges, &region, bytes + 100, 100), 90);
    assert_int_equal(ranges_append(&ranges, &region, bytes + 200 + 1024, 6), 1214);
    assert_int_equal(ranges_append(&ranges, &region, bytes + 1230 + 1025, 5), 1220);
    assert_int_equal(ranges_append(&ranges, &region, bytes + 2259, 5), 1225); /* it starts inside the last */
    assert_int_equal(ranges_append(&ranges, &other_region, bytes + 2264, 5), 1230);
    assert_int_equal(ranges_append(&ranges, NULL, bytes + 2269, 5), 1235);
    assert_int_equal(ranges_append(&ranges, NULL, bytes + 2275, 5), 1240); /* the gap may be anybody's */
    assert_int_equal(ranges.list.count, 6);
    assert_int_equal(ranges.end, 1245);
    assert_range(&ranges, 0, 10, 0, 1220);
    assert_range(&ranges, 1, 2255, 1220, 5);
    free(ranges.list.at);
}

static void downloads_merge_only_where_both_sides_touch(void **state)
{
    (void)state;
    const struct range added[] = {
        { &region, bytes, 0, 10 },      { &region, bytes + 500, 10, 0 }, { &region, bytes + 10, 10, 5 },
        { &region, bytes + 16, 15, 4 }, { &region, bytes + 20, 20, 4 },  { &other_region, bytes + 24, 24, 4 },
    };
    struct ranges ranges = { 0 };
    for (size_t i = 0; i < COUNT_OF(added); i++)
        assert_true(ranges_add(&ranges, added[i]));
    assert_int_equal(ranges.list.count, 4);
    assert_range(&ranges, 0, 0, 0, 15);
    assert_range(&ranges, 1, 16, 15, 4);
    assert_range(&ranges, 2, 20, 20, 4);
    assert_range(&ranges, 3, 24, 24, 4);
    free(ranges.list.at);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_bridge_small_gaps_in_one_memory),
        cmocka_unit_test(downloads_merge_only_where_both_sides_touch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
