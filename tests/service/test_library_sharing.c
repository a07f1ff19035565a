/* One client among threads, across fork, and across daemons. */
#include "tests/support/fixture.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    THREADS = 6,
    BURST = 6000 /* more items than the socket holds */
};

struct crowd {
    thaw_client *client;
    struct frame frame;
    struct thaw_params params;
    pthread_t threads[THREADS];
    atomic_bool stop;
    atomic_uint decoded, disconnected, wrong, reaped;
};

static void *decode_until_stopped(void *argument)
{
    struct crowd *crowd = argument;
    while (!crowd->stop) {
        struct thaw_result result = { .struct_size = sizeof result };
        int status = thaw_decode(crowd->client, crowd->frame.packed.data, crowd->frame.packed.size, &crowd->params,
                                 SIZE_MAX, &result);
        if (status == THAW_E_DISCONNECTED || status == THAW_E_NO_DAEMON)
            crowd->disconnected++;
        else if (result_matches(&result, &crowd->frame))
            crowd->decoded++;
        else
            crowd->wrong++;
        thaw_free(crowd->client, result.output);
    }
    return NULL;
}

/* Its frame needs a dictionary. */
static void prepare_crowd(struct crowd *crowd, const struct fixture *fixture)
{
    struct sample bytes = sample_make(SAMPLE_TEXT, 100000, 5);
    *crowd = (struct crowd){ .client = fixture->client,
                             .params = fixture->params,
                             .frame = frame_make(SAMPLE_TEXT, 2000, (struct sample_format){ .dictionary = &bytes }) };
    thaw_dictionary *dictionary;
    assert_ok(thaw_dictionary_load(crowd->client, bytes.data, bytes.size, &dictionary));
    crowd->params.dictionary = dictionary;
    free(bytes.data);
}

static void start_crowd(struct crowd *crowd, const struct fixture *fixture)
{
    prepare_crowd(crowd, fixture);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&crowd->threads[i], NULL, decode_until_stopped, crowd), 0);
}

static void await_count(const atomic_uint *count, unsigned target)
{
    while (*count < target)
        usleep(1000);
}

static void stop_crowd(struct crowd *crowd)
{
    crowd->stop = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(crowd->threads[i], NULL);
    assert_int_equal(crowd->wrong, 0);
    frame_free(crowd->frame);
}

/* Sleeps on the poll descriptor alone, while other threads take its results off the socket. */
static void *reap_bursts(void *argument)
{
    struct crowd *crowd = argument;
    struct pollfd watch = { .events = POLLIN };
    crowd->wrong += thaw_poll_fd(crowd->client, &watch.fd) != THAW_OK;
    struct thaw_result results[500] = { { .struct_size = sizeof results[0] } };
    for (size_t count; crowd->reaped < 4 * BURST; crowd->reaped += (unsigned)count) {
        poll(&watch, 1, -1);
        thaw_reap(crowd->client, results, COUNT_OF(results), 0, &count);
        for (size_t i = 0; i < count; i++)
            crowd->wrong += !result_matches(&results[i], &crowd->frame);
    }
    return NULL;
}

static void ignore(int number)
{
    (void)number;
}

static void threads_share_a_client_under_signals(void **state)
{
    static struct crowd crowd;
    static struct thaw_item items[BURST];
    sigaction(SIGPROF, &(struct sigaction){ .sa_handler = ignore }, NULL);
    start_crowd(&crowd, *state);
    pthread_t reaper;
    assert_int_equal(pthread_create(&reaper, NULL, reap_bursts, &crowd), 0);
    for (int burst = 0; burst < 4; burst++) {
        uint8_t *outputs = must_alloc(crowd.client, BURST * crowd.frame.plain.size);
        for (size_t i = 0; i < BURST; i++) {
            items[i] = item_for(&crowd.frame, outputs + i * crowd.frame.plain.size, i);
            items[i].params = &crowd.params;
        }
        assert_ok(thaw_submit(crowd.client, items, BURST, NULL));
        for (int i = 0; i < 100 * THREADS; i++) {
            pthread_kill(crowd.threads[i % THREADS], SIGPROF);
            usleep(20);
        }
    }
    pthread_join(reaper, NULL);
    await_count(&crowd.decoded, 500);
    stop_crowd(&crowd);
    assert_int_equal(crowd.disconnected, 0);
}

static void without_recovery_threads_outlive_daemons(void **state)
{
    static struct crowd crowd;
    assert_ok(thaw_set_recovery(((struct fixture *)*state)->client, 0));
    start_crowd(&crowd, *state);
    for (int i = 0; i < 8; i++) {
        await_count(&crowd.decoded, crowd.decoded + 100);
        kill_daemon(*state);
        await_count(&crowd.disconnected, crowd.disconnected + 1);
        start_daemon(*state, NULL);
    }
    await_count(&crowd.decoded, crowd.decoded + 100);
    stop_crowd(&crowd);
}

static void without_recovery_a_lost_daemon_fails_what_was_in_flight(void **state)
{
    struct fixture *fixture = *state;
    struct crowd crowd;
    prepare_crowd(&crowd, fixture);
    struct thaw_item item = item_for(&crowd.frame, must_alloc(crowd.client, crowd.frame.plain.size), 1);
    item.params = &crowd.params;
    thaw_stream *stream;
    assert_ok(thaw_stream_open(crowd.client, NULL, &stream));
    assert_ok(thaw_set_recovery(crowd.client, 0));
    struct pollfd watch = { .events = POLLIN };
    assert_ok(thaw_poll_fd(crowd.client, &watch.fd));

    pause_daemon(fixture);
    assert_ok(thaw_submit(crowd.client, &item, 1, NULL));
    kill_daemon(fixture);
    assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
    assert_status(reap_one(crowd.client).status, THAW_E_DISCONNECTED);
    assert_int_equal(poll(&watch, 1, 0), 0);
    assert_status(thaw_submit(crowd.client, &item, 1, NULL), THAW_E_NO_DAEMON);

    start_daemon(fixture, NULL);
    assert_ok(thaw_submit(crowd.client, &item, 1, NULL));
    assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
    struct thaw_result result = reap_one(crowd.client);
    assert_true(result_matches(&result, &crowd.frame));
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_status(thaw_stream_decode(stream, "x", 1, NULL, 0, 0, &progress), THAW_E_DISCONNECTED);
    thaw_stream_close(stream);

    /* An idle client writes to a closed socket, and neither dies of SIGPIPE nor fails. */
    kill_daemon(fixture);
    start_daemon(fixture, NULL);
    assert_true(decodes(crowd.client, &crowd.frame, &crowd.params));
    frame_free(crowd.frame);
}

static void check_inheritance(struct crowd *crowd, struct thaw_item item, thaw_stream *stream, uint64_t submission)
{
    struct thaw_result result = { .struct_size = sizeof result };
    struct thaw_progress progress = { .struct_size = sizeof progress };
    size_t count;
    CHILD_CHECK(thaw_reap(crowd->client, &result, 1, 0, &count) == THAW_OK && result.status == THAW_E_DISCONNECTED);
    CHILD_CHECK(thaw_cancel(crowd->client, submission) == THAW_E_DISCONNECTED);
    CHILD_CHECK(thaw_stream_decode(stream, "x", 1, NULL, 0, 0, &progress) == THAW_E_DISCONNECTED);
    CHILD_CHECK(thaw_submit(crowd->client, &item, 1, NULL) == THAW_E_RANGE && strstr(thaw_last_error(), "parent"));
    thaw_stream_close(stream);

    struct frame inherited = { crowd->frame.plain, { (uint8_t *)item.input, item.input_size } };
    CHILD_CHECK(decodes(crowd->client, &inherited, &crowd->params));
    thaw_free(crowd->client, (void *)item.input);
    thaw_free(crowd->client, item.output);
    for (int i = 0; i < 300; i++) {
        void *buffer;
        CHILD_CHECK(thaw_alloc(crowd->client, NULL, 1000, 0, &buffer) == THAW_OK);
        memset(buffer, 0xEE, 1000);
    }
    thaw_disconnect(crowd->client);
}

static void a_child_leaves_its_parent_alone(void **state)
{
    struct fixture *fixture = *state;
    struct crowd crowd;
    prepare_crowd(&crowd, fixture);
    struct thaw_item item = item_for(&crowd.frame, must_alloc(crowd.client, crowd.frame.plain.size), 1);
    item.input = memcpy(must_alloc(crowd.client, item.input_size), item.input, item.input_size);
    item.params = &crowd.params;
    thaw_stream *stream;
    uint64_t submission;
    assert_ok(thaw_stream_open(crowd.client, &crowd.params, &stream));
    assert_ok(thaw_submit(crowd.client, &item, 1, &submission));

    pid_t child = fork_child();
    if (child == 0) {
        CHILD_CHECK(count_fds(getpid()) == fixture->fds_before);
        check_inheritance(&crowd, item, stream, submission);
        CHILD_CHECK(mapped_region_bytes() == 0);
        _exit(0);
    }
    assert_child_succeeds(child);
    struct thaw_result result = reap_one(crowd.client);
    assert_true(result_matches(&result, &crowd.frame));
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_ok(thaw_stream_decode(stream, item.input, item.input_size, item.output, item.room, 0, &progress));
    assert_int_equal(progress.produced, item.room);
    frame_free(crowd.frame);
}

static void fork_amid_busy_threads(void **state)
{
#ifdef __SANITIZE_ADDRESS__
    skip(); /* a child can inherit the sanitizer's own allocator locked */
#endif
    static struct crowd crowd;
    start_crowd(&crowd, *state);
    for (int i = 0; i < 40; i++) {
        pid_t child = fork_child();
        if (child == 0) {
            CHILD_CHECK(decodes(crowd.client, &crowd.frame, &crowd.params));
            _exit(0);
        }
        assert_child_succeeds(child);
    }
    await_count(&crowd.decoded, crowd.decoded + 100);
    stop_crowd(&crowd);
    assert_int_equal(crowd.disconnected, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST_WITH(threads_share_a_client_under_signals, "max-items=50", "max-requests=4"),
        CPU_TEST(without_recovery_threads_outlive_daemons),
        CPU_TEST(without_recovery_a_lost_daemon_fails_what_was_in_flight),
        CPU_TEST(a_child_leaves_its_parent_alone),
        CPU_TEST(fork_amid_busy_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
