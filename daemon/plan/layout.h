/* Gives a scheduled plan's buffers their offsets in one arena, reusing the memory of dead ones. */
#ifndef THAW_LAYOUT_H
#define THAW_LAYOUT_H

#include "daemon/plan/plan.h"

/* A buffer that no launched run touches gets no memory. THAW_E_LIMIT if offsets would not fit 32 bits. */
enum thaw_status lay_out_plan(struct plan *plan);

/* How much less than their sum the buffers that were added since the mark are likely to take. Their shapes are known.
 * It lays them out alone, and in the whole plan their lives may differ. 0 without memory. */
uint64_t layout_reuse_since(struct plan *plan, const struct plan *mark);

#endif
