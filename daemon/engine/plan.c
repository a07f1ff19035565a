#include "daemon/engine/plan.h"

#include "daemon/engine/shape.h"

#include <stdlib.h>
#include <string.h>

void plan_clear(struct plan *plan)
{
    plan->streams.count = plan->runs.count = plan->operands.count = plan->owners.count = 0;
    plan->incomplete = false;
    plan_add_owner(plan);
}

void plan_free(struct plan *plan)
{
    free(plan->streams.at);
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

stream_index plan_add_stream(struct plan *plan, struct stream stream)
{
    stream_index index = { plan->streams.count };
    if (VECTOR_RESERVE(plan->streams, 1))
        VECTOR_NEXT(plan->streams) = stream;
    else
        plan->incomplete = true;
    return index;
}

run_index plan_add_run(struct plan *plan, struct run run, struct stream_list inputs, struct stream_list outputs)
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
    struct shape shape = plan_stream(plan, plan_operand(plan, run, 0))->shape;
    run->items = (uint32_t)shape_bytes(shape);
    return shape_set(plan, plan_operand(plan, run, 1), shape);
}

stream_index plan_deliver(struct plan *plan, stream_index output)
{
    static const struct transform copy = { "copy", KERNEL_COPY_STREAM, shape_copy };
    if (plan->incomplete)
        return output;
    struct stream *stream = plan_stream(plan, output);
    if (stream->kind == STREAM_SCRATCH || stream->kind == STREAM_DESTINATION) {
        stream->kind = STREAM_DESTINATION;
        return output;
    }
    owner_index owner = stream->owner;
    stream_index destination =
        plan_add_stream(plan, (struct stream){ .name = stream->name, .kind = STREAM_DESTINATION, .owner = owner });
    plan_add_run(plan, (struct run){ .transform = &copy, .owner = owner }, STREAMS(output), STREAMS(destination));
    return destination;
}
