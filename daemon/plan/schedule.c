#include "daemon/plan/schedule.h"

#include "lib/base/bytes.h"

/* An alias shares its root's times, so a run that only makes aliases needs no wave. */
static bool launches(const struct plan *plan, const struct run *run)
{
    return run->transform->kernel != KERNEL_NONE && run->elements > 0 && plan_status_of(plan, run->owner) == THAW_OK;
}

static bool updates_in_place(const struct plan *plan, const struct run *run, buffer_index input)
{
    for (uint32_t i = 0; i < run->output_count; i++)
        if (plan_operand(plan, run, run->input_count + i).n == input.n)
            return true;
    return false;
}

/* A reader waits for the writers so far. An update waits for the readers too. */
static uint32_t earliest_wave(const struct plan *plan, const struct run *run, buffer_index input)
{
    const struct buffer *root = plan_root(plan, input);
    return root->first_wave != NEVER && updates_in_place(plan, run, input) ? root->last_wave + 1 : root->ready_wave;
}

static void schedule_run(struct plan *plan, struct run *run)
{
    run->wave = 0;
    for (uint32_t i = 0; i < run->input_count; i++)
        run->wave = (uint32_t)max_u64(run->wave, earliest_wave(plan, run, plan_operand(plan, run, i)));
    for (uint32_t i = 0; i < run->input_count + run->output_count; i++) {
        struct buffer *root = plan_root(plan, plan_operand(plan, run, i));
        root->first_wave = (uint32_t)min_u64(root->first_wave, run->wave);
        root->last_wave = (uint32_t)max_u64(root->last_wave, run->wave);
        if (i >= run->input_count)
            root->ready_wave = (uint32_t)max_u64(root->ready_wave, run->wave + 1);
    }
    plan->wave_count = (uint32_t)max_u64(plan->wave_count, run->wave + 1);
}

static void schedule_runs(struct plan *plan, const struct plan *mark, uint32_t first_late_wave)
{
    plan->wave_count = 0;
    for (uint32_t i = mark->buffers.count; i < plan->buffers.count; i++) {
        struct buffer *buffer = &plan->buffers.at[i];
        buffer->first_wave = NEVER;
        buffer->last_wave = 0;
        buffer->ready_wave = buffer->late ? first_late_wave : 0;
    }
    for (uint32_t i = mark->runs.count; i < plan->runs.count; i++) {
        struct run *run = &plan->runs.at[i];
        run->wave = NEVER;
        if (launches(plan, run))
            schedule_run(plan, run);
    }
}

/* What reads a late buffer has to wait for the early reports, and only a first pass shows when those are complete. */
void schedule_plan(struct plan *plan)
{
    static const struct plan start;
    uint32_t first_late_wave = 0;
    schedule_runs(plan, &start, 0);
    for (uint32_t i = 0; i < plan->buffers.count; i++)
        if (plan->buffers.at[i].early)
            first_late_wave = (uint32_t)max_u64(first_late_wave, plan->buffers.at[i].ready_wave);
    plan->has_early_reports = first_late_wave > 0;
    if (plan->has_early_reports)
        schedule_runs(plan, &start, first_late_wave);
}

void schedule_since(struct plan *plan, const struct plan *mark)
{
    schedule_runs(plan, mark, 0);
}
