/* How much a batch may hold, and how much planning has put into it so far. */
#ifndef THAW_PLAN_BUDGET_H
#define THAW_PLAN_BUDGET_H

#include "daemon/base/settings.h"
#include "lib/base/bytes.h"

struct load {
    uint64_t output, memory, blocks;
};

struct budget {
    struct load limit, used;
    uint64_t largest_memory; /* what the batch may use for the sake of work that cannot be cut */
    uint64_t lone_memory;    /* a higher limit that is on offer while one item has the device to itself; or 0 */
    uint64_t reused;         /* scratch that `used` leaves out, since the layout is expected to find it free memory */
    enum execution_path execution;
    uint64_t walk_limit;
    uint32_t section_size; /* the most of a Deflate stream that one work-group is meant to parse */
    bool short_loops;      /* the device ends a lane's loops after 65,535 turns in all */
};

/* A frame that is under way may go an eighth past the limits on bytes, so that small frames are not cut. */
static inline bool budget_is_spent(const struct budget *budget, bool inside_frame)
{
    const struct load *limit = &budget->limit, *used = &budget->used;
    uint64_t eighths = inside_frame ? 9 : 8;
    return used->output * 8 >= limit->output * eighths || used->memory * 8 >= limit->memory * eighths ||
           used->blocks >= limit->blocks;
}

/* The memory that is left for a frame that is under way. */
static inline uint64_t budget_memory_left(const struct budget *budget)
{
    uint64_t most = budget->limit.memory + budget->limit.memory / 8;
    return most > budget->used.memory ? most - budget->used.memory : 0;
}

/* Whether the largest arena holds this much more, even if the layout should reuse nothing. */
static inline bool budget_surely_holds(const struct budget *budget, uint64_t memory)
{
    return budget->used.memory + budget->reused + memory <= budget->largest_memory;
}

/* How much more may be counted as reused, so that the largest arena still holds a full batch without that. */
static inline uint64_t budget_reuse_left(const struct budget *budget)
{
    const uint64_t limit = max_u64(budget->limit.memory, budget->lone_memory);
    const uint64_t promised = limit + limit / 8 + budget->reused;
    return max_u64(budget->largest_memory, promised) - promised;
}

/* For an item whose slices follow one another closely: few are in flight at once, so they can be larger. */
static inline void budget_widen(struct budget *budget)
{
    budget->limit.memory = max_u64(budget->limit.memory, budget->lone_memory);
}

/* Lets nothing more into the batch. */
static inline void budget_close(struct budget *budget)
{
    budget->limit.blocks = 0;
}

#endif
