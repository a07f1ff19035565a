/* Device regions. With tests/faults preloaded into the daemon, a memfd stands for a GPU's allocation. */
#include "tests/faults/faults.h"
#include "tests/support/fixture.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALLOCATION_SIZE MIB
#define GUARD 0xA5

static struct thaw_device_memory allocation = { .struct_size = sizeof allocation,
                                                .kind = THAW_MEMORY_OPAQUE_FD,
                                                .size = ALLOCATION_SIZE };
static uint8_t *contents;

static void start_importing_daemon(struct fixture *fixture)
{
    char path[PATH_MAX + TEST_PATH_SIZE];
    snprintf(path, sizeof path, "%s/control", fixture->directory);
    static const struct control settings = { .imports = 1 };
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, &settings, sizeof settings), sizeof settings);
    close(fd);
    setenv("THAW_FAULTS", path, 1);
    snprintf(path, sizeof path, "%s/faults.so", program_directory());
    setenv("LD_PRELOAD", path, 1);
    fixture->params.engine = THAW_ENGINE_OPENCL;
    start_daemon(fixture, NULL);
    unsetenv("LD_PRELOAD");
}

static int setup(void **state)
{
    setup_directory(state);
    struct fixture *fixture = *state;
    start_importing_daemon(fixture);
    fixture->client = connect_to(fixture->socket);
    assert_ok(thaw_set_recovery(fixture->client, PATIENCE_MS));
    return 0;
}

static int export_memory(void)
{
    int fd = memfd_create("allocation", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(fd, ALLOCATION_SIZE), 0);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    return fd;
}

/* The caller's descriptor is closed at once, as the library has its own. */
static thaw_region *import(thaw_client *client)
{
    allocation.fd = export_memory();
    contents = mmap(NULL, ALLOCATION_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, allocation.fd, 0);
    memset(contents, GUARD, ALLOCATION_SIZE);
    thaw_region *region;
    assert_ok(thaw_region_import(client, &allocation, &region));
    assert_int_equal(thaw_region_size(region), ALLOCATION_SIZE);
    close(allocation.fd);
    return region;
}

static void assert_arrives(thaw_client *client, const thaw_region *region, const struct frame *frame, size_t offset)
{
    struct thaw_result result = reap_one(client);
    assert_ok(result.status);
    assert_ptr_equal(result.output, (char *)thaw_region_data(region) + offset);
    assert_int_equal(result.engine, THAW_ENGINE_OPENCL);
    assert_memory_equal(contents + offset, frame->plain.data, frame->plain.size);
    assert_int_equal(contents[offset - 1] & contents[offset + frame->plain.size], GUARD);
}

static void output_arrives_at_its_offset_even_across_a_crash(void **state)
{
    struct fixture *fixture = *state;
    thaw_region *region = import(fixture->client);
    struct frame frame = frame_make(SAMPLE_TEXT, 70000, (struct sample_format){ .checksum = true });
    struct thaw_item item = item_for(&frame, (char *)thaw_region_data(region) + 3, 1);
    assert_ok(thaw_submit(fixture->client, &item, 1, NULL));
    assert_arrives(fixture->client, region, &frame, 3);

    void *first;
    assert_ok(thaw_alloc(fixture->client, region, 128 * KIB, 0, &first));
    assert_ok(thaw_alloc(fixture->client, region, frame.plain.size, 0, &item.output));
    pause_daemon(fixture);
    assert_ok(thaw_submit(fixture->client, &item, 1, NULL));
    kill_daemon(fixture);
    start_importing_daemon(fixture);
    assert_arrives(fixture->client, region, &frame, 128 * KIB);

    /* This daemon has no device. */
    kill_daemon(fixture);
    fixture->params.engine = THAW_ENGINE_CPU;
    start_daemon(fixture, NULL);
    assert_true(decodes(fixture->client, &frame, NULL));
    assert_status(thaw_submit(fixture->client, &item, 1, NULL), THAW_E_UNSUPPORTED);
    assert_error_mentions("restarted daemon refused");
    thaw_region_destroy(region);
    frame_free(frame);
}

static void its_addresses_are_never_touched(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    char *data = thaw_region_data(import(client)), *text;
    struct thaw_result result = { .struct_size = sizeof result };
    struct thaw_item item = { .struct_size = sizeof item, .input = data + 1, .input_size = ALLOCATION_SIZE };
    thaw_dictionary *dictionary;
    assert_status(thaw_submit(client, &item, 1, NULL), THAW_E_INVALID);
    assert_status(thaw_decode(client, data, 100, NULL, SIZE_MAX, &result), THAW_E_INVALID);
    assert_status(thaw_dictionary_load(client, data, 100, &dictionary), THAW_E_INVALID);
    assert_status(thaw_query(client, THAW_TOPIC_EXPLAIN, data, 100, NULL, &text), THAW_E_INVALID);
    item = (struct thaw_item){ .struct_size = sizeof item, .output = data + 1, .room = ALLOCATION_SIZE };
    assert_status(thaw_submit(client, &item, 1, NULL), THAW_E_RANGE);

    thaw_stream *stream;
    char room[10];
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_ok(thaw_stream_open(client, NULL, &stream));
    assert_status(thaw_stream_decode(stream, data, 100, room, sizeof room, 0, &progress), THAW_E_INVALID);
    assert_status(thaw_stream_decode(stream, "x", 1, data, 100, 0, &progress), THAW_E_UNSUPPORTED);
}

static void bad_memory_is_refused(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct thaw_device_memory good = allocation, bad[] = { good, good, good, good };
    good.fd = bad[0].fd = bad[1].fd = bad[2].fd = export_memory();
    bad[0].kind = 0;
    bad[1].size = 0;
    bad[2].reserved = 1;
    bad[3].fd = -1;
    thaw_region *region;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_status(thaw_region_import(client, &bad[i], &region), THAW_E_INVALID);
    good.device_uuid[0]++;
    assert_int_not_equal(thaw_region_import(client, &good, &region), THAW_OK);
    assert_error_mentions("UUID");
    assert_null(region);
    assert_int_equal(close(good.fd), 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
    char options[PATH_MAX];
    const char *inherited = getenv("ASAN_OPTIONS");
    snprintf(options, sizeof options, "%s:verify_asan_link_order=0", inherited ? inherited : "");
    setenv("ASAN_OPTIONS", options, 1);
    memcpy(allocation.device_uuid, "thaw-test-uuid-0", sizeof allocation.device_uuid);
    const struct CMUnitTest tests[] = {
        TEST(output_arrives_at_its_offset_even_across_a_crash),
        TEST(its_addresses_are_never_touched),
        TEST(bad_memory_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
