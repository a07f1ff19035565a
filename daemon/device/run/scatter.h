/* An executor's steps that deliver into a client's device memory. A kernel does it, since a copy command for each range
 * would cost more than decoding it. */
#ifndef THAW_SCATTER_H
#define THAW_SCATTER_H

#include "daemon/device/run/executor.h"

/* Each delivers the first of its list, which lies in imported memory, and those that follow it there, from the buffer
 * at `base`. Returns how many that was. */
uint32_t scatter_to_import(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count);
uint32_t scatter_assemblies_to_import(struct executor *executor, arena_offset base, const struct assembly *assemblies,
                                      uint32_t count);

/* Their launches alone, to a `target` that stands for the memory. The caller holds the call lock. */
void scatter_ranges(struct executor *executor, cl_mem target, arena_offset base, const struct range *ranges,
                    uint32_t count);
void scatter_assemblies(struct executor *executor, cl_mem target, arena_offset base, const struct assembly *assemblies,
                        uint32_t count);

#endif
