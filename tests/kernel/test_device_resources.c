/* Cancelling, running out of device memory, and the cache of built programs. */
#include "daemon/device/driver/program.h"
#include "tests/support/check.h"
#include "tests/support/device_rig.h"
#include "tests/support/service_rig.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its last match reaches back to its first bytes. */
static struct built_frame frame_that_needs_history(uint32_t blocks)
{
    struct built_frame frame = frame_begin((struct frame_header){ .window_log = 27 });
    frame_add_random(&frame, 1000, blocks);
    for (uint32_t i = 0; i < blocks; i++)
        frame_add_rle(&frame, (uint8_t)i, LARGEST_BLOCK);
    frame_add_match(&frame, (uint32_t)frame.plain.size, 1000);
    frame_end_valid(&frame);
    return frame;
}

static void assert_decodes(struct service *service, const struct built_frame *frame)
{
    struct order order = { 0 };
    order_add(&order, frame->bytes, frame->plain.size);
    order_run(&order, service);
    assert_decoded(order.items.at, frame->plain, 0);
    order_free(&order);
}

/* Resident memory holds 3 MiB, so the frames that follow show that the failed one gave its pages back. */
static void a_history_that_does_not_fit_fails_only_its_own_item(void **state)
{
    (void)state;
    struct service_settings settings = { .batch_size = 256 * KIB, .device_memory = 4 * MIB };
    struct service *service = service_for_test(&settings);
    struct built_frame large = frame_that_needs_history(40), fits = frame_that_needs_history(22);
    struct built_frame whole = frame_that_needs_history(0);
    struct order order = { 0 };
    order_add(&order, whole.bytes, whole.plain.size);
    order_add(&order, large.bytes, large.plain.size);
    order_add(&order, whole.bytes, whole.plain.size);
    order_run(&order, service);
    assert_decoded(&order.items.at[0], whole.plain, 0);
    assert_int_equal(order.items.at[1].status, THAW_E_DEVICE_MEMORY);
    assert_int_equal(order.items.at[1].size, 0);
    assert_decoded(&order.items.at[2], whole.plain, 2);
    order_free(&order);
    assert_decodes(service, &fits);
    assert_decodes(service, &fits);

    struct sample bytes = sample_make(SAMPLE_RANDOM, 3 * MIB + 1, 1);
    struct memory dictionary = { .base = bytes.data, .size = bytes.size };
    order_add(&order, whole.bytes, whole.plain.size)->dictionary = &dictionary;
    order_run(&order, service);
    assert_int_equal(order.items.at->status, THAW_E_DEVICE_MEMORY);
    order_free(&order);
    memory_release_attachments(&dictionary);
    free(bytes.data);

    assert_true(service_stop(service));
    built_frame_free(&large);
    built_frame_free(&fits);
    built_frame_free(&whole);
}

/* The delay before each batch leaves the frame seconds from its end. Resident memory holds one history of it. */
static void a_frame_is_cancelled_in_the_middle(void **state)
{
    (void)state;
    struct service_settings settings = { .batch_size = 256 * KIB, .batch_delay_ms = 20, .device_memory = 4 * MIB };
    struct service *service = service_for_test(&settings);
    struct built_frame fits = frame_that_needs_history(22),
                       endless = frame_begin((struct frame_header){ .window_log = 20 });
    for (uint32_t i = 0; i < 400; i++)
        frame_add_payload(&endless, "\x0D\x00\x20x", 5); /* 128 KiB of RLE literals, and no sequences */
    frame_end(&endless);

    struct order order = { 0 };
    order_add(&order, endless.bytes, 400 * (uint64_t)LARGEST_BLOCK);
    order_submit(&order, service);
    while (service_counter(service, "batches") < 3)
        usleep(500);
    service_cancel(service, &order.request);
    order_wait(&order);
    assert_int_equal(order.items.at->status, THAW_E_CANCELLED);
    assert_int_equal(order.items.at->size, 0);
    assert_null(order.items.at->state);
    assert_int_equal(order.items.at->output[0], 'x');
    assert_int_not_equal(order.items.at->output[order.items.at->room - 1], 'x');
    order_free(&order);

    assert_decodes(service, &fits);
    assert_true(service_stop(service));
    built_frame_free(&fits);
    built_frame_free(&endless);
}

/* Builds through the cache, which must then hold one file. A file that is written again gets a new inode. */
static struct stat build_through(const struct device *device, const char *folder, char *path)
{
    struct tuning tuning;
    char options[1024], pattern[PATH_MAX];
    assert_true(tuning_choose(device->info.limits, device->settings, &tuning));
    tuning_build_options(&tuning, options, sizeof options);
    cl_program program = program_build(device->context.handle, &device->info, PROGRAM_CORE, options, folder);
    assert_non_null(program);
    cl_kernel kernel = clCreateKernel(program, kernel_name(KERNEL_COPY_BUFFER), NULL);
    assert_non_null(kernel);
    clReleaseKernel(kernel);
    clReleaseProgram(program);

    glob_t files;
    struct stat status;
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 1);
    snprintf(path, PATH_MAX, "%s", files.gl_pathv[0]);
    globfree(&files);
    assert_int_equal(stat(path, &status), 0);
    return status;
}

static void a_cached_program_is_reused_and_a_damaged_one_rebuilt(void **state)
{
    const struct device *device = ((struct rig *)*state)->device;
    char folder[] = "/tmp/thaw-cache-XXXXXX", path[PATH_MAX];
    assert_non_null(mkdtemp(folder));
    struct stat built = build_through(device, folder, path);
    assert_int_equal(build_through(device, folder, path).st_ino, built.st_ino);

    int fd = open(path, O_WRONLY);
    assert_int_equal(pwrite(fd, "damage", 6, built.st_size / 2), 6);
    struct stat rebuilt = build_through(device, folder, path);
    close(fd);
    assert_int_not_equal(rebuilt.st_ino, built.st_ino);
    assert_int_equal(build_through(device, folder, path).st_ino, rebuilt.st_ino);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_history_that_does_not_fit_fails_only_its_own_item),
        cmocka_unit_test(a_frame_is_cancelled_in_the_middle),
        cmocka_unit_test_setup_teardown(a_cached_program_is_reused_and_a_damaged_one_rebuilt, rig_open, rig_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
