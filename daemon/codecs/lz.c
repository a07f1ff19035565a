#include "daemon/codecs/lz.h"

#include "daemon/formats/streams.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A walk takes its spans one after another, however small they are. */
#define MOST_WALKED_SPANS 128

static const struct transform walk = { "walk", KERNEL_LZ_WALK, NULL };
static const struct transform expand = { "expand", KERNEL_LZ_EXPAND, NULL };
static const struct transform chase = { "chase", KERNEL_LZ_CHASE, NULL };
static const struct transform keep_history = { "keep history", KERNEL_LZ_KEEP_HISTORY, NULL };

void lz_clear(struct lz_tables *tables)
{
    tables->frames.count = tables->chased.count = tables->kept.count = tables->pages.count = 0;
    tables->chase_tiles = tables->chased_spans = tables->history_tiles = 0;
    tables->dictionary = tables->resumed_dictionary = NULL;
}

void lz_free(struct lz_tables *tables)
{
    free(tables->frames.at);
    free(tables->chased.at);
    free(tables->kept.at);
    free(tables->pages.at);
}

bool lz_reserve(struct lz_tables *tables)
{
    return VECTOR_RESERVE(tables->frames, 1) && VECTOR_RESERVE(tables->chased, 1) && VECTOR_RESERVE(tables->kept, 1);
}

static uint32_t chase_tiles_for(uint32_t bound)
{
    return bound / LZ_CHASE_TILE + 1;
}

static uint64_t chase_memory_for(uint32_t bound)
{
    return chase_tiles_for(bound) * ((uint64_t)LZ_CHASE_TILE * LZ_CELL_BYTES + sizeof(uint32_t));
}

void lz_choose_path(struct lz_frame *frame, struct budget *budget, uint32_t old_bound, uint32_t bound)
{
    if (frame->chased) {
        budget->used.memory += chase_memory_for(bound) - chase_memory_for(old_bound);
        return;
    }
    bool is_long = bound > budget->walk_limit || frame->span_count > MOST_WALKED_SPANS;
    bool cells_fit = budget->used.memory + chase_memory_for(bound) <= budget_most_memory(budget);
    frame->chased = budget->execution == EXECUTION_AUTO ? is_long && cells_fit : budget->execution == EXECUTION_CHASE;
    if (frame->chased)
        budget->used.memory += chase_memory_for(bound);
    else if (budget->execution == EXECUTION_AUTO && is_long) /* too slow to walk on: cut it here */
        budget->used.blocks = 2 * budget->limit.blocks;
}

void lz_close_frame(struct lz_tables *tables, uint32_t bound, bool goes_on)
{
    uint32_t index = tables->frames.count - 1;
    struct lz_frame *frame = &tables->frames.at[index];
    frame->kept = goes_on;
    if (frame->chased) {
        VECTOR_NEXT(tables->chased) = (struct lz_share){ index, tables->chase_tiles, tables->chased_spans };
        tables->chase_tiles += chase_tiles_for(bound);
        tables->chased_spans += frame->span_count;
    }
    if (goes_on) {
        VECTOR_NEXT(tables->kept) = (struct lz_share){ .frame = index, .first_tile = tables->history_tiles };
        tables->history_tiles += (uint32_t)min_u64(bound, frame->window) / LZ_HISTORY_TILE + 1;
    }
}

bool lz_reserve_pages(struct lz_tables *tables, uint32_t count, uint32_t *first)
{
    if (!VECTOR_RESERVE(tables->pages, count + 1))
        return false;
    *first = tables->pages.count;
    memset(tables->pages.at + *first, 0, count * sizeof(uint32_t));
    tables->pages.count += count;
    return true;
}

void lz_set_history(struct lz_frame *frame, uint64_t position)
{
    frame->history_capacity = lz_pages_for(frame->window) << LZ_PAGE_BITS;
    frame->history_head = (uint32_t)(position % frame->history_capacity);
    frame->history.size = (uint32_t)min_u64(position, (uint64_t)frame->window + 1);
}

void lz_add_buffers(const struct lz_tables *tables, struct plan *plan, uint32_t span_count, struct lz_buffers *buffers)
{
    buffers->frames = ADD_TABLE(plan, "lz frames", tables->frames, true);
    buffers->spans = add_scratch(plan, "spans", shape_of_table(sizeof(struct lz_span), span_count));
    buffers->progress = add_scratch(plan, "progress", shape_of_table(sizeof(struct lz_progress), tables->frames.count));
}

void lz_add_execution(struct plan *plan, const struct lz_buffers *buffers, struct lz_work work)
{
    struct lz_buffers s = *buffers;
    plan_add_run(plan, (struct run){ .transform = &walk, .elements = work.walked_frames },
                 BUFFERS(s.frames, work.pages, s.spans, s.sequences, s.literals, s.input, s.progress),
                 BUFFERS(s.progress, s.output));
    if (work.chased_frames == 0)
        return;
    buffer_index cells = add_scratch(
        plan, "cells",
        (struct shape){ THAW_OUTPUT_NUMERIC, LZ_CELL_BYTES, (uint64_t)work.chase_tiles * LZ_CHASE_TILE, true });
    buffer_index flags = add_scratch(plan, "unfinished tiles",
                                     (struct shape){ THAW_OUTPUT_NUMERIC, sizeof(uint32_t), work.chase_tiles, false });
    plan_add_run(plan, (struct run){ &expand, WHOLE_BATCH, work.chased_spans, 1, .parameters = { work.chased_frames } },
                 BUFFERS(s.frames, work.pages, s.spans, s.sequences, s.literals, s.input, work.chased, s.progress),
                 BUFFERS(s.progress, cells, flags));
    for (uint32_t round = 0; round < LZ_CHASE_ROUNDS; round++)
        plan_add_run(
            plan, (struct run){ &chase, WHOLE_BATCH, work.chase_tiles, 2, .parameters = { work.chased_frames, round } },
            BUFFERS(work.chased, s.progress, cells, flags), BUFFERS(s.progress, cells, flags, s.output));
}

void lz_add_runs(const struct lz_tables *tables, struct plan *plan, const struct lz_buffers *buffers)
{
    struct lz_work work = { .walked_frames = tables->chased.count < tables->frames.count ? tables->frames.count : 0,
                            .chased_frames = tables->chased.count,
                            .chased_spans = tables->chased_spans,
                            .chase_tiles = tables->chase_tiles };
    work.pages = ADD_TABLE(plan, "pages", tables->pages, true);
    work.chased = ADD_TABLE(plan, "chased frames", tables->chased, false);
    buffer_index kept = ADD_TABLE(plan, "kept frames", tables->kept, false);
    lz_add_execution(plan, buffers, work);
    plan_add_run(
        plan,
        (struct run){ &keep_history, WHOLE_BATCH, tables->history_tiles, 1, .parameters = { tables->kept.count } },
        BUFFERS(buffers->frames, work.pages, kept, buffers->progress, buffers->output), BUFFERS(buffers->progress));
}
