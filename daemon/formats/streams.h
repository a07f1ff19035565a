/* Short ways for planners to add the streams that a whole batch shares. */
#ifndef THAW_FORMAT_STREAMS_H
#define THAW_FORMAT_STREAMS_H

#include "daemon/plan/plan.h"

/* The vector must stay as it is, or with `is_late` where it is, until the batch has run. */
#define ADD_TABLE(plan, table_name, vector, is_late)                                                                   \
    plan_add_buffer(plan, (struct buffer){ .name = (table_name),                                                       \
                                           .kind = BUFFER_STORED,                                                      \
                                           .shape = shape_of_table(sizeof *(vector).at, (vector).count),               \
                                           .table = (vector).at,                                                       \
                                           .late = (is_late) })

static inline buffer_index add_scratch(struct plan *plan, const char *name, struct shape shape)
{
    return plan_add_buffer(plan, (struct buffer){ .name = name, .kind = BUFFER_SCRATCH, .shape = shape });
}

#endif
