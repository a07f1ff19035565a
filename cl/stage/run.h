/* How the output stage's runs show that they have happened. */
#ifndef THAW_CL_STAGE_RUN_H
#define THAW_CL_STAGE_RUN_H

#include "cl/common/unaligned.h"
#include "cl/stage/tables.h"

/* Comes after the outputs in each row. If a run never happened, its output would be stale bytes of the arena. So each
 * run writes a verdict, which the host checks before it delivers anything. */
struct receipt {
    uint verdicts, index;
};

/* One lane of the run's last group writes it. */
#define WRITE_RECEIPT(run, elements_per_group)                                                                         \
    if (LANE == 0 && GROUP_IN(run) == ((run).head.elements - 1) / (elements_per_group))                                \
    IN_ARENA(uint, (run).receipt.verdicts)[(run).receipt.index] = make_verdict(generation, THAW_OK)

#endif
