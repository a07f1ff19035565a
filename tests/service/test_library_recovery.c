/* Clients whose daemon is killed or stopped, and another started in its place. */
#include "lib/base/clock.h"
#include "tests/support/fixture.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    WORKERS = 4,
    BURST = 40,
    RESTARTS = 5,
    POISON_ITEMS = 2000
};

static void restart_daemon(struct fixture *fixture)
{
    kill_daemon(fixture);
    start_daemon(fixture, NULL);
}

/* A frame that decodes only with its dictionary, which is too large to go inline. */
static struct frame frame_with_dictionary(thaw_client *client, struct thaw_params *params)
{
    struct sample bytes = sample_make(SAMPLE_TEXT, 100000, 5);
    struct frame frame =
        frame_make(SAMPLE_TEXT, 20000, (struct sample_format){ .dictionary = &bytes, .checksum = true });
    thaw_dictionary *dictionary;
    assert_ok(thaw_dictionary_load(client, bytes.data, bytes.size, &dictionary));
    params->dictionary = dictionary;
    free(bytes.data);
    return frame;
}

struct worker {
    thaw_client *client;
    struct thaw_params params;
    struct frame frame;
    pthread_t thread;
    atomic_bool stop;
    atomic_uint rounds, faults;
};

/* Half of the inputs lie in a region, and the rest are copied. */
static bool burst_is_exact(struct worker *worker)
{
    const struct frame *frame = &worker->frame;
    uint8_t *memory;
    if (thaw_alloc(worker->client, NULL, (BURST + 1) * frame->plain.size, 0, (void **)&memory) != THAW_OK)
        return false;
    memset(memory, 0, BURST * frame->plain.size);
    const void *shared = memcpy(memory + BURST * frame->plain.size, frame->packed.data, frame->packed.size);
    struct thaw_item items[BURST];
    for (size_t i = 0; i < BURST; i++) {
        items[i] = item_for(frame, memory + i * frame->plain.size, i);
        items[i].input = i % 2 ? shared : frame->packed.data;
        items[i].params = &worker->params;
    }
    uint64_t submission;
    struct thaw_result results[BURST] = { { .struct_size = sizeof results[0] } };
    bool exact = thaw_submit(worker->client, items, BURST, &submission) == THAW_OK &&
                 thaw_collect(worker->client, submission, results, NULL, BURST, -1) == THAW_OK;
    for (size_t i = 0; exact && i < BURST; i++)
        exact = results[i].tag == i && result_matches(&results[i], frame);
    thaw_free(worker->client, memory);
    return exact;
}

static bool makes_a_region(thaw_client *client)
{
    thaw_region *region;
    int status = thaw_region_create(client, 1, &region);
    thaw_region_destroy(region);
    return status == THAW_OK;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    for (; !worker->stop; worker->rounds++)
        worker->faults += !burst_is_exact(worker) + !decodes(worker->client, &worker->frame, &worker->params) +
                          !makes_a_region(worker->client);
    return NULL;
}

/* The first two share the fixture's client. */
static void start_workers(struct worker workers[WORKERS], const struct fixture *fixture)
{
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (struct worker){ .client = i < 2 ? fixture->client : connect_to(fixture->socket),
                                      .params = fixture->params };
        assert_ok(thaw_set_recovery(workers[i].client, PATIENCE_MS));
        workers[i].frame = frame_with_dictionary(workers[i].client, &workers[i].params);
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
}

static void await_rounds(struct worker workers[WORKERS])
{
    for (int i = 0; i < WORKERS; i++)
        for (unsigned target = workers[i].rounds + 2; workers[i].rounds < target;)
            usleep(500);
}

static void stop_workers(struct worker workers[WORKERS])
{
    await_rounds(workers);
    unsigned faults = 0;
    for (int i = 0; i < WORKERS; i++) {
        workers[i].stop = true;
        pthread_join(workers[i].thread, NULL);
        faults += workers[i].faults;
        frame_free(workers[i].frame);
        if (i >= 2)
            thaw_disconnect(workers[i].client);
    }
    assert_int_equal(faults, 0);
}

static void kills_under_load_go_unnoticed(void **state)
{
    static struct worker workers[WORKERS];
    start_workers(workers, *state);
    for (int i = 0; i < RESTARTS; i++) {
        await_rounds(workers);
        restart_daemon(*state);
    }
    stop_workers(workers);
}

static void so_do_orderly_restarts(void **state)
{
    struct fixture *fixture = *state;
    static struct worker workers[WORKERS];
    start_workers(workers, fixture);
    for (int i = 0; i < RESTARTS; i++) {
        await_rounds(workers);
        kill(fixture->daemon, SIGTERM);
        assert_child_succeeds(fixture->daemon);
        start_daemon(fixture, NULL);
    }
    stop_workers(workers);
}

static void *collect_poison(void *argument)
{
    struct worker *poisoner = argument;
    static struct thaw_result results[POISON_ITEMS] = { { .struct_size = sizeof results[0] } };
    size_t count;
    poisoner->faults +=
        thaw_reap(poisoner->client, results, POISON_ITEMS, -1, &count) != THAW_OK || count != POISON_ITEMS;
    for (size_t i = 0; i < count; i++)
        poisoner->faults += results[i].status != THAW_E_CRASHED;
    poisoner->stop = true;
    return NULL;
}

/* The poison is a long request, and the daemon is killed whenever its output begins to appear. */
static void a_request_that_kills_twice_fails_alone(void **state)
{
    struct fixture *fixture = *state;
    static struct worker workers[WORKERS], poisoner;
    static struct thaw_item items[POISON_ITEMS];
    start_workers(workers, fixture);
    poisoner = (struct worker){ .client = connect_to(fixture->socket),
                                .frame = frame_make(SAMPLE_TEXT, 8 * MIB, (struct sample_format){ .level = 1 }) };
    assert_ok(thaw_set_recovery(poisoner.client, PATIENCE_MS));
    volatile uint8_t *output = must_alloc(poisoner.client, poisoner.frame.plain.size);
    items[0] = item_for(&poisoner.frame, (void *)output, 0);
    items[0].input = memcpy(must_alloc(poisoner.client, items[0].input_size), items[0].input, items[0].input_size);
    for (size_t i = 1; i < POISON_ITEMS; i++)
        items[i] = items[0];
    assert_ok(thaw_submit(poisoner.client, items, POISON_ITEMS, NULL));
    assert_int_equal(pthread_create(&poisoner.thread, NULL, collect_poison, &poisoner), 0);

    int kills = 0;
    for (; !poisoner.stop && kills < 4; usleep(500)) {
        if (*output == 0)
            continue;
        kill_daemon(fixture);
        kills++;
        *output = 0;
        start_daemon(fixture, NULL);
    }
    pthread_join(poisoner.thread, NULL);
    assert_int_equal(kills, 2);
    assert_int_equal(poisoner.faults, 0);
    assert_true(decodes(poisoner.client, &poisoner.frame, NULL));
    thaw_disconnect(poisoner.client);
    frame_free(poisoner.frame);
    stop_workers(workers);
}

/* Returns with the item sent to a daemon that died before it read it. */
static uint64_t strand(struct fixture *fixture, const struct thaw_item *item)
{
    uint64_t submission;
    pause_daemon(fixture);
    assert_ok(thaw_submit(fixture->client, item, 1, &submission));
    kill_daemon(fixture);
    return submission;
}

static void assert_nothing_to_reap(thaw_client *client)
{
    struct thaw_result result = { .struct_size = sizeof result };
    size_t count;
    assert_status(thaw_reap(client, &result, 1, 0, &count), THAW_E_TIMEOUT);
}

static void an_event_loop_recovers_by_its_descriptor(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 5000, (struct sample_format){ 0 });
    struct thaw_item item = item_for(&frame, must_alloc(fixture->client, frame.plain.size), 1);
    struct pollfd watch = { .events = POLLIN };
    assert_ok(thaw_poll_fd(fixture->client, &watch.fd));
    assert_ok(thaw_set_recovery(fixture->client, -1));
    strand(fixture, &item);
    for (int i = 0; i < 5; i++) {
        assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
        assert_nothing_to_reap(fixture->client);
    }
    start_daemon(fixture, NULL);
    struct thaw_result result = { .struct_size = sizeof result };
    for (size_t count = 0; count == 0; thaw_reap(fixture->client, &result, 1, 0, &count))
        assert_int_equal(poll(&watch, 1, PATIENCE_MS), 1);
    assert_true(result_matches(&result, &frame));
    assert_int_equal(poll(&watch, 1, 200), 0);
    frame_free(frame);
}

static void waiting_for_its_turn_is_no_crime(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 8 * MIB, (struct sample_format){ .level = 1 });
    static struct thaw_item items[POISON_ITEMS];
    volatile uint8_t *output = must_alloc(fixture->client, frame.plain.size);
    items[0] = item_for(&frame, (void *)output, 0);
    items[0].input = memcpy(must_alloc(fixture->client, items[0].input_size), items[0].input, items[0].input_size);
    for (size_t i = 1; i < POISON_ITEMS; i++)
        items[i] = items[0];
    struct thaw_item innocent = items[0];
    innocent.output = must_alloc(fixture->client, frame.plain.size);

    uint64_t poison, behind;
    pause_daemon(fixture);
    assert_ok(thaw_submit(fixture->client, items, POISON_ITEMS, &poison));
    assert_ok(thaw_submit(fixture->client, &innocent, 1, &behind));
    restart_daemon(fixture);
    static struct thaw_result results[POISON_ITEMS] = { { .struct_size = sizeof results[0] } };
    while (*output == 0)
        assert_status(thaw_collect(fixture->client, poison, results, NULL, POISON_ITEMS, 1), THAW_E_TIMEOUT);
    restart_daemon(fixture);
    assert_ok(thaw_collect(fixture->client, poison, results, NULL, POISON_ITEMS, -1));
    assert_status(results[0].status, THAW_E_CRASHED);
    assert_ok(thaw_collect(fixture->client, behind, results, NULL, 1, -1));
    assert_true(result_matches(&results[0], &frame));
    frame_free(frame);
}

static void work_outlives_its_dictionary_and_holds_its_region(void **state)
{
    struct fixture *fixture = *state;
    struct thaw_params params = fixture->params;
    struct frame frame = frame_with_dictionary(fixture->client, &params);
    thaw_region *region;
    assert_ok(thaw_region_create(fixture->client, frame.packed.size, &region));
    struct thaw_item item = item_for(&frame, must_alloc(fixture->client, frame.plain.size), 1);
    item.input = memcpy(thaw_region_data(region), item.input, item.input_size);
    item.params = &params;
    strand(fixture, &item);
    thaw_dictionary_unload((thaw_dictionary *)params.dictionary);
    start_daemon(fixture, NULL);
    thaw_region_destroy(region);
    struct thaw_result result = reap_one(fixture->client);
    assert_true(result_matches(&result, &frame));
    while (status_number(fixture->client, "dictionaries") != 0)
        usleep(1000);
    frame_free(frame);
}

static void patience_has_an_end(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 5000, (struct sample_format){ 0 });
    struct thaw_item item = item_for(&frame, must_alloc(fixture->client, frame.plain.size), 1);
    assert_ok(thaw_set_recovery(fixture->client, 200));
    strand(fixture, &item);
    int64_t start = clock_now();
    assert_status(reap_one(fixture->client).status, THAW_E_DISCONNECTED);
    assert_true(clock_now() - start >= 200 * MILLISECOND);
    assert_status(thaw_submit(fixture->client, &item, 1, NULL), THAW_E_NO_DAEMON);
    start_daemon(fixture, NULL);
    assert_true(decodes(fixture->client, &frame, NULL));
    assert_nothing_to_reap(fixture->client);
    frame_free(frame);
}

static void what_waits_for_a_daemon_can_be_let_go(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 5000, (struct sample_format){ 0 });
    struct thaw_item item = item_for(&frame, must_alloc(fixture->client, frame.plain.size), 1);
    assert_ok(thaw_set_recovery(fixture->client, -1));
    for (int loss_is_known = 0; loss_is_known < 2; loss_is_known++) {
        uint64_t submission = strand(fixture, &item);
        if (loss_is_known)
            assert_nothing_to_reap(fixture->client);
        assert_ok(thaw_cancel(fixture->client, submission));
        assert_status(reap_one(fixture->client).status, THAW_E_CANCELLED);
        start_daemon(fixture, NULL);
        assert_true(decodes(fixture->client, &frame, NULL));
    }

    strand(fixture, &item);
    assert_nothing_to_reap(fixture->client);
    pid_t child = fork_child();
    if (child == 0) {
        struct thaw_result result = { .struct_size = sizeof result };
        size_t count;
        CHILD_CHECK(thaw_reap(fixture->client, &result, 1, 0, &count) == THAW_OK &&
                    result.status == THAW_E_DISCONNECTED);
        _exit(0);
    }
    assert_child_succeeds(child);
    frame_free(frame); /* the item is left for thaw_disconnect */
}

static void a_stream_ends_with_its_daemon(void **state)
{
    struct fixture *fixture = *state;
    struct frame frame = frame_make(SAMPLE_TEXT, 5000, (struct sample_format){ 0 });
    thaw_stream *stream;
    assert_ok(thaw_stream_open(fixture->client, NULL, &stream));
    uint8_t output[100];
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_ok(thaw_stream_decode(stream, frame.packed.data, 100, output, sizeof output, 0, &progress));
    restart_daemon(fixture);
    for (int i = 0; i < 2; i++) {
        assert_status(thaw_stream_decode(stream, frame.packed.data + 100, 100, output, sizeof output, 0, &progress),
                      THAW_E_DISCONNECTED);
        assert_error_mentions("was lost, and the stream with it");
        assert_true(decodes(fixture->client, &frame, NULL));
    }
    thaw_stream_close(stream);
    frame_free(frame);
}

/* Its first call shares memory before it sends anything, and finds no daemon for that. */
static void a_stream_ends_alike_if_no_daemon_comes_back(void **state)
{
    struct fixture *fixture = *state;
    thaw_stream *stream;
    assert_ok(thaw_set_recovery(fixture->client, 0));
    assert_ok(thaw_stream_open(fixture->client, NULL, &stream));
    kill_daemon(fixture);
    uint8_t output[100];
    struct thaw_progress progress = { .struct_size = sizeof progress };
    assert_status(thaw_stream_decode(stream, "(", 1, output, sizeof output, 0, &progress), THAW_E_DISCONNECTED);
    assert_error_mentions("was lost, and the stream with it");
    thaw_stream_close(stream);
    start_daemon(fixture, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST(kills_under_load_go_unnoticed),
        OPENCL_TEST(kills_under_load_go_unnoticed),
        CPU_TEST(so_do_orderly_restarts),
        CPU_TEST(a_request_that_kills_twice_fails_alone),
        CPU_TEST(waiting_for_its_turn_is_no_crime),
        CPU_TEST(an_event_loop_recovers_by_its_descriptor),
        CPU_TEST(work_outlives_its_dictionary_and_holds_its_region),
        CPU_TEST(patience_has_an_end),
        CPU_TEST(what_waits_for_a_daemon_can_be_let_go),
        CPU_TEST(a_stream_ends_with_its_daemon),
        CPU_TEST(a_stream_ends_alike_if_no_daemon_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
