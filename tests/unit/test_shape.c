/* Building a plan, and carrying shapes through it. */
#include "daemon/plan/plan.h"
#include "tests/support/check.h"
#include "tests/support/toy_plans.h"

static void runs_keep_their_operands_as_the_plan_grows(void **state)
{
    struct plan *plan = *state;
    for (uint32_t i = 0; i < 1000; i++) {
        owner_index owner = plan_add_owner(plan);
        buffer_index a = toy_stored(plan, owner, 1, i), b = toy_stored(plan, owner, 1, i);
        assert_int_equal(owner.n, i + 1);
        assert_int_equal(toy_apply(plan, &toy_add, BUFFERS(b, a)).n, 3 * i + 2);
    }
    for (uint32_t i = 0; i < 1000; i++) {
        const struct run *run = &plan->runs.at[i];
        assert_int_equal(run->input_count, 2);
        assert_int_equal(run->output_count, 1);
        assert_int_equal(plan_operand(plan, run, 0).n, 3 * i + 1);
        assert_int_equal(plan_operand(plan, run, 1).n, 3 * i);
        assert_int_equal(plan_operand(plan, run, 2).n, 3 * i + 2);
    }
    plan->incomplete = true;
    assert_int_equal(shape_plan(plan), THAW_E_NO_MEMORY);
    plan_clear(plan);
    assert_int_equal(plan->buffers.count + plan->runs.count + plan->operands.count, 0);
    assert_int_equal(shape_plan(plan), THAW_OK);
}

static void shapes_flow_from_inputs_to_outputs(void **state)
{
    struct plan *plan = *state;
    buffer_index numbers = toy_apply(plan, &toy_as_numbers, BUFFERS(toy_stored(plan, WHOLE_BATCH, 1, 400)));
    buffer_index wide = toy_apply(plan, &toy_widen, BUFFERS(toy_apply(plan, &toy_delta, BUFFERS(numbers))));
    assert_int_equal(shape_plan(plan), THAW_OK);
    assert_int_equal(plan_buffer(plan, numbers)->shape.width, 4);
    assert_int_equal(plan_buffer(plan, wide)->shape.width, 8);
    assert_int_equal(plan_buffer(plan, wide)->shape.count, 100);
}

/* Delivers the buffer, beside a sound owner's, and asserts that only the sound one is left. */
static void assert_refused_alone(struct plan *plan, buffer_index doomed, enum thaw_status status)
{
    owner_index owner = plan_buffer(plan, doomed)->owner, sound = plan_add_owner(plan);
    plan_deliver(plan, doomed);
    plan_deliver(plan, toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, sound, 4, 64))));
    toy_prepare(plan);
    assert_int_equal(plan_status_of(plan, owner), status);
    assert_int_equal(plan_status_of(plan, sound), THAW_OK);
    for (uint32_t i = 0; i < plan->runs.count; i++)
        assert_int_equal(plan->runs.at[i].wave, plan->runs.at[i].owner.n == sound.n ? 0 : NEVER);
    assert_int_equal(plan->size, 2 * 4 * 64);
    plan_clear(plan);
}

static void shapes_that_disagree_refuse_only_their_owner(void **state)
{
    static const struct shape others[] = { { THAW_OUTPUT_NUMERIC, 4, 1001, false },
                                           { THAW_OUTPUT_NUMERIC, 2, 1000, false },
                                           { THAW_OUTPUT_STRUCT, 4, 1000, false },
                                           { THAW_OUTPUT_NUMERIC, 0, 1000, false } };
    struct plan *plan = *state;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        owner_index owner = plan_add_owner(plan);
        buffer_index fine = toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, owner, 4, 1000)));
        buffer_index other =
            plan_add_buffer(plan, (struct buffer){ .kind = BUFFER_STORED, .owner = owner, .shape = others[i] });
        assert_refused_alone(plan, toy_apply(plan, &toy_add, BUFFERS(fine, other)), THAW_E_CORRUPT);
    }
}

static void sizes_that_overflow_refuse_only_their_owner(void **state)
{
    static const uint64_t counts[] = { LARGEST_BUFFER / 8 + 1, (uint64_t)1 << 61, (uint64_t)1 << 62, UINT64_MAX };
    struct plan *plan = *state;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        buffer_index input = toy_stored(plan, plan_add_owner(plan), 4, counts[i]);
        assert_refused_alone(plan, toy_apply(plan, &toy_widen, BUFFERS(input)), THAW_E_LIMIT);
    }
    toy_apply(plan, &toy_widen, BUFFERS(toy_stored(plan, WHOLE_BATCH, 4, LARGEST_BUFFER / 8)));
    assert_int_equal(shape_plan(plan), THAW_OK);
    toy_stored(plan, WHOLE_BATCH, 1, LARGEST_BUFFER + 1);
    assert_int_equal(shape_plan(plan), THAW_E_LIMIT);
}

static void aliases_resolve_to_a_range_of_their_root(void **state)
{
    struct plan *plan = *state;
    plan_deliver(plan, toy_stored(plan, WHOLE_BATCH, 1, 5));
    buffer_index root = toy_stored(plan, WHOLE_BATCH, 4, 25);
    buffer_index inner = toy_alias(plan, toy_alias(plan, root, 10, 90), 7, 83), empty = toy_alias(plan, inner, 83, 0);
    plan_deliver(plan, inner);
    toy_prepare(plan);
    assert_int_equal(plan_buffer(plan, inner)->root.n, root.n);
    assert_int_not_equal(plan_buffer(plan, root)->offset.bytes, 0);
    assert_int_equal(plan_buffer(plan, inner)->offset.bytes, plan_buffer(plan, root)->offset.bytes + 17);
    assert_int_equal(plan_buffer(plan, empty)->offset_in_root, 100);
}

static void an_alias_must_lie_inside_an_earlier_parent(void **state)
{
    static const uint64_t ranges[][2] = { { 0, 51 }, { 50, 1 }, { 51, 0 }, { UINT64_MAX, 2 } };
    struct plan *plan = *state;
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        buffer_index half = toy_alias(plan, toy_stored(plan, plan_add_owner(plan), 1, 100), 0, 50);
        assert_refused_alone(plan, toy_alias(plan, half, ranges[i][0], ranges[i][1]), THAW_E_CORRUPT);
    }
    buffer_index loop = toy_alias(plan, toy_stored(plan, plan_add_owner(plan), 1, 100), 0, 50);
    plan_buffer(plan, loop)->parent = loop;
    assert_refused_alone(plan, loop, THAW_E_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TOY_TEST(runs_keep_their_operands_as_the_plan_grows),   TOY_TEST(shapes_flow_from_inputs_to_outputs),
        TOY_TEST(shapes_that_disagree_refuse_only_their_owner), TOY_TEST(sizes_that_overflow_refuse_only_their_owner),
        TOY_TEST(aliases_resolve_to_a_range_of_their_root),     TOY_TEST(an_alias_must_lie_inside_an_earlier_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
