/* Puts a shaped plan's runs into waves, by dependency alone, and notes when each buffer is in use. */
#ifndef THAW_SCHEDULE_H
#define THAW_SCHEDULE_H

#include "daemon/plan/plan.h"

void schedule_plan(struct plan *plan);

/* Only what was added since the mark was copied, as if all earlier buffers were ready at once. The aliases among that
 * have their roots. schedule_plan does it over. */
void schedule_since(struct plan *plan, const struct plan *mark);

#endif
