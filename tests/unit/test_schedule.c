/* Runs go into waves by dependency, and waves into dispatches. */
#include "cl/common/binding.h"
#include "daemon/plan/bind.h"
#include "tests/support/check.h"
#include "tests/support/toy_plans.h"

static void assert_waves(const struct plan *plan, const uint32_t *waves, uint32_t count)
{
    assert_int_equal(plan->runs.count, count);
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(plan->runs.at[i].wave, waves[i]);
}

static void a_run_waits_for_its_deepest_input(void **state)
{
    struct plan *plan = *state;
    buffer_index input = toy_stored(plan, WHOLE_BATCH, 4, 10);
    buffer_index deep = toy_apply(plan, &toy_delta, BUFFERS(toy_apply(plan, &toy_delta, BUFFERS(input))));
    buffer_index shallow = toy_apply(plan, &toy_delta, BUFFERS(input));
    toy_apply(plan, &toy_add, BUFFERS(shallow, deep));
    toy_apply(plan, &toy_widen, BUFFERS(input));
    toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, WHOLE_BATCH, 4, 0)));
    toy_prepare(plan);
    assert_waves(plan, (uint32_t[]){ 0, 1, 0, 2, 0, NEVER }, 6);
    assert_int_equal(plan->wave_count, 3);
    assert_int_equal(plan_buffer(plan, shallow)->first_wave, 0);
    assert_int_equal(plan_buffer(plan, shallow)->last_wave, 2);
}

static void writers_of_parts_share_a_wave_and_a_reader_waits_for_all(void **state)
{
    struct plan *plan = *state;
    buffer_index whole = plan_add_buffer(plan, (struct buffer){ .kind = BUFFER_SCRATCH, .shape = shape_of_bytes(30) });
    buffer_index input = toy_alias(plan, toy_stored(plan, WHOLE_BATCH, 1, 10), 0, 10);
    buffer_index sources[] = { toy_apply(plan, &toy_delta, BUFFERS(input)), input, input };
    for (uint64_t i = 0; i < COUNT_OF(sources); i++)
        plan_add_run(plan, (struct run){ .transform = &toy_delta }, BUFFERS(sources[i]),
                     BUFFERS(toy_alias(plan, whole, 10 * i, 10)));
    toy_apply(plan, &toy_widen, BUFFERS(whole));
    toy_prepare(plan);
    assert_waves(plan, (uint32_t[]){ 0, 1, 0, 0, 2 }, 5);
}

static void an_update_in_place_waits_for_earlier_readers(void **state)
{
    struct plan *plan = *state;
    buffer_index x = toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, WHOLE_BATCH, 4, 10)));
    toy_apply(plan, &toy_add, BUFFERS(toy_apply(plan, &toy_delta, BUFFERS(x)), x));
    plan_add_run(plan, (struct run){ .transform = &toy_delta }, BUFFERS(x), BUFFERS(x));
    toy_apply(plan, &toy_widen, BUFFERS(x));
    toy_prepare(plan);
    assert_waves(plan, (uint32_t[]){ 0, 1, 2, 3, 4 }, 5);
}

static void a_chain_of_aliases_launches_nothing(void **state)
{
    struct plan *plan = *state;
    buffer_index written = toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, WHOLE_BATCH, 1, 40))), end = written;
    for (int i = 0; i < 3; i++)
        end = toy_apply(plan, &toy_as_numbers, BUFFERS(end));
    toy_apply(plan, &toy_widen, BUFFERS(end));
    toy_prepare(plan);
    assert_waves(plan, (uint32_t[]){ 0, NEVER, NEVER, NEVER, 1 }, 5);
    assert_int_equal(plan_buffer(plan, written)->last_wave, 1);
}

static void only_an_output_that_no_kernel_writes_is_copied(void **state)
{
    struct plan *plan = *state;
    buffer_index stored = toy_stored(plan, WHOLE_BATCH, 2, 20), written = toy_apply(plan, &toy_delta, BUFFERS(stored));
    buffer_index alias = toy_apply(plan, &toy_as_numbers, BUFFERS(written));
    assert_int_equal(plan_deliver(plan, written).n, written.n);
    buffer_index outputs[] = { plan_deliver(plan, stored), plan_deliver(plan, alias) };
    toy_prepare(plan);
    assert_waves(plan, (uint32_t[]){ 0, NEVER, 0, 1 }, 4);
    assert_int_equal(plan_buffer(plan, written)->kind, BUFFER_DESTINATION);
    for (uint32_t i = 0; i < 2; i++) {
        const struct run *copy = &plan->runs.at[2 + i];
        assert_int_equal(copy->transform->kernel, KERNEL_COPY_BUFFER);
        assert_int_equal(copy->elements, 40);
        assert_int_equal(plan_operand(plan, copy, 1).n, outputs[i].n);
        assert_int_equal(plan_buffer(plan, outputs[i])->kind, BUFFER_DESTINATION);
        assert_int_equal(plan_buffer(plan, outputs[i])->shape.width, i ? 4 : 2);
    }
}

static struct binding bind_in_tens(struct plan *plan)
{
    struct launch_shape shapes[KERNEL_COUNT];
    struct binding binding = { 0 };
    for (size_t i = 0; i < KERNEL_COUNT; i++)
        shapes[i] = (struct launch_shape){ .lanes = 32, .elements_per_group = 10 };
    toy_prepare(plan);
    assert_int_equal(bind_plan(plan, shapes, &binding), THAW_OK);
    return binding;
}

static void runs_of_one_kernel_in_one_wave_share_a_dispatch(void **state)
{
    struct plan *plan = *state;
    for (uint32_t i = 0; i < 100; i++) {
        buffer_index input = toy_stored(plan, plan_add_owner(plan), 4, 15);
        toy_apply(plan, &toy_delta, BUFFERS(toy_apply(plan, i % 4 ? &toy_delta : &toy_widen, BUFFERS(input))));
    }
    struct binding binding = bind_in_tens(plan);
    const struct dispatch expected[] = { { .kernel = toy_delta.kernel, .row_count = 75 },
                                         { .kernel = toy_widen.kernel, .row_count = 25 },
                                         { .kernel = toy_delta.kernel, .wave = 1, .row_count = 100 } };
    assert_int_equal(binding.dispatches.count, COUNT_OF(expected));
    for (uint32_t i = 0, runs = 0; i < COUNT_OF(expected); runs += expected[i++].row_count) {
        const struct dispatch *dispatch = &binding.dispatches.at[i];
        assert_int_equal(dispatch->kernel, expected[i].kernel);
        assert_int_equal(dispatch->wave, expected[i].wave);
        assert_int_equal(dispatch->row_count, expected[i].row_count);
        assert_int_equal(dispatch->groups, 2 * expected[i].row_count);
        assert_int_equal(dispatch->elements, 15 * expected[i].row_count);
        assert_int_equal(dispatch->first_run, runs);
        assert_int_equal(dispatch->rows.bytes, plan->size + 4 * sizeof(uint32_t) * runs);
    }
    assert_int_equal(binding.first_late, 3);
    binding_free(&binding);
}

static void a_row_holds_its_first_group_items_offsets_and_parameters(void **state)
{
    struct plan *plan = *state;
    for (uint32_t i = 0; i < 2; i++) {
        toy_apply(plan, &toy_delta, BUFFERS(toy_stored(plan, WHOLE_BATCH, 1, 21 + 20 * i)));
        VECTOR_LAST(plan->runs).parameter_count = 1;
        VECTOR_LAST(plan->runs).parameters[0] = 700 + i;
    }
    struct binding binding = bind_in_tens(plan);
    const struct buffer *buffers = plan->buffers.at;
    const uint32_t rows[] = { 0, 21, buffers[0].offset.bytes, buffers[1].offset.bytes, 700,
                              3, 41, buffers[2].offset.bytes, buffers[3].offset.bytes, 701 };
    assert_int_equal(binding.rows.count, COUNT_OF(rows));
    assert_memory_equal(binding.rows.at, rows, sizeof rows);
    assert_int_equal(binding.rows_offset.bytes, 192);
    assert_int_equal(binding.arena_size, 192 + sizeof rows + ARENA_MARGIN);
    binding_free(&binding);
}

static void dispatches_before_the_first_use_of_a_late_buffer_go_ahead(void **state)
{
    struct plan *plan = *state;
    buffer_index late = toy_stored(plan, WHOLE_BATCH, 1, 40), chain = toy_stored(plan, WHOLE_BATCH, 4, 10);
    plan_buffer(plan, late)->late = true;
    buffer_index alias = toy_apply(plan, &toy_as_numbers, BUFFERS(late));
    for (int i = 0; i < 4; i++)
        chain = i < 2 ? toy_apply(plan, &toy_delta, BUFFERS(chain)) : toy_apply(plan, &toy_add, BUFFERS(chain, alias));
    struct binding binding = bind_in_tens(plan);
    assert_int_equal(binding.dispatches.count, 4);
    assert_int_equal(binding.first_late, 2);
    binding_free(&binding);
}

static void an_early_report_is_complete_before_any_late_buffer_is_used(void **state)
{
    struct plan *plan = *state;
    buffer_index late = toy_stored(plan, WHOLE_BATCH, 4, 10), chain = toy_stored(plan, WHOLE_BATCH, 4, 10);
    plan_buffer(plan, late)->late = true;
    toy_apply(plan, &toy_delta, BUFFERS(late));
    for (int i = 0; i < 3; i++)
        chain = toy_apply(plan, &toy_delta, BUFFERS(chain));
    plan_buffer(plan, chain)->early = true;
    struct binding binding = bind_in_tens(plan);
    assert_true(plan->has_early_reports);
    assert_int_equal(binding.dispatches.count, 4);
    assert_int_equal(binding.first_late, 3);
    binding_free(&binding);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TOY_TEST(a_run_waits_for_its_deepest_input),
        TOY_TEST(writers_of_parts_share_a_wave_and_a_reader_waits_for_all),
        TOY_TEST(an_update_in_place_waits_for_earlier_readers),
        TOY_TEST(a_chain_of_aliases_launches_nothing),
        TOY_TEST(only_an_output_that_no_kernel_writes_is_copied),
        TOY_TEST(runs_of_one_kernel_in_one_wave_share_a_dispatch),
        TOY_TEST(a_row_holds_its_first_group_items_offsets_and_parameters),
        TOY_TEST(dispatches_before_the_first_use_of_a_late_buffer_go_ahead),
        TOY_TEST(an_early_report_is_complete_before_any_late_buffer_is_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
