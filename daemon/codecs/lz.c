#include "daemon/codecs/lz.h"

#include <stdlib.h>
#include <string.h>

/* A walk takes its spans one after another, however small they are. */
#define MOST_WALKED_SPANS 128

static const struct transform walk = { "walk", KERNEL_LZ_WALK, NULL };
static const struct transform expand = { "expand", KERNEL_LZ_EXPAND, NULL };
static const struct transform chase = { "chase", KERNEL_LZ_CHASE, NULL };
static const struct transform expand_elements = { "expand", KERNEL_OPENZL_EXPAND_ELEMENTS, NULL };
static const struct transform chase_elements = { "chase", KERNEL_OPENZL_CHASE_ELEMENTS, NULL };
static const struct transform keep_history = { "keep history", KERNEL_LZ_KEEP_HISTORY, NULL };

void lz_rewind(struct lz_tables *lz, const struct lz_tables *mark)
{
    uploads_rewind(&lz->input, &mark->input);
    lz->slices.count = mark->slices.count;
    lz->frames.count = mark->frames.count;
    lz->chased.count = mark->chased.count;
    lz->kept.count = mark->kept.count;
    lz->needs.count = mark->needs.count;
    lz->pages.count = mark->pages.count;
    lz->span_count = mark->span_count;
    lz->chase_tiles = mark->chase_tiles;
    lz->chased_spans = mark->chased_spans;
    lz->history_tiles = mark->history_tiles;
    lz->slice = mark->slice;
    lz->frame_is_open = false;
    lz->dictionary = lz->resumed_dictionary = NULL;
}

void lz_free(struct lz_tables *lz)
{
    uploads_free(&lz->input);
    free(lz->slices.at);
    free(lz->frames.at);
    free(lz->chased.at);
    free(lz->kept.at);
    free(lz->needs.at);
    free(lz->pages.at);
}

static bool reserve_pages(struct lz_tables *lz, uint64_t bytes, uint32_t *first)
{
    uint32_t count = lz_pages_for(bytes);
    if (!VECTOR_RESERVE(lz->pages, count + 1))
        return false;
    *first = lz->pages.count;
    memset(lz->pages.at + *first, 0, count * sizeof(uint32_t));
    lz->pages.count += count;
    lz->budget->used.memory += count * sizeof(uint32_t);
    return true;
}

static bool adopt_dictionary(struct lz_tables *lz, struct lz_frame *frame, struct memory *dictionary,
                             uint32_t content_at)
{
    if (lz->dictionary != dictionary) {
        lz->dictionary = NULL;
        lz->dictionary_content.size = (uint32_t)dictionary->size - content_at;
        if (!reserve_pages(lz, lz->dictionary_content.size, &lz->dictionary_content.first_page))
            return false;
        lz->dictionary = dictionary;
    }
    frame->dictionary = lz->dictionary_content;
    if (!VECTOR_RESERVE(lz->needs, 1))
        return false;
    VECTOR_NEXT(lz->needs) =
        (struct lz_need){ lz->slices.count, lz->frames.count, dictionary, .content_at = content_at };
    return true;
}

bool lz_open_frame(struct lz_tables *lz, uint32_t window, struct memory *dictionary, uint32_t content_at)
{
    if (!VECTOR_RESERVE(lz->slices, 1) || !VECTOR_RESERVE(lz->frames, 1) || !VECTOR_RESERVE(lz->chased, 1) ||
        !VECTOR_RESERVE(lz->kept, 1))
        return false;
    struct lz_frame *frame = &VECTOR_DRAFT(lz->frames);
    *frame = (struct lz_frame){ .first_span = lz->span_count, .window = window };
    if (dictionary && dictionary->size > content_at && !adopt_dictionary(lz, frame, dictionary, content_at))
        return false;
    lz->frames.count++;
    lz->frame_bound = 0;
    lz->frame_is_open = true;
    return true;
}

static uint32_t chase_tiles_for(uint32_t bound)
{
    return bound / LZ_CHASE_TILE + 1;
}

static uint64_t chase_memory_for(uint32_t bound)
{
    return chase_tiles_for(bound) * ((uint64_t)LZ_CHASE_TILE * LZ_CELL_BYTES + sizeof(uint32_t));
}

static bool is_for_chasing(const struct budget *budget, uint32_t bound, uint32_t spans)
{
    bool is_long = bound > budget->walk_limit || spans > MOST_WALKED_SPANS;
    return budget->execution == EXECUTION_AUTO ? is_long : budget->execution == EXECUTION_CHASE;
}

uint64_t lz_memory_for(const struct budget *budget, uint32_t bound, uint32_t spans)
{
    return bound + (is_for_chasing(budget, bound, spans) ? chase_memory_for(bound) : 0);
}

/* Decides whether a frame that has grown to this bound is chased, and charges the budget for its cells. */
static void choose_path(struct lz_frame *frame, struct budget *budget, uint32_t old_bound, uint32_t bound)
{
    if (frame->chased) {
        budget->used.memory += chase_memory_for(bound) - chase_memory_for(old_bound);
        return;
    }
    if (!is_for_chasing(budget, bound, frame->span_count))
        return;
    frame->chased = budget->execution == EXECUTION_CHASE || chase_memory_for(bound) <= budget_memory_left(budget);
    if (frame->chased)
        budget->used.memory += chase_memory_for(bound);
    else
        budget_close(budget); /* a longer walk would be too slow, so the frame is cut here */
}

static void charge_block(struct budget *budget, uint32_t output, uint32_t spans, uint64_t scratch)
{
    budget->used.output += output;
    budget->used.memory += output + scratch;
    budget->used.blocks += spans;
}

void lz_add_block(struct lz_tables *lz, uint32_t bound, uint32_t spans, uint64_t scratch)
{
    struct lz_frame *frame = &VECTOR_LAST(lz->frames);
    uint32_t growth = (uint32_t)min_u64(bound, lz->part_size - lz->part_bound), old_bound = lz->frame_bound;
    uint32_t output = (uint32_t)min_u64(growth, lz->room - lz->slice.capacity);
    lz->slice.block_count++;
    lz->slice.capacity += output;
    lz->part_bound += growth;
    lz->frame_bound = (uint32_t)min_u64((uint64_t)old_bound + bound, min_u64(lz->part_size, lz->slice.capacity));
    lz->span_count += spans;
    frame->span_count += spans;
    charge_block(lz->budget, output, spans, scratch);
    choose_path(frame, lz->budget, old_bound, lz->frame_bound);
}

static bool add_history(struct lz_tables *lz, struct lz_frame *frame, struct lz_history *history)
{
    history->bound += lz->frame_bound;
    uint64_t reach = min_u64(frame->window, history->bound);
    history->held = (uint64_t)lz_pages_for(reach) << LZ_PAGE_BITS;
    if (!VECTOR_RESERVE(lz->needs, 1) || !reserve_pages(lz, reach, &frame->history.first_page))
        return false;
    VECTOR_NEXT(lz->needs) =
        (struct lz_need){ lz->slices.count, lz->frames.count - 1, .bound = frame->kept ? lz->frame_bound : 0,
                          .begins_history = !history->is_open };
    history->is_open = true;
    return true;
}

static bool close_open_frame(struct lz_tables *lz, struct lz_history *history, bool goes_on)
{
    uint32_t index = lz->frames.count - 1;
    struct lz_frame *frame = &lz->frames.at[index];
    if (frame->span_count == 0) {
        lz->needs.count -= frame->dictionary.size > 0;
        lz->frames.count--;
        return true;
    }
    frame->kept = goes_on;
    if (frame->chased) {
        VECTOR_NEXT(lz->chased) = (struct lz_share){ index, lz->chase_tiles, lz->chased_spans };
        lz->chase_tiles += chase_tiles_for(lz->frame_bound);
        lz->chased_spans += frame->span_count;
    }
    if (goes_on) {
        VECTOR_NEXT(lz->kept) = (struct lz_share){ .frame = index, .first_tile = lz->history_tiles };
        lz->history_tiles += (uint32_t)min_u64(lz->frame_bound, frame->window) / LZ_HISTORY_TILE + 1;
    }
    return !(goes_on || history->is_open) || add_history(lz, frame, history);
}

bool lz_close_frame(struct lz_tables *lz, struct lz_history *history, bool goes_on)
{
    bool closed = !lz->frame_is_open || close_open_frame(lz, history, goes_on);
    lz->frame_is_open = false;
    if (!goes_on) {
        history->is_open = false;
        history->bound = history->held = 0;
    }
    return closed;
}

__attribute__((noinline)) static bool add_frame_in_steps(struct lz_tables *lz, uint32_t window,
                                                         struct memory *dictionary, uint32_t content_at, uint32_t bound,
                                                         uint64_t scratch)
{
    if (!lz_open_frame(lz, window, dictionary, content_at))
        return false;
    lz_add_block(lz, bound, 1, scratch);
    return lz_close_frame(lz, &(struct lz_history){ 0 }, false);
}

/* Nearly all such frames are walked, find room in the tables, and have the dictionary of the one before. */
bool lz_add_short_frame(struct lz_tables *lz, uint32_t window, struct memory *dictionary, uint32_t content_at,
                        uint32_t bound, uint64_t scratch)
{
    const uint32_t output = (uint32_t)min_u64(min_u64(bound, lz->part_size), lz->room);
    if (is_for_chasing(lz->budget, output, 1) || VECTOR_IS_FULL(lz->slices) || VECTOR_IS_FULL(lz->frames) ||
        (dictionary && (dictionary != lz->dictionary || VECTOR_IS_FULL(lz->needs))))
        return add_frame_in_steps(lz, window, dictionary, content_at, bound, scratch);
    struct lz_frame *frame = &VECTOR_NEXT(lz->frames);
    *frame = (struct lz_frame){ .first_span = lz->span_count++, .span_count = 1, .window = window };
    if (dictionary) {
        frame->dictionary = lz->dictionary_content;
        VECTOR_NEXT(lz->needs) =
            (struct lz_need){ lz->slices.count, lz->frames.count - 1, dictionary, .content_at = content_at };
    }
    lz->slice.block_count = 1;
    lz->slice.capacity = lz->frame_bound = output;
    charge_block(lz->budget, output, 1, scratch);
    return true;
}

static bool fill_in_pages(struct lz_tables *lz, uint32_t first, const uint32_t *pages, uint32_t count)
{
    if (pages)
        memcpy(lz->pages.at + first, pages, count * sizeof *pages);
    return pages;
}

static bool resume_dictionary(struct lz_tables *lz, const struct lz_need *need, struct residency *residency)
{
    struct lz_resident content = lz->frames.at[need->frame].dictionary;
    if (lz->resumed_dictionary == need->dictionary && lz->resumed_first_page == content.first_page)
        return true;
    const uint32_t *pages = residency->dictionary(residency, need->dictionary, need->content_at);
    lz->resumed_dictionary = pages ? need->dictionary : NULL;
    lz->resumed_first_page = content.first_page;
    return fill_in_pages(lz, content.first_page, pages, lz_pages_for(content.size));
}

/* A frame that ends in a slice reads its pages before one that begins there writes them, so the two share a history. */
static bool resume_history(struct lz_tables *lz, const struct lz_need *need, struct lz_history *history,
                           struct residency *residency)
{
    struct lz_frame *frame = &lz->frames.at[need->frame];
    if (need->begins_history)
        history->size = 0;
    frame->history_capacity = lz_pages_for(frame->window) << LZ_PAGE_BITS;
    frame->history_head = (uint32_t)(history->size % frame->history_capacity);
    frame->history.size = (uint32_t)min_u64(history->size, (uint64_t)frame->window + 1);
    uint32_t count = lz_pages_for(min_u64(frame->window, history->size + need->bound));
    return count == 0 ||
           fill_in_pages(lz, frame->history.first_page, residency->history(residency, history, count), count);
}

bool lz_resume(struct lz_tables *lz, uint32_t first, uint32_t end, struct lz_history *history,
               struct residency *residency)
{
    for (uint32_t i = first; i < end; i++) {
        const struct lz_need *need = &lz->needs.at[i];
        if (residency &&
            !(need->dictionary ? resume_dictionary(lz, need, residency) : resume_history(lz, need, history, residency)))
            residency = NULL;
        if (!residency) /* frames without room are not executed, and leave the resident memory alone */
            lz->slices.at[need->slice].capacity = 0;
    }
    return residency;
}

void lz_add_buffers(struct lz_tables *lz, struct plan *plan, struct lz_buffers *buffers)
{
    buffers->slices = PLAN_ADD_TABLE(plan, "slices", lz->slices, true);
    buffers->frames = PLAN_ADD_TABLE(plan, "lz frames", lz->frames, true);
    buffers->spans = plan_add_scratch(plan, "spans", shape_of_table(sizeof(struct lz_span), lz->span_count));
    lz->progress = buffers->progress =
        plan_add_scratch(plan, "progress", shape_of_table(sizeof(struct lz_progress), lz->frames.count));
}

void lz_add_execution(struct plan *plan, const struct lz_buffers *buffers, struct lz_work work)
{
    struct lz_buffers b = *buffers;
    plan_add_run(plan, (struct run){ .transform = &walk, .elements = work.walked_frames },
                 BUFFERS(b.frames, work.pages, b.spans, b.sequences, b.literals, b.input, b.progress),
                 BUFFERS(b.progress, b.output));
    if (work.chased_frames == 0)
        return;
    buffer_index cells = plan_add_scratch(
        plan, "cells", bound_of(THAW_OUTPUT_NUMERIC, LZ_CELL_BYTES, (uint64_t)work.chase_tiles * LZ_CHASE_TILE));
    buffer_index states = plan_add_scratch(
        plan, "tile states", (struct shape){ THAW_OUTPUT_NUMERIC, sizeof(uint32_t), work.chase_tiles, false });
    const bool by_elements = work.element_width > 0;
    plan_add_run(plan,
                 (struct run){ by_elements ? &expand_elements : &expand, WHOLE_BATCH, work.chased_spans, 1,
                               .parameters = { work.chased_frames } },
                 BUFFERS(b.frames, work.pages, b.spans, b.sequences, b.literals, b.input, work.chased, b.progress),
                 BUFFERS(b.progress, cells, states));
    /* Literal bytes are in the cells by now, so the output may take their place in the arena. */
    const buffer_index literals = by_elements ? b.literals : cells;
    for (uint32_t round = 0; round < LZ_CHASE_ROUNDS; round++)
        plan_add_run(plan,
                     (struct run){ by_elements ? &chase_elements : &chase, WHOLE_BATCH, work.chase_tiles, 3,
                                   .parameters = { work.chased_frames, round, work.element_width } },
                     BUFFERS(literals, work.chased, b.progress, cells, states),
                     BUFFERS(b.progress, cells, states, b.output));
}

void lz_add_runs(const struct lz_tables *lz, struct plan *plan, const struct lz_buffers *buffers)
{
    struct lz_work work = { .walked_frames = lz->chased.count < lz->frames.count ? lz->frames.count : 0,
                            .chased_frames = lz->chased.count,
                            .chased_spans = lz->chased_spans,
                            .chase_tiles = lz->chase_tiles };
    work.pages = PLAN_ADD_TABLE(plan, "pages", lz->pages, true);
    work.chased = PLAN_ADD_TABLE(plan, "chased frames", lz->chased, false);
    buffer_index kept = PLAN_ADD_TABLE(plan, "kept frames", lz->kept, false);
    lz_add_execution(plan, buffers, work);
    plan_add_run(
        plan, (struct run){ &keep_history, WHOLE_BATCH, lz->history_tiles, 1, .parameters = { lz->kept.count } },
        BUFFERS(buffers->frames, work.pages, kept, buffers->progress, buffers->output), BUFFERS(buffers->progress));
}
