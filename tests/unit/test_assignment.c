/* Folded items come out of weighing and unfolding as they would have without being folded. */
#include "daemon/base/folding.h"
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

struct sample_request {
    struct request request;
    struct item items[ITEMS];
    struct folded_item folded[ITEMS];
};

static void fold(struct item *model, const struct item *item)
{
    folded_into(model)[model->folded_count++] = (struct folded_item){
        .input = item->input, .output = item->output, .input_size = item->input_size, .room = item->room
    };
}

/* Series of alike items. No input has a header that states anything, so looking at one changes nothing. */
static struct sample_request *random_request(uint64_t seed, bool folds)
{
    static uint8_t bytes[LARGEST_INPUT + ITEMS];
    struct sample_request *sample = zeroed(1, sizeof *sample);
    sample->request = (struct request){ .items = sample->items, .folded = sample->folded, .item_count = ITEMS };
    memset(sample->items, 0xff, sizeof sample->items);
    struct item next = { .request = &sample->request, .room = 4 * KIB, .format = THAW_FORMAT_ZSTD }, *model = NULL;
    for (size_t i = 0; i < ITEMS; i++) {
        if (sample_random(&seed) % USUAL_SERIES == 0) {
            vary(&next, &seed);
            model = NULL;
        }
        next.input = bytes + i;
        next.output = bytes + ITEMS - i;
        next.input_size = sample_random(&seed) % LARGEST_INPUT;
        if (folds && model && next.status == THAW_OK && next.room <= LARGEST_FOLDED_RANGE) {
            fold(model, &next);
        } else {
            model = &sample->items[i];
            *model = next;
        }
    }
    return sample;
}

static void assert_same(const struct item *item, const struct item *expected)
{
    assert_ptr_equal(item->input, expected->input);
    assert_ptr_equal(item->output, expected->output);
    assert_int_equal(item->input_size, expected->input_size);
    assert_int_equal(item->room, expected->room);
    assert_int_equal(item->status, expected->status);
    assert_int_equal(item->way, expected->way);
    assert_int_equal(item->routed_format, expected->routed_format);
    assert_int_equal(item->cost, expected->cost);
    assert_int_equal(item->folded_count, 0);
}

static void folding_changes_no_item_and_no_demand(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        struct sample_request *folded = random_request(seed, true), *plain = random_request(seed, false);
        struct assigner of_folded = { 0 }, of_plain = { 0 };
        assigner_weigh(&of_folded, (struct share){ folded->items, ITEMS }, false);
        assigner_weigh(&of_plain, (struct share){ plain->items, ITEMS }, true);
        for (size_t kind = 0; kind < WORK_KINDS; kind++) {
            assert_int_equal(of_folded.demands[kind].cost, of_plain.demands[kind].cost);
            assert_int_equal(of_folded.demands[kind].largest, of_plain.demands[kind].largest);
        }
        uint32_t records = 0;
        for (uint32_t i = 0; i < ITEMS; i += item_span(&folded->items[i]))
            records++;
        assert_in_range(records, ITEMS / USUAL_SERIES / 2, ITEMS * 3 / 4);

        items_unfold(folded->items, ITEMS);
        for (uint32_t i = 0; i < ITEMS; i++)
            assert_same(&folded->items[i], &plain->items[i]);
        free(folded);
        free(plain);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(folding_changes_no_item_and_no_demand) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
