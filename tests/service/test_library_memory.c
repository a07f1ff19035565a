/* Regions and the allocator. */
#include "tests/support/fixture.h"

#include <sys/resource.h>
#include <unistd.h>

static void random_buffers_never_overlap_and_merge_again(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    const size_t size = 4 * MIB + 100;
    thaw_region *region;
    assert_ok(thaw_region_create(client, size, &region));
    assert_int_equal(thaw_region_size(region), size);
    struct sample held[256] = { 0 };
    uint64_t seed = 1;
    for (int step = 0; step < 20000; step++) {
        size_t slot = sample_random(&seed) % COUNT_OF(held), alignment = (size_t)1 << sample_random(&seed) % 14;
        struct sample *buffer = &held[slot];
        assert_true(!buffer->data ||
                    (buffer->data[0] == slot && memcmp(buffer->data, buffer->data + 1, buffer->size - 1) == 0));
        thaw_free(client, buffer->data);
        buffer->size = 1 + sample_random(&seed) % 6000;
        assert_ok(thaw_alloc(client, slot % 2 ? region : NULL, buffer->size, alignment, (void **)&buffer->data));
        assert_int_equal((uintptr_t)buffer->data % alignment, 0);
        assert_int_equal((uintptr_t)buffer->data - (uintptr_t)thaw_region_data(region) <= size - buffer->size,
                         slot % 2);
        memset(buffer->data, (int)slot, buffer->size);
    }
    for (size_t slot = 0; slot < COUNT_OF(held); slot++)
        thaw_free(client, held[slot].data);

    void *whole, *more;
    assert_ok(thaw_alloc(client, region, size, 0, &whole));
    assert_ptr_equal(whole, thaw_region_data(region));
    assert_status(thaw_alloc(client, region, 1, 0, &more), THAW_E_NO_MEMORY);
    size_t before = mapped_region_bytes();
    thaw_region_destroy(region);
    assert_true(mapped_region_bytes() <= before - size);
}

/* A search through the holes, or through the buffers, would take hours. */
static void many_buffers_and_holes_take_few_regions(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    static void *buffers[300000];
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] = must_alloc(client, 64);
    for (size_t i = 0; i < COUNT_OF(buffers); i += 2)
        thaw_free(client, buffers[i]);
    for (size_t i = 0; i < COUNT_OF(buffers); i += 2)
        buffers[i] = must_alloc(client, 128);
    assert_in_range(status_number(client, "regions"), 1, 12);
    assert_in_range(mapped_region_bytes(), 27 * MIB, 64 * MIB);
}

static void the_pool_starts_small_and_gives_back(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 10 * KIB, (struct sample_format){ 0 });
    assert_true(decodes(client, &frame, NULL));
    assert_int_equal(mapped_region_bytes(), 64 * KIB);

    void *huge = must_alloc(client, 130 * MIB), *small = must_alloc(client, 100 * KIB);
    assert_true(mapped_region_bytes() < 132 * MIB);
    thaw_free(client, huge);
    thaw_free(client, small);
    assert_true(mapped_region_bytes() < MIB);
    assert_ptr_equal(must_alloc(client, 100 * KIB), small);
    frame_free(frame);
}

static void idle_regions_give_way_under_a_limit(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    thaw_free(client, must_alloc(client, 5 * MIB));
    thaw_free(client, must_alloc(client, 6 * MIB));
    thaw_region *region;
    assert_ok(thaw_region_create(client, 7 * MIB, &region));
    void *buffer;
    assert_status(thaw_alloc(client, NULL, 2 * MIB, 0, &buffer), THAW_E_LIMIT);
    assert_error_mentions("max-region-bytes");
    assert_status(thaw_alloc(client, NULL, SIZE_MAX, MIB, &buffer), THAW_E_LIMIT);
    assert_status(thaw_region_create(client, SIZE_MAX, &region), THAW_E_LIMIT);
    assert_int_equal(mapped_region_bytes(), 7 * MIB);
}

static void alignment_may_exceed_a_page(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    void *buffer;
    assert_ok(thaw_alloc(client, NULL, 100000, 2 * MIB, &buffer));
    assert_int_equal((uintptr_t)buffer % (2 * MIB), 0);
    memset(buffer, 1, 100000);
    assert_status(thaw_alloc(client, NULL, 1, 48, &buffer), THAW_E_INVALID);
}

static void a_file_size_limit_raises_no_signal(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    pid_t child = fork_child();
    if (child == 0) {
        thaw_region *region;
        CHILD_CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 64 * MIB, 64 * MIB }) == 0);
        CHILD_CHECK(thaw_region_create(client, 65 * MIB, &region) == THAW_E_NO_MEMORY);
        CHILD_CHECK(strstr(thaw_last_error(), "ulimit -f"));
        _exit(0);
    }
    assert_child_succeeds(child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST(random_buffers_never_overlap_and_merge_again),
        CPU_TEST(many_buffers_and_holes_take_few_regions),
        CPU_TEST(the_pool_starts_small_and_gives_back),
        CPU_TEST_WITH(idle_regions_give_way_under_a_limit, "max-region-bytes=8M"),
        CPU_TEST(alignment_may_exceed_a_page),
        CPU_TEST(a_file_size_limit_raises_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
