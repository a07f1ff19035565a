#include "daemon/plan/plan.h"

#include "daemon/plan/shape.h"

#include <stdlib.h>
#include <string.h>

void plan_clear(struct plan *plan)
{
    plan->buffers.count = plan->runs.count = plan->operands.count = plan->owners.count = 0;
    plan->incomplete = false;
    plan_add_owner(plan);
}

void plan_free(struct plan *plan)
{
    free(plan->buffers.at);
    free(plan->runs.at);
    free(plan->operands.at);
    free(plan->owners.at);
}

owner_index plan_add_owner(struct plan *plan)
{
    owner_index owner = { plan->owners.count };
    if (VECTOR_RESERVE(plan->owners, 1))
        VECTOR_NEXT(plan->owners) = THAW_OK;
    else
        plan->incomplete = true;
    return owner;
}

buffer_index plan_add_buffer(struct plan *plan, struct buffer buffer)
{
    buffer_index index = { plan->buffers.count };
    if (VECTOR_RESERVE(plan->buffers, 1))
        VECTOR_NEXT(plan->buffers) = buffer;
    else
        plan->incomplete = true;
    return index;
}

run_index plan_add_run(struct plan *plan, struct run run, struct buffer_list inputs, struct buffer_list outputs)
{
    run_index index = { plan->runs.count };
    if (!VECTOR_RESERVE(plan->runs, 1) || !VECTOR_RESERVE(plan->operands, inputs.count + outputs.count)) {
        plan->incomplete = true;
        return index;
    }
    run.first_operand = plan->operands.count;
    run.input_count = inputs.count;
    run.output_count = outputs.count;
    for (uint32_t i = 0; i < inputs.count; i++)
        VECTOR_NEXT(plan->operands) = inputs.at[i];
    for (uint32_t i = 0; i < outputs.count; i++)
        VECTOR_NEXT(plan->operands) = outputs.at[i];
    VECTOR_NEXT(plan->runs) = run;
    return index;
}

void plan_hoist_runs(struct plan *plan, run_index first)
{
    uint32_t count = plan->runs.count - first.n;
    if (!VECTOR_RESERVE(plan->runs, count)) {
        plan->incomplete = true;
        return;
    }
    memmove(plan->runs.at + count, plan->runs.at, plan->runs.count * sizeof(struct run));
    memcpy(plan->runs.at, plan->runs.at + plan->runs.count, count * sizeof(struct run));
}

static enum thaw_status shape_copy(struct plan *plan, struct run *run)
{
    struct shape shape = plan_buffer(plan, plan_operand(plan, run, 0))->shape;
    run->elements = (uint32_t)shape_bytes(shape);
    return shape_set(plan, plan_operand(plan, run, 1), shape);
}

buffer_index plan_deliver(struct plan *plan, buffer_index output)
{
    static const struct transform copy = { "copy", KERNEL_COPY_BUFFER, shape_copy };
    if (plan->incomplete)
        return output;
    struct buffer *buffer = plan_buffer(plan, output);
    if (buffer->kind == BUFFER_SCRATCH || buffer->kind == BUFFER_DESTINATION) {
        buffer->kind = BUFFER_DESTINATION;
        return output;
    }
    owner_index owner = buffer->owner;
    buffer_index destination =
        plan_add_buffer(plan, (struct buffer){ .name = buffer->name, .kind = BUFFER_DESTINATION, .owner = owner });
    plan_add_run(plan, (struct run){ .transform = &copy, .owner = owner }, BUFFERS(output), BUFFERS(destination));
    return destination;
}
