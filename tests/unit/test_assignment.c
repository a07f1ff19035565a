/* Weighing small items as shares gives what weighing each of them does. */
#include "daemon/route/assignment.h"
#include "tests/support/check.h"
#include "tests/support/samples.h"

enum {
    ITEMS = 4000,
    LARGEST_INPUT = 2000,
    USUAL_SERIES = 12
};

/* Changes one thing that may change an item's way or its kind of work. */
static void vary(struct item *item, uint64_t *random)
{
    static const uint8_t some_formats[] = { THAW_FORMAT_ZSTD, THAW_FORMAT_DEFLATE, THAW_FORMAT_LZ4_BLOCK,
                                            THAW_FORMAT_STORED };
    static const uint8_t engines[] = { THAW_ENGINE_AUTO, THAW_ENGINE_AUTO, THAW_ENGINE_CPU, THAW_ENGINE_OPENCL };
    const uint32_t choice = sample_random(random);
    switch (sample_random(random) % 4) {
    case 0:
        item->format = some_formats[choice % COUNT_OF(some_formats)];
        break;
    case 1:
        item->engine = engines[choice % COUNT_OF(engines)];
        break;
    case 2:
        item->room = choice % 4 ? 4 * KIB : MIB;
        break;
    default:
        item->status = choice % 4 ? THAW_OK : THAW_E_INVALID;
    }
}

/* Series of alike items. No input has a header that states anything, so looking at one changes nothing. */
static struct item *random_items(uint64_t seed)
{
    static const uint8_t input[LARGEST_INPUT];
    struct item *items = zeroed(ITEMS, sizeof *items);
    struct item next = { .input = input, .room = 4 * KIB, .format = THAW_FORMAT_ZSTD };
    for (size_t i = 0; i < ITEMS; i++) {
        if (sample_random(&seed) % USUAL_SERIES == 0)
            vary(&next, &seed);
        next.input_size = sample_random(&seed) % LARGEST_INPUT;
        items[i] = next;
    }
    return items;
}

static void assert_stands_for(const struct item *first, const struct item *weighed_alone)
{
    uint64_t cost = 0;
    for (uint32_t i = 0; i < first->share_length; i++) {
        assert_int_equal(first->way, weighed_alone[i].way);
        assert_int_equal(first->routed_format, weighed_alone[i].routed_format);
        assert_int_equal(first[i].cost, weighed_alone[i].cost);
        cost += weighed_alone[i].cost;
    }
    assert_int_equal(first->share_cost, cost);
}

static void a_share_stands_for_each_of_its_items(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        struct item *shared = random_items(seed), *alone = random_items(seed);
        struct assigner by_shares = { 0 }, by_items = { 0 };
        assigner_weigh(&by_shares, (struct share){ shared, ITEMS }, false);
        assigner_weigh(&by_items, (struct share){ alone, ITEMS }, true);
        uint32_t shares = 0, at = 0;
        for (; at < ITEMS; at += shared[at].share_length, shares++)
            assert_stands_for(shared + at, alone + at);
        assert_int_equal(at, ITEMS);
        assert_in_range(shares, ITEMS / USUAL_SERIES / 4, ITEMS * 3 / 4);
        for (size_t kind = 0; kind < WORK_KINDS; kind++) {
            assert_int_equal(by_shares.demands[kind].cost, by_items.demands[kind].cost);
            assert_int_equal(by_shares.demands[kind].largest, by_items.demands[kind].largest);
        }
        free(shared);
        free(alone);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_share_stands_for_each_of_its_items) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
