/* Carries types, widths and counts from inputs to outputs, and resolves aliases. */
#ifndef THAW_SHAPE_H
#define THAW_SHAPE_H

#include "daemon/plan/plan.h"

/* No buffer may be larger, so that offsets in an arena fit 32 bits. */
#define LARGEST_BUFFER ((uint64_t)4095 << 20)

/* An owner whose shapes disagree or overflow gets a status, and nothing of it is scheduled or laid out.
 * Returns the whole batch's status. */
enum thaw_status shape_plan(struct plan *plan);

/* For transforms. Fails if the buffer was declared with another shape, or the shape is too large. */
enum thaw_status shape_set(struct plan *plan, buffer_index buffer, struct shape shape);

#endif
