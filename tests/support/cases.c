#include "tests/support/cases.h"

#include "daemon/base/log.h"

#define SPARE_ROOM 1000
#define SPARE_FOR_DAMAGE (256 * KIB) /* a device may parse on past a distance that reaches too far */

static struct engine_under_test *current;

static int start(void **state)
{
    log_set_level(LOG_LEVEL_WARNING);
    current->service =
        current->engine == THAW_ENGINE_CPU ? service_start(&current->settings) : service_for_test(&current->settings);
    *state = current;
    return current->service ? 0 : -1;
}

static int stop(void **state)
{
    (void)state;
    return service_stop(current->service) ? 0 : -1;
}

int run_for_engines(const struct CMUnitTest *tests, size_t test_count, struct engine_under_test *engines, size_t count)
{
    int failures = 0;
    for (current = engines; current < engines + count; current++) {
        print_message("%s\n", current->name);
        failures += _cmocka_run_group_tests(current->name, tests, test_count, start, stop);
    }
    return failures;
}

struct decode_case *cases_add(struct decode_cases *cases, struct decode_case added)
{
    if (!VECTOR_RESERVE(cases->list, 1))
        abort();
    added.name = added.name ? added.name : "case";
    added.members = added.members ? added.members : 1;
    VECTOR_NEXT(cases->list) = added;
    return &VECTOR_LAST(cases->list);
}

static struct item *add_item(struct order *order, const struct decode_case *of, struct sample input, uint64_t room,
                             enum thaw_engine engine)
{
    struct item *item = order_add(order, input, room);
    item->format = of->format;
    item->engine = engine;
    item->flags = of->flags;
    item->dictionary = of->dictionary;
    return item;
}

static void check_status(const struct decode_case *of, uint32_t index, enum thaw_status status, enum thaw_engine engine)
{
    enum thaw_status expected = of->cpu_status && engine == THAW_ENGINE_CPU ? of->cpu_status : of->status;
    if (expected == ANY_FAULT ? status < THAW_E_CORRUPT : status != expected)
        fail_msg("%s (%u): status %d, not %d", of->name, index, status, expected);
}

static void check_with_reference(const struct decode_cases *cases, uint32_t index)
{
    const struct decode_case *of = &cases->list.at[index];
    struct sample plain = { zeroed(of->plain.size + SPARE_ROOM, 1), of->plain.size + SPARE_ROOM };
    struct sample dictionary = of->dictionary ? (struct sample){ of->dictionary->base, of->dictionary->size } : plain;
    if (cases->reference(of->format, of->input, of->dictionary ? &dictionary : NULL, &plain) != (of->status == THAW_OK))
        fail_msg("%s (%u): the reference disagrees", of->name, index);
    free(plain.data);
}

void cases_check_as_items(const struct decode_cases *cases, const struct engine_under_test *engine)
{
    struct order order = { 0 };
    for (uint32_t i = 0; i < cases->list.count; i++) {
        const struct decode_case *of = &cases->list.at[i];
        uint64_t spare = of->status == ANY_FAULT ? SPARE_FOR_DAMAGE : i % 2 || of->status ? SPARE_ROOM : 0;
        add_item(&order, of, of->input, of->plain.size + spare, engine->engine);
        if (cases->reference && !(of->flags & THAW_NO_CHECK))
            check_with_reference(cases, i);
    }
    order_run(&order, engine->service);
    for (uint32_t i = 0; i < cases->list.count; i++) {
        const struct decode_case *of = &cases->list.at[i];
        const struct item *item = &order.items.at[i];
        check_status(of, i, item->status, engine->engine);
        assert_int_equal(item->engine_used, engine->engine);
        if (of->status == THAW_E_NO_ROOM)
            continue;
        assert_int_equal(item->size, of->status == THAW_OK ? of->plain.size : 0);
        assert_same_bytes(item->output, of->plain.data, item->size, i);
        if (of->status == THAW_OK)
            assert_int_equal(item->frames, of->members);
    }
    order_free(&order);
}

static void check_as_stream(const struct decode_case *of, uint32_t index, const struct engine_under_test *engine,
                            size_t largest_feed)
{
    struct feed feed = { 0 };
    uint64_t random = index, consumed = 0, produced = 0, members = 0, wanted = 0;
    enum thaw_status status = THAW_OK;
    for (bool finished = false; !finished && status == THAW_OK;) {
        size_t most = sample_random(&random) % 4 ? largest_feed : min_u64(largest_feed, 9);
        struct sample piece = { of->input.data + consumed,
                                min_u64(sample_random(&random) % (most + 1), of->input.size - consumed) };
        uint64_t room = wanted + sample_random(&random) % (sample_random(&random) % 4 ? 8 * largest_feed + 300 : 100);
        struct order order = { 0 };
        struct item *item = add_item(&order, of, piece, room, engine->engine);
        item->feed = &feed;
        item->more_input = consumed + piece.size < of->input.size || sample_random(&random) % 2;
        order_run(&order, engine->service);

        assert_in_range(item->size, 0, of->plain.size - produced);
        assert_same_bytes(item->output, of->plain.data + produced, item->size, index);
        status = item->status;
        bool awaits_format = of->format == THAW_FORMAT_AUTO && feed.format == THAW_FORMAT_AUTO && item->consumed > 0;
        if (status == THAW_OK && item->room_wanted == 0)
            assert_true(item->consumed == piece.size || awaits_format);
        else if (status == THAW_OK)
            assert_true(item->size > 0 || item->room_wanted > room);
        consumed += item->consumed;
        produced += item->size;
        members += item->frames;
        wanted = item->room_wanted;
        finished = !item->more_input && wanted == 0 && item->consumed == piece.size;
        order_free(&order);
    }
    check_status(of, index, status, engine->engine);
    assert_null(feed.state);
    bool is_complete = of->status == THAW_OK || of->status == THAW_E_TRAILING_DATA;
    if (is_complete || of->status == ANY_FAULT)
        assert_int_equal(produced, of->plain.size);
    if (is_complete)
        assert_int_equal(members, of->members);
}

void cases_check_as_streams(const struct decode_cases *cases, const struct engine_under_test *engine,
                            size_t largest_feed)
{
    for (uint32_t i = 0; i < cases->list.count; i++)
        check_as_stream(&cases->list.at[i], i, engine, largest_feed);
}

void cases_free(struct decode_cases *cases)
{
    for (uint32_t i = 0; i < cases->list.count; i++) {
        free(cases->list.at[i].input.data);
        free(cases->list.at[i].plain.data);
    }
    free(cases->list.at);
}
