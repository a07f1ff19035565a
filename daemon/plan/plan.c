#include "daemon/plan/plan.h"

#include <stdlib.h>
#include <string.h>

void plan_rewind(struct plan *plan, const struct plan *mark)
{
    plan->buffers.count = mark->buffers.count;
    plan->runs.count = mark->runs.count;
    plan->operands.count = mark->operands.count;
    plan->owners.count = mark->owners.count;
}

void plan_clear(struct plan *plan)
{
    plan_rewind(plan, &(struct plan){ 0 });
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

buffer_index plan_add_scratch(struct plan *plan, const char *name, struct shape shape)
{
    return plan_add_buffer(plan, (struct buffer){ .name = name, .kind = BUFFER_SCRATCH, .shape = shape });
}

buffer_index plan_add_alias(struct plan *plan, const char *name, buffer_index parent, uint64_t offset, uint64_t size)
{
    return plan_add_buffer(plan, (struct buffer){ .name = name,
                                                  .kind = BUFFER_ALIAS,
                                                  .shape = shape_of_bytes(size),
                                                  .parent = parent,
                                                  .offset_in_parent = offset });
}

buffer_index plan_report(struct plan *plan, buffer_index buffer, void *vector_at, uint32_t *vector_capacity)
{
    if (plan->incomplete)
        return buffer;
    struct buffer *report = plan_buffer(plan, buffer);
    plan->incomplete = *vector_capacity < report->shape.count &&
                       !vector_grow(vector_at, vector_capacity, report->shape.count, report->shape.width);
    report->kind = BUFFER_DESTINATION;
    memcpy(&report->report, vector_at, sizeof report->report);
    return buffer;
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

static enum thaw_status check(struct shape shape)
{
    if (shape.width == 0)
        return THAW_E_CORRUPT;
    return shape.count > LARGEST_BUFFER / shape.width ? THAW_E_LIMIT : THAW_OK;
}

enum thaw_status shape_set(struct plan *plan, buffer_index buffer, struct shape shape)
{
    struct shape *declared = &plan_buffer(plan, buffer)->shape;
    if (declared->width == 0)
        *declared = shape;
    else if (declared->type != shape.type || declared->width != shape.width || declared->count != shape.count)
        return THAW_E_CORRUPT;
    return check(shape);
}

static enum thaw_status shape_run(struct plan *plan, struct run *run)
{
    for (uint32_t i = 0; i < run->input_count; i++) {
        enum thaw_status status = check(plan_buffer(plan, plan_operand(plan, run, i))->shape);
        if (status != THAW_OK)
            return status;
    }
    return run->transform->shape ? run->transform->shape(plan, run) : THAW_OK;
}

/* Parents come first, so each has its root by now. */
static enum thaw_status resolve(struct plan *plan, buffer_index index)
{
    struct buffer *buffer = plan_buffer(plan, index);
    enum thaw_status status = check(buffer->shape);
    if (status != THAW_OK || buffer->kind != BUFFER_ALIAS)
        return status;
    if (buffer->parent.n >= index.n)
        return THAW_E_CORRUPT;
    const struct buffer *parent = plan_buffer(plan, buffer->parent);
    uint64_t available = shape_bytes(parent->shape);
    if (buffer->offset_in_parent > available || shape_bytes(buffer->shape) > available - buffer->offset_in_parent)
        return THAW_E_CORRUPT;
    buffer->root = parent->root;
    buffer->offset_in_root = parent->offset_in_root + buffer->offset_in_parent;
    return THAW_OK;
}

void plan_find_roots(struct plan *plan, buffer_index first)
{
    for (struct buffer *buffer = plan_buffer(plan, first); buffer < plan->buffers.at + plan->buffers.count; buffer++)
        if (buffer->kind == BUFFER_ALIAS)
            buffer->root = plan_buffer(plan, buffer->parent)->root;
}

enum thaw_status shape_plan(struct plan *plan)
{
    if (plan->incomplete)
        return THAW_E_NO_MEMORY;
    for (uint32_t i = 0; i < plan->runs.count; i++) {
        enum thaw_status *status = &plan->owners.at[plan->runs.at[i].owner.n];
        if (*status == THAW_OK)
            *status = shape_run(plan, &plan->runs.at[i]);
    }
    for (buffer_index index = { 0 }; index.n < plan->buffers.count; index.n++) {
        struct buffer *buffer = plan_buffer(plan, index);
        enum thaw_status *status = &plan->owners.at[buffer->owner.n];
        buffer->root = index;
        buffer->offset_in_root = 0;
        if (*status == THAW_OK)
            *status = resolve(plan, index);
    }
    return plan_status_of(plan, WHOLE_BATCH);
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
