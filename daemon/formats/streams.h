/* Short ways for planners to add the streams that a whole batch shares. */
#ifndef THAW_FORMAT_STREAMS_H
#define THAW_FORMAT_STREAMS_H

#include "daemon/engine/plan.h"

/* The vector must stay as it is, or with `is_late` where it is, until the batch has run. */
#define ADD_TABLE(plan, table_name, vector, is_late)                                                                   \
    plan_add_stream(plan, (struct stream){ .name = (table_name),                                                       \
                                           .kind = STREAM_STORED,                                                      \
                                           .shape = shape_of_table(sizeof *(vector).at, (vector).count),               \
                                           .table = (vector).at,                                                       \
                                           .late = (is_late) })

static inline stream_index add_scratch(struct plan *plan, const char *name, struct shape shape)
{
    return plan_add_stream(plan, (struct stream){ .name = name, .kind = STREAM_SCRATCH, .shape = shape });
}

#endif
