/* Puts a shaped plan's runs into waves, by dependency alone, and notes when each buffer is in use. */
#ifndef THAW_SCHEDULE_H
#define THAW_SCHEDULE_H

#include "daemon/plan/plan.h"

void schedule_plan(struct plan *plan);

#endif
