/* Which outputs go through staging when other batches need the link, and that all of them arrive. */
#include "daemon/device/run/transfer.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"

#include <sys/mman.h>

#define OUTPUT_SIZE (64 * KIB + 1)
#define OUTPUTS 192
#define MANY_OUTPUTS 640
#define ARENA_SIZE (48 * MIB)
#define REGION_SIZE (48 * MIB)
#define UNTOUCHED 0xA5

/* It leaves the executor without staging. */
static void fill_arena(struct executor *executor, struct sample decoded)
{
    executor_begin(executor, &(struct batch){ .binding.arena_size = ARENA_SIZE });
    transfer_upload_ranges(executor, (arena_offset){ 0 },
                           &(struct range){ NULL, decoded.data, 0, (uint32_t)decoded.size }, 1);
    assert_int_equal(executor_wait(executor), THAW_OK);
    staging_release(&executor->staging, executor->queue);
}

/* Downloads the outputs, with gaps between them that differ before output `first_even`, and not from there on. Returns
 * how many were in staging at the end. */
static uint64_t download(struct rig *rig, uint32_t count, uint32_t first_even, bool spares_link)
{
    struct executor *executor = rig->executor;
    struct sample decoded = sample_make(SAMPLE_RANDOM, (size_t)count * OUTPUT_SIZE, first_even);
    struct memory region = { .size = REGION_SIZE, .pinnable = true };
    region.base = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint8_t *expected = malloc(REGION_SIZE);
    assert_true(region.base != MAP_FAILED && expected);
    memset(region.base, UNTOUCHED, REGION_SIZE);
    memset(expected, UNTOUCHED, REGION_SIZE);

    struct range ranges[MANY_OUTPUTS];
    for (uint32_t i = 0, to = 3; i < count; i++) {
        ranges[i] = (struct range){ &region, region.base + to, i * OUTPUT_SIZE, OUTPUT_SIZE };
        memcpy(expected + to, decoded.data + ranges[i].offset, OUTPUT_SIZE);
        to += OUTPUT_SIZE + (i < first_even ? 2 + i : 1);
    }
    fill_arena(executor, decoded);
    executor->spares_link = spares_link;
    transfer_prepare_downloads(executor, &(struct ranges){ .list = { ranges, count, count } }, 1, NULL, 0);
    transfer_begin_downloads(executor, &rig->device->downloads);
    transfer_download(executor, (arena_offset){ 0 }, ranges, count);
    const uint64_t staged = executor->staged;
    assert_int_equal(transfer_end_downloads(executor), THAW_OK);
    assert_true(transfer_queue_is_empty(&rig->device->downloads));
    assert_true(memcmp(region.base, expected, REGION_SIZE) == 0);

    memory_release_attachments(&region);
    munmap(region.base, REGION_SIZE);
    free(expected);
    free(decoded.data);
    return staged / OUTPUT_SIZE;
}

static void uneven_outputs_are_staged_only_to_spare_the_link(void **state)
{
    assert_int_equal(download(*state, OUTPUTS, OUTPUTS, false), 0);
    assert_int_equal(download(*state, OUTPUTS, OUTPUTS, true), OUTPUTS);
}

static void staging_stops_where_a_large_rectangle_starts(void **state)
{
    struct rig *rig = *state;
    if (rig->device->info.driver_id != DRIVER_NVIDIA && rig->device->info.driver_id != DRIVER_POCL)
        skip(); /* others get no rectangles */
    assert_int_equal(download(rig, OUTPUTS, 0, true), 0);
    assert_int_equal(download(rig, OUTPUTS, 7, true), 7);
    assert_int_equal(download(rig, OUTPUTS, OUTPUTS - 3, true), OUTPUTS);
}

static void a_long_download_reuses_its_staging_and_queues_again(void **state)
{
    struct rig *rig = *state;
    const uint64_t places_before = rig->device->downloads.arrived;
    assert_int_not_equal(download(rig, MANY_OUTPUTS, MANY_OUTPUTS, true), 0);
    assert_int_equal(rig->executor->staging.size, 16 * MIB);
    assert_int_equal(rig->device->downloads.arrived - places_before, 3);
}

/* The second does not fit beside the first, and the third does not fit at all. */
static void assemblies_arrive_though_they_overflow_staging(void **state)
{
    const uint32_t sizes[] = { 10 * MIB, 10 * MIB, 20 * MIB, MIB }, row = 64, pitch = 72;
    struct rig *rig = *state;
    struct sample decoded = sample_make(SAMPLE_RANDOM, ARENA_SIZE, 1);
    uint8_t *array = calloc(ARENA_SIZE / row, pitch), *expected = calloc(ARENA_SIZE / row, pitch);
    assert_true(array && expected);
    struct assembly assemblies[COUNT_OF(sizes)];
    size_t rows = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assembly_begin(&assemblies[i], NULL, array + rows * pitch,
                       &(struct box){ row, 1, { { sizes[i] / row, (int32_t)row, pitch } } });
        assemblies[i].offset = (uint32_t)(rows * row);
        rows += sizes[i] / row;
    }
    for (size_t i = 0; i < rows; i++)
        memcpy(expected + i * pitch, decoded.data + i * row, row);
    fill_arena(rig->executor, decoded);

    transfer_prepare_downloads(rig->executor, NULL, 0, assemblies, COUNT_OF(assemblies));
    transfer_begin_downloads(rig->executor, &rig->device->downloads);
    transfer_download_assemblies(rig->executor, (arena_offset){ 0 }, assemblies, COUNT_OF(assemblies));
    assert_int_equal(transfer_end_downloads(rig->executor), THAW_OK);
    assert_true(transfer_queue_is_empty(&rig->device->downloads));
    assert_true(memcmp(array, expected, ARENA_SIZE / row * pitch) == 0);
    free(array);
    free(expected);
    free(decoded.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_outputs_are_staged_only_to_spare_the_link),
        cmocka_unit_test(staging_stops_where_a_large_rectangle_starts),
        cmocka_unit_test(a_long_download_reuses_its_staging_and_queues_again),
        cmocka_unit_test(assemblies_arrive_though_they_overflow_staging),
    };
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
