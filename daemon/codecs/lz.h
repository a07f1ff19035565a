/* The host's side of LZ77 execution (cl/lz), for every format that ends in it. */
#ifndef THAW_LZ_RUNS_H
#define THAW_LZ_RUNS_H

#include "cl/lz/records.h"
#include "daemon/formats/planner.h"

/* Zero one to start. */
struct lz_tables {
    VECTOR(struct lz_frame) frames;
    VECTOR(struct lz_share) chased, kept;
    VECTOR(uint32_t) pages;
    uint32_t chase_tiles, chased_spans, history_tiles;

    /* The last dictionary: its pages are listed once for all the frames that follow. */
    const struct memory *dictionary, *resumed_dictionary;
    struct lz_resident dictionary_content;
    uint32_t resumed_first_page;
};

struct lz_buffers {
    buffer_index frames, spans, progress; /* from lz_add_buffers; the format's kernels write the last two */
    buffer_index input, literals, sequences, output;
};

void lz_clear(struct lz_tables *tables);
void lz_free(struct lz_tables *tables);

/* Room for one more frame. */
bool lz_reserve(struct lz_tables *tables);

/* The end of what budget_is_spent lets a frame that is under way have. */
static inline uint64_t budget_most_memory(const struct budget *budget)
{
    return budget->limit.memory + budget->limit.memory / 8;
}

/* Whether a frame's part that has grown to this size is chased, and takes cells. The budget is charged for them. */
void lz_choose_path(struct lz_frame *frame, struct budget *budget, uint32_t old_bound, uint32_t bound);

/* Ends the last frame. One that goes on in a later batch keeps its history. */
void lz_close_frame(struct lz_tables *tables, uint32_t bound, bool goes_on);

/* Sets aside entries of the page list, to be filled in late. False without memory. */
bool lz_reserve_pages(struct lz_tables *tables, uint32_t count, uint32_t *first);

static inline uint32_t lz_pages_for(uint64_t bytes)
{
    return (uint32_t)((bytes + ((uint64_t)1 << LZ_PAGE_BITS) - 1) >> LZ_PAGE_BITS);
}

/* For a frame that has this many bytes in earlier batches. */
void lz_set_history(struct lz_frame *frame, uint64_t position);

void lz_add_buffers(const struct lz_tables *tables, struct plan *plan, uint32_t span_count, struct lz_buffers *buffers);
void lz_add_runs(const struct lz_tables *tables, struct plan *plan, const struct lz_buffers *buffers);

/* How much work there is for each of the execution kernels, and the tables that they read. */
struct lz_work {
    buffer_index pages, chased;
    uint32_t walked_frames, chased_frames, chased_spans, chase_tiles;
};

/* The part of lz_add_runs that needs no lz_tables, for a format whose kernels write the frames too. */
void lz_add_execution(struct plan *plan, const struct lz_buffers *buffers, struct lz_work work);

#endif
