/* Users share an engine by what their turns cost, however many clients they have. */
#include "daemon/queue/queue.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "tests/support/check.h"

enum {
    ALICE,
    BOB,
    CAROL,
    USERS,
    CLIENTS = 8, /* of each */
    ITEMS = 600,
    INDEX = 1
};

#define LARGE (64 * MIB)

/* Each client has one request. */
static struct {
    struct queue queue;
    struct account accounts[USERS][QUEUE_COUNT];
    struct flow flows[USERS][CLIENTS][QUEUE_COUNT];
    struct request requests[USERS][CLIENTS];
    struct item items[USERS][CLIENTS][ITEMS];
} world;

static int set_up(void **state)
{
    (void)state;
    memset(&world, 0, sizeof world);
    queue_init(&world.queue, INDEX, NULL, NULL);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    queue_destroy(&world.queue);
    return 0;
}

static struct request *put(unsigned user, unsigned client, uint32_t count, uint64_t cost)
{
    struct request *request = &world.requests[user][client];
    request->user = user;
    request->client = client;
    request->accounts = world.accounts[user];
    request->flows = world.flows[user][client];
    for (uint32_t i = 0; i < count; i++)
        world.items[user][client][i] = (struct item){ .request = request, .cost = cost };
    queue_put(&world.queue, (struct share){ world.items[user][client], count }, count * cost);
    return request;
}

/* One item. NULL if the turn gets none. */
static const struct request *take(struct turn *turn)
{
    const struct share share = turn_take(turn, 1);
    return share.count > 0 ? share.items->request : NULL;
}

static const struct request *begin(struct turn *turn)
{
    turn_begin(turn, &world.queue, LARGE);
    return take(turn);
}

/* Turns of one item each, which prove to cost what is given for its user. */
static void run(unsigned turns, const uint64_t costs[USERS], unsigned served[USERS])
{
    memset(served, 0, USERS * sizeof *served);
    for (struct turn turn; turns-- > 0; turn_end(&turn, 0)) {
        const struct request *request = begin(&turn);
        turn_bill(&turn, request, costs[request->user]);
        served[request->user]++;
    }
}

static void more_clients_get_a_user_no_more(void **state)
{
    (void)state;
    unsigned served[USERS];
    for (unsigned client = 0; client < CLIENTS; client++)
        put(ALICE, client, ITEMS, MIB);
    put(BOB, 0, ITEMS, MIB);
    run(200, (uint64_t[USERS]){ MIB, MIB }, served);
    assert_int_equal(served[BOB], 100);
}

static void tasks_get_a_user_no_more(void **state)
{
    (void)state;
    unsigned served[USERS];
    struct request *request = put(ALICE, 0, 1, MIB);
    struct item *whole = queue_take(&world.queue, 1).items;
    for (uint32_t i = 1; i < ITEMS; i++)
        whole[i] = (struct item){ .request = request, .cost = MIB };
    queue_split(&world.queue, whole, (struct share){ whole + 1, ITEMS - 1 });
    put(BOB, 0, ITEMS, MIB);
    run(200, (uint64_t[USERS]){ MIB, MIB }, served);
    assert_int_equal(served[BOB], 100);
}

static void what_counts_is_the_cost_and_not_the_guess(void **state)
{
    (void)state;
    unsigned served[USERS];
    put(ALICE, 0, ITEMS, 1);
    put(BOB, 0, ITEMS, MIB);
    run(202, (uint64_t[USERS]){ 100 * MIB, MIB }, served);
    assert_int_equal(served[ALICE], 2);
}

static void time_is_charged_where_it_comes_to_more(void **state)
{
    (void)state;
    struct turn turn;
    unsigned served[USERS];
    put(ALICE, 0, ITEMS, 1);
    turn_bill(&turn, begin(&turn), 1);
    nanosleep(&(struct timespec){ .tv_nsec = 10 * MILLISECOND }, NULL);
    turn_end(&turn, 1);
    put(BOB, 0, ITEMS, 1);
    run(9, (uint64_t[USERS]){ MILLISECOND, MILLISECOND }, served);
    assert_int_equal(served[BOB], 9);
}

static void a_user_who_was_away_has_only_a_little_credit(void **state)
{
    (void)state;
    unsigned served[USERS];
    const uint64_t costs[USERS] = { LARGE, LARGE };
    put(ALICE, 0, ITEMS, MIB);
    run(300, costs, served);
    put(BOB, 0, ITEMS, MIB);
    run(4, costs, served);
    assert_int_equal(served[BOB], 4);
    run(100, costs, served);
    assert_in_range(served[ALICE], 49, 50);
}

static void light_users_share_a_turn_and_a_heavy_one_has_its_own(void **state)
{
    (void)state;
    struct turn first, second, third;
    const struct request *bob = put(BOB, 0, 1, KIB), *alice = put(ALICE, 0, 20, MIB), *carol = put(CAROL, 0, 1, KIB);
    assert_ptr_equal(begin(&first), bob);
    assert_ptr_equal(take(&first), carol);
    assert_null(take(&first));
    assert_ptr_equal(begin(&second), alice);
    put(BOB, 0, 1, KIB);
    for (unsigned i = 1; i < 20; i++)
        assert_ptr_equal(take(&second), alice);
    assert_null(take(&second));
    assert_ptr_equal(begin(&third), bob);
}

static void a_user_whose_work_proved_heavy_is_kept_apart_and_leaves_a_thread_free(void **state)
{
    (void)state;
    struct turn turns[3];
    queue_set_threads(&world.queue, 3);
    const struct request *alice = put(ALICE, 0, 9, 1);
    turn_bill(&turns[0], begin(&turns[0]), LARGE);
    turn_end(&turns[0], 0);
    for (unsigned i = 0; i < 3; i++) /* with nobody else about, she has them all */
        assert_ptr_equal(begin(&turns[i]), alice);
    turn_end(&turns[2], 0);

    const struct request *bob = put(BOB, 0, 1, 1);
    assert_ptr_equal(begin(&turns[2]), bob);
    assert_true(turns[2].crowded);
    assert_null(take(&turns[2]));
    turn_end(&turns[2], 0);
    assert_int_equal(queue_wait(&world.queue, 1), QUEUE_TIMED_OUT);
    assert_null(begin(&turns[2]));
    turn_end(&turns[1], 0);
    assert_ptr_equal(begin(&turns[2]), alice);
}

static void turns_under_way_are_shared_before_their_cost_is_known(void **state)
{
    (void)state;
    struct turn turns[6];
    unsigned served[USERS] = { 0 };
    queue_set_threads(&world.queue, COUNT_OF(turns));
    put(ALICE, 0, ITEMS, 1);
    put(BOB, 0, ITEMS, LARGE);
    for (size_t i = 0; i < COUNT_OF(turns); i++)
        served[begin(&turns[i])->user]++;
    assert_int_equal(served[BOB], 3);
}

static void a_request_that_is_to_run_alone_shares_no_turn(void **state)
{
    (void)state;
    struct turn first, second;
    world.requests[ALICE][1].alone = true;
    for (unsigned client = 0; client < 3; client++)
        put(ALICE, client, client == 1 ? 5 : 1, KIB);
    assert_int_equal(begin(&first)->client, 0);
    assert_null(take(&first));
    turn_begin(&second, &world.queue, LARGE);
    assert_int_equal(turn_take(&second, 1).count, 5);
    assert_null(take(&second));
}

static void items_that_hold_too_much_are_finished_before_more_are_begun(void **state)
{
    (void)state;
    struct decoder_state window = { .held = GIB };
    world.accounts[ALICE][INDEX].window_limit = 2 * GIB;
    for (unsigned client = 0; client < CLIENTS; client++)
        put(ALICE, client, 1, GIB);
    for (unsigned i = 0; i < 100; i++) {
        const struct share share = queue_take(&world.queue, 1);
        assert_in_range(share.items->request->client, 0, 2);
        share.items->started = true;
        share.items->state = &window;
        queue_put_back(&world.queue, share);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(more_clients_get_a_user_no_more),
        TEST(tasks_get_a_user_no_more),
        TEST(what_counts_is_the_cost_and_not_the_guess),
        TEST(time_is_charged_where_it_comes_to_more),
        TEST(a_user_who_was_away_has_only_a_little_credit),
        TEST(light_users_share_a_turn_and_a_heavy_one_has_its_own),
        TEST(a_user_whose_work_proved_heavy_is_kept_apart_and_leaves_a_thread_free),
        TEST(turns_under_way_are_shared_before_their_cost_is_known),
        TEST(a_request_that_is_to_run_alone_shares_no_turn),
        TEST(items_that_hold_too_much_are_finished_before_more_are_begun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
