#include "daemon/plan/bind.h"

#include "cl/common/binding.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

static bool have_same_keys(struct keyed a, struct keyed b)
{
    return a.major == b.major && a.minor == b.minor;
}

static uint32_t bind_operand(const struct plan *plan, buffer_index operand, struct binding *binding)
{
    if (plan_root(plan, operand)->late)
        binding->first_late = (uint32_t)min_u64(binding->first_late, binding->dispatches.count - 1);
    return plan_buffer(plan, operand)->offset.bytes;
}

static uint32_t end_of_rows(const struct binding *binding)
{
    return binding->rows_offset.bytes + binding->rows.count * (uint32_t)sizeof(uint32_t);
}

/* A dispatch's lists come just before its rows, in the same order. */
static bool add_list(const struct plan *plan, const struct run *run, struct binding *binding)
{
    if (!VECTOR_RESERVE(binding->rows, run->listed * sizeof(struct listed_buffer) / sizeof(uint32_t)))
        return false;
    for (uint32_t i = run->input_count - run->listed, bytes_before = 0; i < run->input_count; i++) {
        struct shape shape = plan_buffer(plan, plan_operand(plan, run, i))->shape;
        VECTOR_NEXT(binding->rows) = bind_operand(plan, plan_operand(plan, run, i), binding);
        VECTOR_NEXT(binding->rows) = shape.width;
        VECTOR_NEXT(binding->rows) = bytes_before;
        bytes_before += (uint32_t)shape_bytes(shape);
    }
    return true;
}

static bool add_row(const struct plan *plan, const struct run *run, struct launch_shape shape, uint32_t *list,
                    struct binding *binding)
{
    struct dispatch *dispatch = &VECTOR_LAST(binding->dispatches);
    uint32_t operands = run->input_count + run->output_count;
    if (!VECTOR_RESERVE(binding->rows, (sizeof(struct run_head) + sizeof(struct buffer_table)) / sizeof(uint32_t) +
                                           operands + run->parameter_count))
        return false;
    VECTOR_NEXT(binding->rows) = dispatch->groups;
    VECTOR_NEXT(binding->rows) = run->elements;
    for (uint32_t i = 0; i < run->input_count - run->listed; i++)
        VECTOR_NEXT(binding->rows) = bind_operand(plan, plan_operand(plan, run, i), binding);
    if (run->listed > 0) {
        VECTOR_NEXT(binding->rows) = *list;
        VECTOR_NEXT(binding->rows) = run->listed;
        *list += run->listed * (uint32_t)sizeof(struct listed_buffer);
    }
    for (uint32_t i = run->input_count; i < operands; i++)
        VECTOR_NEXT(binding->rows) = bind_operand(plan, plan_operand(plan, run, i), binding);
    for (uint32_t i = 0; i < run->parameter_count; i++)
        VECTOR_NEXT(binding->rows) = run->parameters[i];
    dispatch->groups += (uint32_t)divide_up(run->elements, shape.elements_per_group);
    dispatch->elements += run->elements;
    return true;
}

/* Binds the runs from `first` on that share its wave and kernel. */
static bool add_dispatch(const struct plan *plan, const struct launch_shape *shapes, uint32_t first,
                         struct binding *binding)
{
    const struct keyed *order = binding->order.at + first;
    const struct run *runs = plan->runs.at, *leader = &runs[order->index];
    struct dispatch *dispatch = &VECTOR_NEXT(binding->dispatches);
    *dispatch = (struct dispatch){ .kernel = leader->transform->kernel, .wave = leader->wave, .first_run = first };
    uint32_t list = end_of_rows(binding), count = 0;
    for (; first + count < binding->order.count && have_same_keys(order[count], *order); count++)
        if (!add_list(plan, &runs[order[count].index], binding))
            return false;
    dispatch->rows = (arena_offset){ end_of_rows(binding) };
    dispatch->row_count = count;
    for (uint32_t i = 0; i < count; i++)
        if (!add_row(plan, &runs[order[i].index], shapes[dispatch->kernel], &list, binding))
            return false;
    return true;
}

enum thaw_status bind_plan(const struct plan *plan, const struct launch_shape *shapes, struct binding *binding)
{
    binding->dispatches.count = binding->order.count = binding->rows.count = 0;
    binding->rows_offset = (arena_offset){ (uint32_t)plan->size };
    binding->first_late = NEVER;
    if (!VECTOR_RESERVE(binding->order, plan->runs.count + 1) || !VECTOR_RESERVE(binding->dispatches, plan->runs.count))
        return THAW_E_NO_MEMORY;
    for (uint32_t i = 0; i < plan->runs.count; i++) {
        const struct run *run = &plan->runs.at[i];
        if (run->wave != NEVER)
            VECTOR_NEXT(binding->order) = (struct keyed){ run->wave, run->transform->kernel, i };
    }
    if (!sort_keyed(binding->order.at, binding->order.count))
        return THAW_E_NO_MEMORY;

    for (uint32_t first = 0; first < binding->order.count; first += VECTOR_LAST(binding->dispatches).row_count)
        if (!add_dispatch(plan, shapes, first, binding))
            return THAW_E_NO_MEMORY;
    binding->first_late = (uint32_t)min_u64(binding->first_late, binding->dispatches.count);
    binding->arena_size = plan->size + binding->rows.count * sizeof(uint32_t) + ARENA_MARGIN;
    return binding->arena_size <= UINT32_MAX ? THAW_OK : THAW_E_LIMIT;
}

void binding_free(struct binding *binding)
{
    free(binding->dispatches.at);
    free(binding->order.at);
    free(binding->rows.at);
}
