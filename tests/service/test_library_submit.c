/* Submit, reap and cancel, and the rules for the caller's structs. */
#include "tests/support/fixture.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned sends, receives;

/* These stand in for libc's, to count the library's calls. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    sends++;
    return syscall(SYS_sendmsg, fd, message, flags);
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    receives++;
    return syscall(SYS_recvfrom, fd, buf, n, flags, NULL, NULL);
}

static void a_small_decode_is_one_send_and_one_receive(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 4096, (struct sample_format){ 0 });
    assert_true(decodes(client, &frame, NULL));
    sends = receives = 0;
    for (int i = 0; i < 100; i++)
        assert_true(decodes(client, &frame, NULL));
    assert_int_equal(sends, 100);
    assert_int_equal(receives, 100);
    frame_free(frame);
}

/* Every seventh is truncated, and every third has its input in a region. */
static void submit_and_reap(thaw_client *client, size_t count)
{
    struct frame frames[] = { frame_make(SAMPLE_TEXT, 200, (struct sample_format){ 0 }),
                              frame_make(SAMPLE_RANDOM, 150, (struct sample_format){ 0 }) };
    uint8_t *outputs = must_alloc(client, count * 200), *shared = must_alloc(client, 1000);
    for (size_t i = 0; i < 2; i++)
        memcpy(shared + 500 * i, frames[i].packed.data, frames[i].packed.size);
    struct thaw_item *items = calloc(count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        items[i] = item_for(&frames[i % 2], outputs + 200 * i, i);
        items[i].input_size -= i % 7 == 0;
        if (i % 3 == 0)
            items[i].input = shared + 500 * (i % 2);
    }
    assert_ok(thaw_submit(client, items, count, NULL));

    struct thaw_result results[333] = { { .struct_size = sizeof results[0] } };
    for (size_t total = 0, reaped; total < count; total += reaped) {
        assert_ok(thaw_reap(client, results, COUNT_OF(results), -1, &reaped));
        for (const struct thaw_result *result = results; result < results + reaped; result++) {
            assert_ptr_equal(result->output, items[result->tag].output);
            items[result->tag].output = NULL;
            assert_true(result->tag % 7 == 0 ? result->status == THAW_E_TRUNCATED
                                             : result_matches(result, &frames[result->tag % 2]));
        }
    }
    assert_status(thaw_reap(client, results, 1, 0, &count), THAW_E_TIMEOUT);
    free(items);
    frame_free(frames[0]);
    frame_free(frames[1]);
}

/* Row n of the array is column n of a chunk, backwards if n is odd. The last item has no stage. */
static void stages_are_sent_with_their_items(void **state)
{
    enum {
        ROWS = 250,
        SIDE = 16
    };
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, (size_t)SIDE * SIDE * 2, (struct sample_format){ 0 });
    const struct thaw_params params = { .struct_size = sizeof params, .format = THAW_FORMAT_ZSTD };
    const struct thaw_filter swap = { .kind = THAW_FILTER_BYTE_SWAP, .width = 2 };
    const struct thaw_axis axes[] = { { SIDE, 2 * SIDE, 2 }, { SIDE, 2 * SIDE, -2 } };
    struct thaw_stage stages[2];
    for (size_t i = 0; i < 2; i++)
        stages[i] = (struct thaw_stage){ sizeof *stages, 1, 0, 1, &swap, &axes[i], frame.plain.size, 2 };
    const size_t room = (size_t)ROWS * SIDE * 2;
    uint8_t *array = must_alloc(client, room + frame.plain.size);
    struct thaw_item items[ROWS + 1];
    for (size_t i = 0; i < ROWS; i++)
        items[i] = (struct thaw_item){ sizeof *items,
                                       .input = frame.packed.data,
                                       .input_size = frame.packed.size,
                                       .output = array,
                                       .room = room,
                                       .params = &params,
                                       .stage = &stages[i % 2],
                                       .chunk_offset = i % SIDE * 2,
                                       .array_offset = (i * SIDE + i % 2 * (SIDE - 1)) * 2 };
    items[ROWS] = item_for(&frame, array + room, 0);
    struct thaw_result results[ROWS + 1] = { { .struct_size = sizeof *results } };
    uint64_t submission;
    assert_ok(thaw_submit(client, items, COUNT_OF(items), &submission));
    assert_ok(thaw_collect(client, submission, results, NULL, COUNT_OF(items), -1));
    assert_true(result_matches(&results[ROWS], &frame));
    for (size_t i = 0; i < room; i++) {
        const size_t row = i / 2 / SIDE, place = row % 2 ? SIDE - 1 - i / 2 % SIDE : i / 2 % SIDE;
        assert_ok(results[row].status);
        assert_int_equal(array[i], frame.plain.data[(place * SIDE + row % SIDE) * 2 + 1 - i % 2]);
    }
    stages[1].axis_count = THAW_MOST_AXES + 1;
    assert_status(thaw_submit(client, items, COUNT_OF(items), NULL), THAW_E_LIMIT);
    assert_error_mentions("item 1:");
    frame_free(frame);
}

static void structs_of_the_first_release_are_accepted(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 200, (struct sample_format){ 0 });
    const struct thaw_params params = { .struct_size = offsetof(struct thaw_params, element_size), .reserved = 1 };
    const size_t size = offsetof(struct thaw_item, stage);
    uint8_t *items = malloc(2 * size);
    for (size_t i = 0; i < 2; i++) {
        struct thaw_item item = item_for(&frame, must_alloc(client, 200), i);
        item.struct_size = (uint32_t)size;
        item.params = &params;
        memcpy(items + i * size, &item, size);
    }
    assert_ok(thaw_submit(client, (const struct thaw_item *)items, 2, NULL));
    for (size_t i = 0; i < 2; i++) {
        struct thaw_result result = reap_one(client);
        assert_true(result_matches(&result, &frame));
    }
    free(items);
    frame_free(frame);
}

static void every_item_yields_its_own_result(void **state)
{
    static const size_t counts[] = { 1, 20, 63, 64, 100, 101, 2000 };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        submit_and_reap(((struct fixture *)*state)->client, counts[i]);
}

/* Requests and replies are each many times what the socket holds. */
static void back_pressure_does_not_deadlock(void **state)
{
    submit_and_reap(((struct fixture *)*state)->client, 100000);
}

static void a_bad_item_submits_nothing(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    thaw_region *region;
    assert_ok(thaw_region_create(client, 200, &region));
    uint8_t *shared = thaw_region_data(region), private[100];
    struct thaw_item items[] = { item_for(&frame, shared, 0), item_for(&frame, private, 1) };
    assert_status(thaw_submit(client, items, 2, NULL), THAW_E_RANGE);
    assert_error_mentions("item 1");
    items[1].output = shared + 101;
    assert_status(thaw_submit(client, items, 2, NULL), THAW_E_RANGE);
    items[1].output = shared + 100;
    items[1].params = &(struct thaw_params){ .struct_size = sizeof(struct thaw_params), .flags = 1u << 20 };
    assert_status(thaw_submit(client, items, 2, NULL), THAW_E_INVALID);

    struct thaw_item probe = item_for(&frame, NULL, 7);
    probe.room = 0;
    assert_ok(thaw_submit(client, &probe, 1, NULL));
    struct thaw_result result = reap_one(client);
    assert_int_equal(result.tag, 7);
    assert_status(result.status, THAW_E_NO_ROOM);
    assert_int_equal(result.size, 100);
    frame_free(frame);
}

static void struct_sizes_are_honoured(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    struct {
        struct thaw_item item;
        uint64_t future;
    } items[] = { { item_for(&frame, must_alloc(client, 100), 0), 0 },
                  { item_for(&frame, must_alloc(client, 100), 1), 1 } };
    struct {
        struct thaw_result result;
        uint64_t future;
    } results[] = { { { .struct_size = sizeof results[0] }, 9 }, { { 0 }, 9 } };

    items[0].item.struct_size = offsetof(struct thaw_item, stage) - 8;
    assert_status(thaw_submit(client, &items[0].item, 1, NULL), THAW_E_INVALID);
    items[0].item.struct_size = sizeof items[0];
    assert_status(thaw_submit(client, &items[0].item, 2, NULL), THAW_E_UNSUPPORTED);
    items[1].future = 0;
    assert_ok(thaw_submit(client, &items[0].item, 2, NULL));
    size_t count;
    assert_status(thaw_reap(client, &results[1].result, 1, -1, &count), THAW_E_INVALID);
    assert_ok(thaw_reap(client, &results[0].result, 2, -1, &count));
    assert_int_equal(count, 2);
    for (size_t i = 0; i < 2; i++) {
        assert_true(result_matches(&results[i].result, &frame));
        assert_int_equal(results[i].result.struct_size, sizeof results[0]);
        assert_int_equal(results[i].future, 0);
    }
    assert_false(decodes(client, &frame, &(struct thaw_params){ 0 }));
    assert_error_mentions("struct_size");
    frame_free(frame);
}

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

static void timeouts_and_the_poll_fd(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 100, (struct sample_format){ 0 });
    struct thaw_item item = item_for(&frame, must_alloc(fixture->client, 100), 1);
    struct thaw_result result = { .struct_size = sizeof result };
    size_t count;
    int fd;
    assert_ok(thaw_poll_fd(fixture->client, &fd));
    pause_daemon(fixture);
    assert_ok(thaw_submit(fixture->client, &item, 1, NULL));
    assert_status(thaw_reap(fixture->client, &result, 1, 20, &count), THAW_E_TIMEOUT);
    assert_false(is_readable(fd, 0));
    kill(fixture->daemon, SIGCONT);
    assert_true(is_readable(fd, PATIENCE_MS));

    /* This call takes the result off the socket. */
    assert_true(decodes(fixture->client, &frame, NULL));
    assert_true(is_readable(fd, 0));
    assert_ok(thaw_reap(fixture->client, &result, 1, 0, &count));
    assert_true(result_matches(&result, &frame));
    assert_false(is_readable(fd, 0));
    frame_free(frame);
}

static void cancel_leaves_every_result_ready(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    struct frame frame = frame_make(SAMPLE_TEXT, 8 * MIB, (struct sample_format){ .level = 1 });
    struct thaw_item items[2000];
    items[0] = item_for(&frame, must_alloc(client, frame.plain.size), 0);
    items[0].input = memcpy(must_alloc(client, frame.packed.size), frame.packed.data, frame.packed.size);
    for (size_t i = 1; i < COUNT_OF(items); i++)
        items[i] = items[0];
    uint64_t submission;
    assert_ok(thaw_submit(client, items, COUNT_OF(items), &submission));
    assert_ok(thaw_cancel(client, submission));

    static struct thaw_result results[COUNT_OF(items)] = { { .struct_size = sizeof results[0] } };
    size_t count, cancelled = 0;
    assert_ok(thaw_reap(client, results, COUNT_OF(results), 0, &count));
    assert_int_equal(count, COUNT_OF(items));
    for (size_t i = 0; i < count; i++) {
        assert_true(results[i].status == THAW_OK || results[i].status == THAW_E_CANCELLED);
        cancelled += results[i].status == THAW_E_CANCELLED;
    }
    assert_true(cancelled > count / 2);
    assert_ok(thaw_cancel(client, submission));
    assert_status(thaw_cancel(client, submission + 1000), THAW_E_INVALID);

    /* Left for thaw_disconnect to cancel. */
    assert_ok(thaw_submit(client, items, COUNT_OF(items), NULL));
    frame_free(frame);
}

static void unreaped_items_are_bounded(void **state)
{
    thaw_client *client = ((struct fixture *)*state)->client;
    static struct thaw_item empty[1 << 14] = { { .struct_size = sizeof empty[0] } };
    for (int i = 0; i < 1 << 6; i++)
        assert_ok(thaw_submit(client, empty, COUNT_OF(empty), NULL));
    assert_status(thaw_submit(client, empty, 1, NULL), THAW_E_AGAIN);
    assert_status(reap_one(client).status, THAW_E_TRUNCATED);
    assert_ok(thaw_submit(client, empty, 1, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST(stages_are_sent_with_their_items),
        CPU_TEST_WITH(stages_are_sent_with_their_items, "max-items=100"),
        CPU_TEST(structs_of_the_first_release_are_accepted),
        CPU_TEST(a_small_decode_is_one_send_and_one_receive),
        CPU_TEST(every_item_yields_its_own_result),
        CPU_TEST_WITH(every_item_yields_its_own_result, "max-items=100"),
        CPU_TEST_WITH(every_item_yields_its_own_result, "max-message-size=4K"),
        CPU_TEST_WITH(back_pressure_does_not_deadlock, "max-message-size=4K", "max-requests=2",
                      "max-buffered-bytes=64K"),
        CPU_TEST(a_bad_item_submits_nothing),
        CPU_TEST(struct_sizes_are_honoured),
        CPU_TEST(timeouts_and_the_poll_fd),
        CPU_TEST_WITH(cancel_leaves_every_result_ready, "max-items=300", "cpu-threads=1"),
        CPU_TEST(unreaped_items_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
