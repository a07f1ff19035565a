/* The kernels' shapes, which follow from a device's limits and the operator's overrides. Needs no device. */
#ifndef THAW_TUNING_H
#define THAW_TUNING_H

#include "daemon/base/settings.h"
#include "daemon/plan/kernels.h"

#include <stddef.h>

struct device_limits {
    uint64_t local_memory;
    uint32_t group_size;
    bool has_ptx, is_cpu;
    bool cuts_loops; /* Rusticl on a CPU ends them, silently, once a work-item has gone round 65535 times in all */
};

/* The least that thaw asks of any device. */
#define PORTABLE_LIMITS ((struct device_limits){ .local_memory = 32 << 10, .group_size = 256 })

struct tuning {
    uint32_t wide_lanes, narrow_lanes;
    uint32_t local_memory; /* that a kernel may declare */
    uint32_t longest_loop; /* a serial one stops after this many turns, and goes on in a later dispatch */
    uint32_t lz_lanes, lz_bytes_per_lane, lz_loads;
    uint32_t literal_lanes, literal_blocks;
    uint32_t sequence_lanes, sequence_blocks, sequence_burst;
    bool nvidia_ptx;
    const char *compiler_options;
};

/* False if the limits are too small for any form of some kernel. */
bool tuning_choose(struct device_limits limits, const struct service_settings *settings, struct tuning *tuning);

void tuning_launch_shapes(const struct tuning *tuning, struct launch_shape shapes[KERNEL_COUNT]);
void tuning_build_options(const struct tuning *tuning, char *options, size_t size);

#endif
