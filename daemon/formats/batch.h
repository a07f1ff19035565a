/* The slices that go to a device together, and their one plan. Plain data: it can be planned without a device. */
#ifndef THAW_BATCH_H
#define THAW_BATCH_H

#include "daemon/formats/format.h"
#include "daemon/formats/slice.h"
#include "daemon/formats/stage_planner.h"
#include "daemon/plan/bind.h"

#define DEFAULT_BATCH_SIZE ((uint64_t)128 << 20)
#define SMALLEST_ARENA ((uint64_t)16 << 20)

struct batch {
    struct budget budget;
    VECTOR(struct slice) slices;
    struct planner *planners[FORMAT_COUNT];
    struct stage_planner stages;
    uint64_t missing_kinds;            /* bit n: work of kind n is not planned, and gets THAW_E_AGAIN */
    bool timed;                        /* some item has THAW_TIMED */
    uint64_t kinds_output[WORK_KINDS]; /* what each kind of work has of the budget's output */
    struct plan plan;
    struct binding binding;
};

/* NULL without memory. */
struct batch *batch_new(void);
void batch_free(struct batch *batch);

/* Empties it. Its arena will be no larger than arena_limit, which is at least SMALLEST_ARENA. */
void batch_begin(struct batch *batch, const struct service_settings *settings, uint64_t arena_limit);

/* Lets work that cannot be cut take the arena past that limit, and so may scratch whose reuse was overestimated. */
void batch_allow_up_to(struct batch *batch, uint64_t largest_arena);

/* For a batch whose one item has the device to itself. Its format may take the offer. */
void batch_offer_lone_arena(struct batch *batch, uint64_t arena_limit);

static inline bool batch_took_lone_arena(const struct batch *batch)
{
    return batch->budget.limit.memory == batch->budget.lone_memory;
}

/* For a device that silently ends long loops: keeps each group's work short, whatever the settings ask for. */
void batch_keep_loops_short(struct batch *batch);

/* Call it before adding items[0]. It prefetches later items' headers, since planning waits mostly for cache misses. */
void batch_prefetch(const struct batch *batch, const struct item *items, uint32_t count);

/* Plans the item's next slice. NULL if the batch is full. */
struct slice *batch_add(struct batch *batch, struct item *item);

/* Plans the first of these items for as long as each is like the last slice's, and takes its format's short cut. They
 * follow that item in its request. Returns how many it planned, all of them whole. */
uint32_t batch_add_alike(struct batch *batch, struct item *items, uint32_t count);

/* For a walk over the slices that works on their items too. A large batch has left the cache since it was planned. */
PREFETCHER batch_prefetch_after(const struct batch *batch, const struct slice *slice)
{
    const ptrdiff_t distance = 8;
    if (batch->slices.at + batch->slices.count - slice > 2 * distance) {
        prefetch_record(slice + 2 * distance, sizeof *slice);
        item_prefetch(slice[distance].item);
    }
}

/* Whether any slice has something to resume. */
bool batch_has_needs(const struct batch *batch);

/* Shapes, schedules, lays out and binds. */
enum thaw_status batch_seal(struct batch *batch, const struct launch_shape *shapes);

#endif
