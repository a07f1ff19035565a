/* An executor's step that delivers into a client's device memory. A kernel does it, since a copy command for each
 * range would cost more than decoding it. */
#ifndef THAW_SCATTER_H
#define THAW_SCATTER_H

#include "daemon/device/executor.h"

/* Ranges of a stream, all of one memory, for which `target` stands. The caller holds the driver's lock. */
void scatter_ranges(struct executor *executor, cl_mem target, arena_offset stream, const struct range *ranges,
                    uint32_t count);

/* Delivers the first of the ranges, which lies in imported memory, and those that follow it there. Returns how many. */
uint32_t scatter_to_import(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count);

#endif
