/* Clients take turns in an engine's queue. */
#include "daemon/base/folding.h"
#include "daemon/queue/queue.h"
#include "tests/support/check.h"

#include <sched.h>

enum {
    ITEMS = 8,
    COST = 10,
    CLIENTS = 3
};

/* Request n is client n's, and the last is a second one of client 0. */
static struct {
    struct queue queue;
    struct flow flows[CLIENTS][QUEUE_COUNT];
    struct request requests[CLIENTS + 1];
    struct item items[CLIENTS + 1][ITEMS];
    unsigned finished;
} world;

static void count_finished(struct queue *queue, struct share share)
{
    (void)queue;
    world.finished += share.count;
}

static int set_up(void **state)
{
    memset(&world, 0, sizeof world);
    queue_init(&world.queue, 1, count_finished, NULL);
    for (size_t n = 0; n <= CLIENTS; n++) {
        world.requests[n].flows = world.flows[n % CLIENTS];
        for (size_t i = 0; i < ITEMS; i++)
            world.items[n][i] = (struct item){ .request = &world.requests[n], .cost = COST };
    }
    *state = &world.queue;
    return 0;
}

static int tear_down(void **state)
{
    assert_int_equal(queue_take(*state, UINT64_MAX).count, 0);
    queue_destroy(*state);
    return 0;
}

static void put(size_t request, uint32_t count)
{
    queue_put(&world.queue, (struct share){ world.items[request], count }, (uint64_t)count * COST);
}

static struct share expect(uint64_t budget, size_t request, size_t first, uint32_t count)
{
    struct share share = queue_take(&world.queue, budget);
    assert_ptr_equal(share.items, &world.items[request][first]);
    assert_int_equal(share.count, count);
    return share;
}

static void clients_take_turns_of_limited_cost(void **state)
{
    struct queue *queue = *state;
    put(0, 5);
    put(1, 1);
    put(2, 4);
    expect(29, 0, 0, 2);
    put(3, 2);
    expect(30, 1, 0, 1);
    expect(30, 2, 0, 3);
    expect(1, 0, 2, 1);
    expect(30, 2, 3, 1);
    expect(100, 0, 3, 2);
    assert_int_equal(queue->outstanding, 12 * COST);
    queue_finish(queue, expect(100, 3, 0, 2));
    assert_int_equal(queue->outstanding, 10 * COST);
    assert_int_equal(world.finished, 2);
}

static void items_put_back_go_before_their_clients_others_but_not_before_other_clients(void **state)
{
    struct queue *queue = *state;
    put(0, 4);
    put(1, 2);
    queue_put_back(queue, expect(20, 0, 0, 2));
    queue_put_back(queue, expect(20, 1, 0, 2));
    assert_int_equal(queue->outstanding, 6 * COST);
    expect(100, 0, 0, 2);
    expect(100, 1, 0, 2);
    expect(100, 0, 2, 2);
}

static void withdrawing_spares_started_items_and_other_requests(void **state)
{
    struct queue *queue = *state;
    put(0, 4);
    struct share started = expect(1, 0, 0, 1);
    started.items->started = true;
    queue_put_back(queue, started);
    queue_withdraw(queue, &world.requests[3]);
    assert_int_equal(world.finished, 0);
    queue_withdraw(queue, &world.requests[0]);
    put(3, 2);
    assert_int_equal(world.finished, 3);
    assert_int_equal(queue->outstanding, 3 * COST);
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(world.items[0][i].status, i ? THAW_E_CANCELLED : THAW_OK);
    expect(100, 0, 0, 1);
    expect(100, 3, 0, 2);
}

static void folded_items_stay_with_their_item_until_they_are_withdrawn(void **state)
{
    struct queue *queue = *state;
    struct item *items = world.items[0];
    struct folded_item folded[ITEMS] = { [1].cost = COST, [2].cost = COST, [4].cost = COST, [7].cost = COST };
    world.requests[0].items = items;
    world.requests[0].folded = folded;
    for (size_t i = ITEMS, after = 0; i-- > 0; after = folded[i].cost ? after + 1 : 0) {
        items[i].folded_count = (uint8_t)after;
        items[i].cost += after * COST;
        if (folded[i].cost)
            memset(&items[i], 0xff, sizeof items[i]);
    }
    put(0, ITEMS);
    queue_put_back(queue, expect(1, 0, 0, 3));
    expect(3 * COST, 0, 0, 3);
    expect(4 * COST, 0, 3, 3);
    queue_withdraw(queue, &world.requests[0]);
    assert_int_equal(world.finished, 2);
    assert_int_equal(queue->outstanding, 6 * COST);
    assert_int_equal(items[7].status, THAW_E_CANCELLED);
    assert_ptr_equal(items[7].request, &world.requests[0]);
}

static void a_client_with_nothing_left_leaves_the_rotation_from_any_place(void **state)
{
    for (size_t gone = 0; gone < CLIENTS; gone++) {
        for (size_t n = 0; n < CLIENTS; n++)
            put(n, 2);
        queue_withdraw(*state, &world.requests[gone]);
        put(gone, 1);
        for (size_t n = 0; n < CLIENTS; n++)
            if (n != gone)
                expect(100, n, 0, 2);
        expect(100, gone, 0, 1);
    }
}

/* Takes one item, and returns its request. */
static ptrdiff_t take_preferring(struct turn *turn, size_t request)
{
    struct share share = turn_take_preferring(turn, COST, &world.requests[request]);
    assert_int_equal(share.count, 1);
    return share.items->request - world.requests;
}

static void a_client_goes_again_only_once_every_other_has_had_a_share(void **state)
{
    struct turn turn;
    turn_begin(&turn, *state, UINT64_MAX);
    put(0, 5);
    put(1, 3);
    assert_int_equal(turn_take(&turn, COST).count, 1);
    assert_int_equal(take_preferring(&turn, 0), 1);
    assert_int_equal(take_preferring(&turn, 1), 1);
    assert_int_equal(take_preferring(&turn, 1), 1);
    assert_int_equal(take_preferring(&turn, 1), 0);
    put(2, 1);
    assert_int_equal(take_preferring(&turn, 0), 0);
    assert_int_equal(take_preferring(&turn, 0), 2);
    turn_end(&turn, 0);
    expect(100, 0, 3, 2);
}

static void a_newcomer_that_withdraws_holds_nobody_back(void **state)
{
    struct turn turn;
    turn_begin(&turn, *state, UINT64_MAX);
    for (size_t n = 0; n < CLIENTS; n++)
        put(n, 2);
    expect(COST, 0, 0, 1);
    assert_int_equal(turn_take(&turn, COST).count, 1);
    queue_withdraw(*state, &world.requests[2]);
    assert_int_equal(take_preferring(&turn, 1), 1);
    turn_end(&turn, 0);
    expect(100, 0, 1, 1);
}

static void a_client_does_not_go_again_before_an_item_that_is_under_way(void **state)
{
    struct turn turn;
    turn_begin(&turn, *state, UINT64_MAX);
    put(0, 2);
    put(1, 2);
    struct share started = expect(COST, 0, 0, 1);
    started.items->started = true;
    queue_put_back(*state, started);
    assert_int_equal(turn_take(&turn, COST).count, 1);
    assert_int_equal(take_preferring(&turn, 1), 0);
    assert_int_equal(take_preferring(&turn, 0), 0);
    turn_end(&turn, 0);
    expect(100, 1, 1, 1);
}

static void an_item_comes_back_once_its_tasks_have_finished_or_been_withdrawn(void **state)
{
    struct queue *queue = *state;
    struct item *tasks = &world.items[0][2];
    put(0, 2);
    struct share whole = expect(1, 0, 0, 1);
    whole.items->started = true;
    queue_split(queue, whole.items, (struct share){ tasks, 4 });
    put(1, 1);
    struct share first = expect(2 * COST, 0, 2, 2);
    expect(100, 1, 0, 1);
    queue_finish(queue, expect(1, 0, 4, 1));
    queue_withdraw(queue, &world.requests[0]);
    assert_int_equal(tasks[3].status, THAW_E_CANCELLED);
    assert_int_equal(queue_take(queue, 100).count, 0);

    queue_finish(queue, first);
    assert_int_equal(world.finished, 1); /* the second item */
    assert_int_equal(queue->outstanding, 2 * COST);
    expect(100, 0, 0, 1);
}

static void waiting_ends_with_work_a_timeout_or_the_close(void **state)
{
    assert_int_equal(queue_wait(*state, 1000), QUEUE_TIMED_OUT);
    put(0, 1);
    queue_close(*state);
    assert_int_equal(queue_wait(*state, 0), QUEUE_HAS_WORK);
    expect(1, 0, 0, 1);
    assert_int_equal(queue_wait(*state, 0), QUEUE_CLOSED);
}

static void *take_one(void *queue)
{
    return queue_wait(queue, 0) == QUEUE_HAS_WORK ? queue_take(queue, UINT64_MAX).items : NULL;
}

static const void *latest_sleeper(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    const void *sleeper = LIST_FIRST(&queue->sleepers);
    pthread_mutex_unlock(&queue->lock);
    return sleeper;
}

static void work_goes_to_the_thread_that_fell_asleep_last(void **state)
{
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        const void *before = latest_sleeper(*state);
        assert_int_equal(pthread_create(&threads[i], NULL, take_one, *state), 0);
        while (latest_sleeper(*state) == before)
            sched_yield();
    }
    put(0, 1);
    while (queue_wait(*state, 1) == QUEUE_HAS_WORK)
        sched_yield();
    queue_close(*state);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *taken;
        pthread_join(threads[i], &taken);
        assert_ptr_equal(taken, i == COUNT_OF(threads) - 1 ? world.items[0] : NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(clients_take_turns_of_limited_cost, set_up, tear_down),
        cmocka_unit_test_setup_teardown(items_put_back_go_before_their_clients_others_but_not_before_other_clients,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(withdrawing_spares_started_items_and_other_requests, set_up, tear_down),
        cmocka_unit_test_setup_teardown(folded_items_stay_with_their_item_until_they_are_withdrawn, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_client_with_nothing_left_leaves_the_rotation_from_any_place, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_client_goes_again_only_once_every_other_has_had_a_share, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_newcomer_that_withdraws_holds_nobody_back, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_client_does_not_go_again_before_an_item_that_is_under_way, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_item_comes_back_once_its_tasks_have_finished_or_been_withdrawn, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(waiting_ends_with_work_a_timeout_or_the_close, set_up, tear_down),
        cmocka_unit_test_setup_teardown(work_goes_to_the_thread_that_fell_asleep_last, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
