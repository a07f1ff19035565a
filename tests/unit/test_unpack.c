/* Copying from staging, whole or in parts on several threads, writes each listed byte and no other. */
#include "daemon/device/run/unpack.h"
#include "lib/base/long_copy.h"
#include "tests/support/check.h"
#include "tests/support/samples.h"

#define UNTOUCHED 0xA5

static uint8_t *untouched(size_t size)
{
    uint8_t *bytes = malloc(size);
    assert_non_null(bytes);
    return memset(bytes, UNTOUCHED, size);
}

static void a_long_copy_is_exact_at_every_alignment(void **state)
{
    (void)state;
    const size_t room = SHORTEST_STREAMED + (size_t)4 * CACHE_LINE;
    struct sample source = sample_make(SAMPLE_RANDOM, room, 1);
    for (size_t at = 0; at <= CACHE_LINE; at++) {
        for (size_t size = SHORTEST_STREAMED - 1; size <= SHORTEST_STREAMED + CACHE_LINE; size++) {
            uint8_t *target = untouched(room), *expected = untouched(room);
            memcpy(expected + at, source.data + size % 7, size);
            long_copy(target + at, source.data + size % 7, size, SMALLEST_UNCACHED);
            assert_memory_equal(target, expected, room);
            free(target);
            free(expected);
        }
    }
    free(source.data);
}

/* Ranges of `piece` bytes take turns with assemblies of as many, with gaps on both sides. */
static void assert_unpacks(size_t size, uint32_t piece)
{
    enum {
        ROWS = 3,
        GAP = 5
    };
    const uint32_t row = piece / ROWS, count = (uint32_t)(size / (piece + GAP));
    struct sample staging = sample_make(SAMPLE_RANDOM, size, piece);
    uint8_t *target = untouched(2 * size), *expected = untouched(2 * size);
    struct assembly *assemblies = zeroed(count, sizeof *assemblies);
    struct memory region = { .base = target, .size = 2 * size };
    struct unpacking unpacking = { .ranges.at = zeroed(count, sizeof(struct range)),
                                   .assemblies.at = zeroed(count, sizeof(struct staged_assembly)) };
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t from = i * (piece + GAP);
        const size_t to = 2 * (size_t)from + 1;
        if (i % 2 == 0) {
            VECTOR_NEXT(unpacking.ranges) = (struct range){ &region, target + to, from, piece };
            memcpy(expected + to, staging.data + from, piece);
            continue;
        }
        const struct box box = { .row = row, .rank = 1, .axes = { { ROWS, (int32_t)row, row + 1 } } };
        assembly_begin(&assemblies[i], &region, target + to, &box);
        VECTOR_NEXT(unpacking.assemblies) = (struct staged_assembly){ &assemblies[i], from };
        for (size_t j = 0; j < ROWS; j++)
            memcpy(expected + to + j * (row + 1), staging.data + from + j * row, row);
    }
    unpack(&unpacking, staging.data, size);
    assert_true(memcmp(target, expected, 2 * size) == 0);
    free(unpacking.ranges.at);
    free(unpacking.assemblies.at);
    free(assemblies);
    free(target);
    free(expected);
    free(staging.data);
}

static void little_is_unpacked_exactly(void **state)
{
    (void)state;
    assert_unpacks(10000, 33);
    assert_unpacks(3 * MIB, 65537);
}

static void parts_may_end_anywhere_in_a_range_or_an_assembly(void **state)
{
    (void)state;
    assert_unpacks(9 * MIB, 1000);
    assert_unpacks(20 * MIB + 3, 65537);
    assert_unpacks(20 * MIB, 5 * MIB - 5); /* each starts where a part does */
    assert_unpacks(20 * MIB, 19 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_copy_is_exact_at_every_alignment),
        cmocka_unit_test(little_is_unpacked_exactly),
        cmocka_unit_test(parts_may_end_anywhere_in_a_range_or_an_assembly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
