/* Turns a laid-out plan into dispatches, one per kernel per wave, and the rows of offsets that they read. */
#ifndef THAW_BIND_H
#define THAW_BIND_H

#include "daemon/plan/plan.h"
#include "daemon/plan/sort.h"

struct dispatch {
    enum kernel_id kernel;
    uint32_t wave, groups;
    uint64_t elements;
    arena_offset rows;
    uint32_t row_count;
    uint32_t first_run; /* in the binding's order */
};

/* Zero one to start. */
struct binding {
    VECTOR(struct dispatch) dispatches;
    uint32_t first_late;        /* the first dispatch that has to wait for late buffers */
    VECTOR(struct keyed) order; /* the launched runs, by wave and kernel */
    VECTOR(uint32_t) rows;      /* to upload at rows_offset, after the plan's buffers */
    arena_offset rows_offset;
    uint64_t arena_size;
};

enum thaw_status bind_plan(const struct plan *plan, const struct launch_shape *shapes, struct binding *binding);
void binding_free(struct binding *binding);

#endif
