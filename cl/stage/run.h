#ifndef THAW_CL_STAGE_RUN_H
#define THAW_CL_STAGE_RUN_H

#include "cl/common/unaligned.h"
#include "cl/stage/tables.h"

/* Comes after the outputs in each row. A run that never happened would leave other bytes of the arena in its place, so
 * each one says that it has. */
struct receipt {
    uint verdicts, index;
};

/* One lane of the run's last group does it. */
#define SIGN(run, elements_per_group)                                                                                  \
    if (LANE == 0 && GROUP_IN(run) == ((run).head.elements - 1) / (elements_per_group))                                \
    IN_ARENA(uint, (run).receipt.verdicts)[(run).receipt.index] = make_verdict(generation, THAW_OK)

#endif
