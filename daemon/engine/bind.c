#include "daemon/engine/bind.h"

#include "cl/common/binding.h"
#include "lib/common/bytes.h"

#include <stdlib.h>

static uint64_t dispatch_key(const struct run *run)
{
    return (uint64_t)run->wave * KERNEL_COUNT + run->transform->kernel;
}

static int by_dispatch(const void *left, const void *right, void *runs)
{
    uint32_t a = ((const run_index *)left)->n, b = ((const run_index *)right)->n;
    uint64_t a_key = dispatch_key((const struct run *)runs + a), b_key = dispatch_key((const struct run *)runs + b);
    if (a_key != b_key)
        return a_key < b_key ? -1 : 1;
    return (a > b) - (a < b);
}

static bool add_row(const struct plan *plan, const struct run *run, struct launch_shape shape, struct binding *binding)
{
    struct dispatch *dispatch = &VECTOR_LAST(binding->dispatches);
    uint32_t operands = run->input_count + run->output_count;
    if (!VECTOR_RESERVE(binding->rows, sizeof(struct run_head) / sizeof(uint32_t) + operands + run->parameter_count))
        return false;
    VECTOR_NEXT(binding->rows) = dispatch->groups;
    VECTOR_NEXT(binding->rows) = run->items;
    for (uint32_t i = 0; i < operands; i++) {
        stream_index operand = plan_operand(plan, run, i);
        VECTOR_NEXT(binding->rows) = plan_stream(plan, operand)->offset.bytes;
        if (plan_root(plan, operand)->late)
            binding->first_late = (uint32_t)min_u64(binding->first_late, binding->dispatches.count - 1);
    }
    for (uint32_t i = 0; i < run->parameter_count; i++)
        VECTOR_NEXT(binding->rows) = run->parameters[i];
    dispatch->groups += (uint32_t)divide_up(run->items, shape.items_per_group);
    dispatch->items += run->items;
    dispatch->row_count++;
    return true;
}

enum thaw_status bind_plan(const struct plan *plan, const struct launch_shape *shapes, struct binding *binding)
{
    binding->dispatches.count = binding->order.count = binding->rows.count = 0;
    binding->rows_offset = (arena_offset){ (uint32_t)plan->size };
    binding->first_late = NEVER;
    if (!VECTOR_RESERVE(binding->order, plan->runs.count + 1) || !VECTOR_RESERVE(binding->dispatches, plan->runs.count))
        return THAW_E_NO_MEMORY;
    for (run_index run = { 0 }; run.n < plan->runs.count; run.n++)
        if (plan->runs.at[run.n].wave != NEVER)
            VECTOR_NEXT(binding->order) = run;
    qsort_r(binding->order.at, binding->order.count, sizeof(run_index), by_dispatch, plan->runs.at);

    const struct run *previous = NULL;
    for (uint32_t i = 0; i < binding->order.count; i++) {
        const struct run *run = &plan->runs.at[binding->order.at[i].n];
        if (!previous || dispatch_key(run) != dispatch_key(previous))
            VECTOR_NEXT(binding->dispatches) = (struct dispatch){
                .kernel = run->transform->kernel,
                .wave = run->wave,
                .rows = { binding->rows_offset.bytes + binding->rows.count * (uint32_t)sizeof(uint32_t) },
                .first_run = i,
            };
        if (!add_row(plan, run, shapes[run->transform->kernel], binding))
            return THAW_E_NO_MEMORY;
        previous = run;
    }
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
