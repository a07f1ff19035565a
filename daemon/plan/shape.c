#include "daemon/plan/shape.h"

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
