/* Gives a scheduled plan's buffers their offsets in one arena, reusing the memory of dead ones. */
#ifndef THAW_LAYOUT_H
#define THAW_LAYOUT_H

#include "daemon/plan/plan.h"

/* A buffer that no launched run touches gets no memory. THAW_E_LIMIT if offsets would not fit 32 bits. */
enum thaw_status lay_out_plan(struct plan *plan);

#endif
