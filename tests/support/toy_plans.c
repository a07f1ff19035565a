#include "tests/support/toy_plans.h"

#include "daemon/plan/layout.h"
#include "daemon/plan/plan.h"
#include "daemon/plan/schedule.h"
#include "tests/support/check.h"

static struct shape first_input(const struct plan *plan, const struct run *run)
{
    return plan_buffer(plan, plan_operand(plan, run, 0))->shape;
}

static enum thaw_status shape_alike(struct plan *plan, struct run *run)
{
    enum thaw_status status = THAW_OK;
    run->elements = (uint32_t)first_input(plan, run).count;
    for (uint32_t i = 1; i < run->input_count + run->output_count && status == THAW_OK; i++)
        status = shape_set(plan, plan_operand(plan, run, i), first_input(plan, run));
    return status;
}

static enum thaw_status shape_wider(struct plan *plan, struct run *run)
{
    uint64_t count = first_input(plan, run).count;
    run->elements = (uint32_t)count;
    return shape_set(plan, plan_operand(plan, run, 1), (struct shape){ THAW_OUTPUT_NUMERIC, 8, count, false });
}

static enum thaw_status shape_as_numbers(struct plan *plan, struct run *run)
{
    uint64_t bytes = shape_bytes(first_input(plan, run));
    run->elements = (uint32_t)(bytes / 4);
    if (bytes % 4)
        return THAW_E_CORRUPT;
    return shape_set(plan, plan_operand(plan, run, 1), (struct shape){ THAW_OUTPUT_NUMERIC, 4, bytes / 4, false });
}

/* Nothing is launched, so any kernels that differ will do. */
const struct transform toy_delta = { "delta", KERNEL_LZ_WALK, shape_alike };
const struct transform toy_add = { "add", KERNEL_LZ_EXPAND, shape_alike };
const struct transform toy_widen = { "widen", KERNEL_LZ_CHASE, shape_wider };
const struct transform toy_as_numbers = { "as numbers", KERNEL_NONE, shape_as_numbers };

int toy_plan_new(void **state)
{
    *state = zeroed(1, sizeof(struct plan));
    plan_clear(*state);
    return 0;
}

int toy_plan_free(void **state)
{
    plan_free(*state);
    free(*state);
    return 0;
}

buffer_index toy_stored(struct plan *plan, owner_index owner, uint32_t width, uint64_t count)
{
    struct shape shape = { THAW_OUTPUT_NUMERIC, width, count, false };
    return plan_add_buffer(plan, (struct buffer){ .kind = BUFFER_STORED, .owner = owner, .shape = shape });
}

buffer_index toy_alias(struct plan *plan, buffer_index parent, uint64_t offset, uint64_t size)
{
    return plan_add_buffer(plan, (struct buffer){ .kind = BUFFER_ALIAS,
                                                  .owner = plan_buffer(plan, parent)->owner,
                                                  .shape = shape_of_bytes(size),
                                                  .parent = parent,
                                                  .offset_in_parent = offset });
}

buffer_index toy_apply(struct plan *plan, const struct transform *transform, struct buffer_list inputs)
{
    owner_index owner = plan_buffer(plan, *inputs.at)->owner;
    enum buffer_kind kind = transform->kernel == KERNEL_NONE ? BUFFER_ALIAS : BUFFER_SCRATCH;
    buffer_index output = plan_add_buffer(plan, (struct buffer){ .kind = kind, .owner = owner, .parent = *inputs.at });
    plan_add_run(plan, (struct run){ .transform = transform, .owner = owner }, inputs, BUFFERS(output));
    return output;
}

void toy_prepare(struct plan *plan)
{
    assert_int_equal(shape_plan(plan), THAW_OK);
    schedule_plan(plan);
    assert_int_equal(lay_out_plan(plan), THAW_OK);
}
