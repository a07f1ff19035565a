/* The kernels' shapes fit the device, and the operator can only narrow them. */
#include "daemon/device/driver/tuning.h"
#include "tests/support/check.h"

static const struct device_limits large = { .local_memory = 48 * KIB, .group_size = 1024, .has_ptx = true };

static void options_for(struct device_limits limits, struct service_settings settings, char *options, size_t size)
{
    struct tuning tuning;
    assert_true(tuning_choose(limits, &settings, &tuning));
    tuning_build_options(&tuning, options, size);
}

/* The least that a block takes is its decoding tables: 2048 Huffman entries, or 1280 FSE states. */
static void every_kernel_fits_the_limits(void **state)
{
    (void)state;
    static const uint32_t group_sizes[] = { 32, 48, 64, 128, 256, 1024 };
    for (size_t i = 0; i < COUNT_OF(group_sizes); i++) {
        for (uint64_t local = 16 * KIB; local <= 64 * KIB; local += 16 * KIB) {
            struct tuning tuning;
            struct launch_shape shapes[KERNEL_COUNT] = { 0 };
            struct device_limits limits = { .local_memory = local, .group_size = group_sizes[i] };
            assert_true(tuning_choose(limits, &(struct service_settings){ 0 }, &tuning));
            tuning_launch_shapes(&tuning, shapes);
            for (size_t kernel = 0; kernel < KERNEL_COUNT; kernel++) {
                assert_in_range(shapes[kernel].lanes, 32, group_sizes[i]);
                if (kernel == KERNEL_ZSTD_SEQUENCES && group_sizes[i] >= 96)
                    assert_int_equal(shapes[kernel].lanes, 96);
                else
                    assert_int_equal(__builtin_popcount(shapes[kernel].lanes), 1);
                assert_int_not_equal(shapes[kernel].elements_per_group, 0);
            }
            assert_in_range(tuning.literal_blocks, 1, min_u64(tuning.literal_lanes / 4, local / (2048 * 2)));
            assert_in_range(tuning.sequence_blocks, 1, min_u64(tuning.sequence_lanes, local / (1280 * 2)));
        }
    }
}

static void settings_narrow_a_device_and_never_widen_it(void **state)
{
    (void)state;
    struct device_limits small = { .local_memory = 32 * KIB, .group_size = 32 };
    char native[1024], narrowed[1024], widened[1024];
    options_for(small, (struct service_settings){ 0 }, native, sizeof native);
    options_for(large, (struct service_settings){ .group_size = 32, .local_memory = 32 * KIB, .plain_kernels = true },
                narrowed, sizeof narrowed);
    options_for(small, (struct service_settings){ .group_size = 1024, .local_memory = MIB }, widened, sizeof widened);
    assert_string_equal(narrowed, native);
    assert_string_equal(widened, native);
    assert_non_null(strstr(native, "-DNVIDIA_PTX=0"));
    options_for(large, (struct service_settings){ 0 }, native, sizeof native);
    assert_non_null(strstr(native, "-DNVIDIA_PTX=1"));
}

static void limits_that_no_shape_fits_are_refused(void **state)
{
    (void)state;
    struct tuning tuning;
    assert_true(tuning_choose(PORTABLE_LIMITS, &(struct service_settings){ 0 }, &tuning));
    assert_false(tuning_choose(large, &(struct service_settings){ .group_size = 31 }, &tuning));
    assert_false(tuning_choose(large, &(struct service_settings){ .local_memory = 4 * KIB }, &tuning));
    assert_false(tuning_choose((struct device_limits){ 0 }, &(struct service_settings){ 0 }, &tuning));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_fits_the_limits),
        cmocka_unit_test(settings_narrow_a_device_and_never_widen_it),
        cmocka_unit_test(limits_that_no_shape_fits_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
