/* Streams that are alive together never share memory, and dead ones give theirs up. */
#include "cl/common/binding.h"
#include "daemon/plan/layout.h"
#include "daemon/plan/plan.h"
#include "daemon/plan/schedule.h"
#include "daemon/plan/sort.h"
#include "tests/support/check.h"
#include "tests/support/samples.h"
#include "tests/support/toy_plans.h"

enum {
    STREAM_COUNT = 120
};

struct life {
    bool used;
    uint32_t birth, death;
};

static void make_random_plan(struct plan *plan, uint64_t seed)
{
    static const struct transform any = { "any", KERNEL_COPY_BUFFER, NULL };
    plan_clear(plan);
    toy_stored(plan, WHOLE_BATCH, 1, 100);
    for (uint32_t n = 1; n < STREAM_COUNT; n++) {
        buffer_index recent = { n - 1 - sample_random(&seed) % (uint32_t)min_u64(n, 4) };
        buffer_index older = { n - 1 - sample_random(&seed) % (uint32_t)min_u64(n, 16) };
        uint32_t kind = sample_random(&seed) % 16, size = sample_random(&seed) % 3000;
        uint64_t half = shape_bytes(plan_buffer(plan, recent)->shape) / 2;
        if (kind < 2) {
            toy_alias(plan, recent, half, half);
        } else if (kind < 3) {
            toy_stored(plan, WHOLE_BATCH, 1, size);
        } else {
            struct buffer output = { .kind = kind < 4 ? BUFFER_DESTINATION : BUFFER_SCRATCH,
                                     .shape = shape_of_bytes(size) };
            plan_add_run(plan, (struct run){ .transform = &any, .elements = 1 }, BUFFERS(recent, older),
                         BUFFERS(plan_add_buffer(plan, output)));
        }
    }
}

/* From the runs' waves alone, and not from what scheduling noted in the buffers. */
static void find_lives(const struct plan *plan, struct life *lives)
{
    for (const struct run *run = plan->runs.at; run < plan->runs.at + plan->runs.count; run++) {
        for (uint32_t i = 0; i < run->input_count + run->output_count; i++) {
            const struct buffer *buffer = plan_buffer(plan, plan_operand(plan, run, i));
            while (buffer->kind == BUFFER_ALIAS)
                buffer = plan_buffer(plan, buffer->parent);
            struct life *life = &lives[buffer - plan->buffers.at];
            life->birth = buffer->kind == BUFFER_STORED ? 0 : min_u64(life->used ? life->birth : NEVER, run->wave);
            life->death = buffer->kind == BUFFER_DESTINATION ? NEVER : max_u64(life->death, run->wave);
            life->used = true;
        }
    }
}

static uint64_t end_of(const struct buffer *buffer)
{
    return buffer->offset.bytes + shape_bytes(buffer->shape);
}

static void live_buffers_never_overlap(void **state)
{
    struct plan *plan = *state;
    for (unsigned seed = 0; seed < 300; seed++) {
        struct life lives[STREAM_COUNT] = { 0 };
        uint64_t total = 0;
        make_random_plan(plan, seed);
        toy_prepare(plan);
        find_lives(plan, lives);
        for (uint32_t a = 0; a < STREAM_COUNT; a++) {
            const struct buffer *buffers = plan->buffers.at;
            if (!lives[a].used)
                continue;
            total += shape_bytes(buffers[a].shape);
            assert_int_equal(buffers[a].offset.bytes % BUFFER_ALIGNMENT, 0);
            assert_in_range(end_of(&buffers[a]), 0, plan->size);
            for (uint32_t b = 0; b < a; b++)
                if (lives[b].used && lives[a].birth <= lives[b].death && lives[b].birth <= lives[a].death &&
                    buffers[a].offset.bytes < end_of(&buffers[b]) && buffers[b].offset.bytes < end_of(&buffers[a]))
                    fail_msg("seed %u: buffers %u and %u overlap", seed, a, b);
        }
        assert_in_range(plan->size, 1, total / 2);
    }
}

static void a_chain_needs_room_for_two_buffers(void **state)
{
    struct plan *plan = *state;
    buffer_index chain = toy_stored(plan, WHOLE_BATCH, 4, 1024);
    toy_stored(plan, WHOLE_BATCH, 1, MIB); /* no run reads it */
    for (int i = 0; i < 50; i++)
        chain = toy_apply(plan, &toy_delta, BUFFERS(chain));
    plan_deliver(plan, chain);
    toy_prepare(plan);
    assert_int_equal(plan->size, 2 * 4096);
}

static void an_estimate_counts_only_what_follows_its_mark(void **state)
{
    struct plan *plan = *state;
    buffer_index chain = toy_stored(plan, WHOLE_BATCH, 4, 1024);
    for (int part = 0; part < 2; part++) {
        const struct plan mark = *plan;
        for (int i = 0; i < 10; i++) {
            buffer_index next = plan_add_scratch(plan, "next", plan_buffer(plan, chain)->shape);
            plan_add_run(plan, (struct run){ .transform = &toy_delta, .elements = 1 },
                         BUFFERS(plan_add_alias(plan, "view", chain, 0, 4096)), BUFFERS(next));
            chain = next;
        }
        assert_int_equal(layout_reuse_since(plan, &mark), 10 * 4096 - 2 * 4096 * 9 / 8);
    }
    schedule_plan(plan);
    assert_int_equal(plan->wave_count, 20);
    assert_int_equal(lay_out_plan(plan), THAW_OK);
    assert_int_equal(plan->size, 2 * 4096);
}

static void neighbouring_holes_join(void **state)
{
    struct plan *plan = *state;
    buffer_index a = toy_stored(plan, WHOLE_BATCH, 4, 1024), b = toy_stored(plan, WHOLE_BATCH, 4, 1024);
    buffer_index wide = toy_apply(plan, &toy_widen, BUFFERS(toy_apply(plan, &toy_add, BUFFERS(a, b))));
    toy_prepare(plan);
    assert_int_equal(plan_buffer(plan, wide)->offset.bytes, 0);
    assert_int_equal(plan->size, 3 * 4096);
}

static void an_arena_past_32_bits_is_refused(void **state)
{
    struct plan *plan = *state;
    toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, WHOLE_BATCH, 1, 2 * GIB)));
    assert_int_equal(shape_plan(plan), THAW_OK);
    schedule_plan(plan);
    assert_int_equal(lay_out_plan(plan), THAW_E_LIMIT);
}

static uint64_t rank_of(struct keyed record)
{
    return (uint64_t)record.major << 40 | (uint64_t)record.minor << 20 | record.index;
}

static void sorting_goes_by_both_keys_and_keeps_the_order_of_equals(void **state)
{
    (void)state;
    struct keyed given[1000], sorted[COUNT_OF(given)];
    uint64_t seed = 1;
    for (uint32_t count = 0; count <= COUNT_OF(given); count = 3 * count + 1) {
        for (uint32_t i = 0; i < count; i++)
            sorted[i] = given[i] = (struct keyed){ sample_random(&seed) % 5 * 7, sample_random(&seed) % 40, i };
        assert_true(sort_keyed(sorted, count));
        for (uint32_t i = 0; i < count; i++) {
            assert_in_range(sorted[i].index, 0, count - 1);
            assert_int_equal(rank_of(sorted[i]), rank_of(given[sorted[i].index]));
            assert_true(i == 0 || rank_of(sorted[i - 1]) < rank_of(sorted[i]));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TOY_TEST(live_buffers_never_overlap),
        TOY_TEST(a_chain_needs_room_for_two_buffers),
        TOY_TEST(an_estimate_counts_only_what_follows_its_mark),
        TOY_TEST(neighbouring_holes_join),
        TOY_TEST(an_arena_past_32_bits_is_refused),
        cmocka_unit_test(sorting_goes_by_both_keys_and_keeps_the_order_of_equals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
