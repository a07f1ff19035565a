/* Makes Oclgrind see device memory as isolation does: a byte is initialised only while it belongs to a live buffer and
 * this batch has put it there. Anything else may be another client's in the daemon.
 *
 * It works by standing in for some of the loader's functions, for one pipeline on the thread that made the context. */
#ifndef THAW_TEST_SIMULATOR_H
#define THAW_TEST_SIMULATOR_H

#include "daemon/device/run/pipeline.h"

void simulator_attach(struct pipeline *pipeline);
void simulator_detach(void);

/* While this holds, every OpenZL chunk starts out as if a kernel had found it corrupt. A batch has to have one item,
 * and is spared if that pauses, so that the kernels which need its answers are reached too. */
void simulator_plant_faults(bool plants);

/* As pipeline_run, in an arena that is new and no larger than the batch needs. */
void simulator_run_batch(void);

/* Prints the kernels, of any program, that were not launched since the last call, and counts them. */
unsigned simulator_idle_kernels(void);

#endif
