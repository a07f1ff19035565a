#include "daemon/plan/layout.h"

#include "cl/common/binding.h"
#include "daemon/plan/schedule.h"
#include "daemon/plan/sort.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

/* A buffer needs its memory from before its first wave until after its last. Stored buffers get theirs before all
 * waves, early and late ones at different times, so that each kind lies together. */
enum {
    EARLY_TIME = 0,
    LATE_TIME = 1,
    FIRST_WAVE_TIME = 2
};

#define MOST_HOLES_TRIED 256
#define SHARE_OF_HOLES 8 /* about this part more is lost where many such layouts interleave */

struct life {
    uint32_t birth, death;
};

/* Buffers with the same life lie together, and are placed and freed as one: thousands of buffers make few cohorts. */
struct cohort {
    uint32_t death;
    uint64_t start, end;
};

struct hole {
    uint64_t start, end;
};

/* The holes ascend, and the last one has no end. */
struct space {
    struct hole *holes;
    size_t count;
};

static struct life life_of(const struct plan *plan, const struct buffer *buffer)
{
    const uint32_t last_wave = buffer->kind == BUFFER_DESTINATION ? plan->wave_count : buffer->last_wave;
    uint32_t birth = FIRST_WAVE_TIME + buffer->first_wave;
    if (buffer->kind == BUFFER_STORED)
        birth = buffer->late ? LATE_TIME : EARLY_TIME;
    return (struct life){ birth, FIRST_WAVE_TIME + last_wave };
}

/* To be sorted by life. Stored buffers keep their order, so that neighbours are uploaded in one transfer. */
static size_t list_roots(const struct plan *plan, buffer_index first, struct keyed *roots)
{
    size_t count = 0;
    for (uint32_t i = first.n; i < plan->buffers.count; i++) {
        const struct buffer *buffer = &plan->buffers.at[i];
        if (buffer->first_wave == NEVER)
            continue;
        const struct life life = life_of(plan, buffer);
        roots[count++] = (struct keyed){ life.birth, buffer->kind == BUFFER_STORED ? 0 : life.death, i };
    }
    return count;
}

static void remove_hole(struct space *space, struct hole *hole)
{
    space->count--;
    memmove(hole, hole + 1, (size_t)(space->holes + space->count - hole) * sizeof *hole);
}

static uint64_t take(struct space *space, uint64_t size)
{
    struct hole *hole = space->holes;
    while (hole->end - hole->start < size)
        hole = hole - space->holes < MOST_HOLES_TRIED ? hole + 1 : space->holes + space->count - 1;
    uint64_t start = hole->start;
    hole->start += size;
    if (hole->start == hole->end)
        remove_hole(space, hole);
    return start;
}

static void give_back(struct space *space, struct hole freed)
{
    struct hole *hole = space->holes;
    for (size_t count = space->count; count > 1; count -= count / 2)
        hole += hole[count / 2 - 1].end < freed.start ? count / 2 : 0;
    if (hole->end == freed.start) {
        hole->end = freed.end;
        if (hole[1].start == freed.end) {
            hole->end = hole[1].end;
            remove_hole(space, hole + 1);
        }
    } else if (hole->start == freed.end) {
        hole->start = freed.start;
    } else {
        memmove(hole + 1, hole, (size_t)(space->holes + space->count++ - hole) * sizeof *hole);
        *hole = freed;
    }
}

static uint64_t footprint(const struct buffer *buffer)
{
    return round_up(max_u64(shape_bytes(buffer->shape), 1), BUFFER_ALIGNMENT);
}

/* Places the buffers from *next on that share its life. */
static struct cohort place_cohort(struct plan *plan, const struct keyed **next, const struct keyed *end,
                                  struct space *space)
{
    struct buffer *buffers = plan->buffers.at;
    const struct keyed *root = *next;
    const struct life life = life_of(plan, &buffers[root->index]);
    uint64_t size = 0;
    for (; root < end && root->major == life.birth && life_of(plan, &buffers[root->index]).death == life.death; root++)
        size += footprint(&buffers[root->index]);
    struct cohort cohort = { .death = life.death, .start = take(space, size) };
    for (cohort.end = cohort.start; *next < root; cohort.end += footprint(&buffers[(*next)++->index]))
        buffers[(*next)->index].offset = (arena_offset){ (uint32_t)cohort.end };
    plan->size = max_u64(plan->size, cohort.end);
    return cohort;
}

/* Returns how many are left. */
static size_t bury(struct cohort *living, size_t count, uint32_t now, struct space *space)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        if (living[i].death < now)
            give_back(space, (struct hole){ living[i].start, living[i].end });
        else
            living[left++] = living[i];
    }
    return left;
}

static void place_roots(struct plan *plan, const struct keyed *roots, size_t count, struct cohort *living,
                        struct hole *holes)
{
    struct space space = { holes, 1 };
    size_t living_count = 0;
    holes[0] = (struct hole){ 0, UINT64_MAX };
    plan->size = 0;
    for (const struct keyed *next = roots; next < roots + count;) {
        if (next > roots && next->major != next[-1].major)
            living_count = bury(living, living_count, next->major, &space);
        living[living_count++] = place_cohort(plan, &next, roots + count, &space);
    }
}

/* Sets the plan's size. False without memory. */
static bool lay_out_roots(struct plan *plan, buffer_index first)
{
    size_t most = (size_t)plan->buffers.count - first.n + 2;
    struct keyed *roots = malloc(most * sizeof *roots);
    struct cohort *living = malloc(most * sizeof *living);
    struct hole *holes = calloc(most, sizeof *holes);
    const size_t count = roots ? list_roots(plan, first, roots) : 0;
    const bool has_memory = roots && living && holes && sort_keyed(roots, count);
    if (has_memory)
        place_roots(plan, roots, count, living, holes);
    free(roots);
    free(living);
    free(holes);
    return has_memory;
}

enum thaw_status lay_out_plan(struct plan *plan)
{
    if (!lay_out_roots(plan, (buffer_index){ 0 }))
        return THAW_E_NO_MEMORY;
    for (uint32_t i = 0; i < plan->buffers.count; i++) {
        struct buffer *buffer = &plan->buffers.at[i];
        buffer->offset.bytes = plan_buffer(plan, buffer->root)->offset.bytes + (uint32_t)buffer->offset_in_root;
    }
    return plan->size <= LARGEST_BUFFER ? THAW_OK : THAW_E_LIMIT;
}

uint64_t layout_reuse_since(struct plan *plan, const struct plan *mark)
{
    const buffer_index first = { mark->buffers.count };
    uint64_t sum = 0;
    plan_find_roots(plan, first);
    schedule_since(plan, mark);
    for (const struct buffer *buffer = plan_buffer(plan, first); buffer < plan->buffers.at + plan->buffers.count;
         buffer++)
        sum += buffer->first_wave != NEVER ? shape_bytes(buffer->shape) : 0;
    if (!lay_out_roots(plan, first))
        return 0;
    return sum - min_u64(sum, plan->size + plan->size / SHARE_OF_HOLES);
}
