#include "daemon/device/driver/tuning.h"

#include "cl/common/binding.h"
#include "lib/base/bytes.h"

#include <stdio.h>

/* Local memory, rounded up from the kernels' structs. The driver has the last word when it builds them. */
#define SEQUENCE_BLOCK_BYTES 2824
#define LITERAL_BLOCK_BYTES 5600
#define LZ_LANE_BYTES 136
#define SHARED_BYTES 512
#define MOST_LOCAL_MEMORY (48 * KIB) /* CPUs offer far more, and gain nothing from it */

#define FEWEST_LANES 32

/* Only a group's first warp decodes sequences, and NVIDIA deals warps out to a core's four schedulers in turn. With an
 * even number in a group, half of the schedulers would get all that work. */
#define SEQUENCE_GROUP (3 * FEWEST_LANES)

#define CPU_LOOP 65535
#define GPU_LOOP (1 << 19)

/* What the kernels, and their lists, know of a tuning. */
#define SHAPE_LIST(X)                                                                                                  \
    X(WIDE_LANES, wide_lanes)                                                                                          \
    X(NARROW_LANES, narrow_lanes)                                                                                      \
    X(LOCAL_MEMORY, local_memory)                                                                                      \
    X(LONGEST_LOOP, longest_loop)                                                                                      \
    X(LZ_LANES, lz_lanes)                                                                                              \
    X(LZ_BYTES_PER_LANE, lz_bytes_per_lane)                                                                            \
    X(LZ_LOADS, lz_loads)                                                                                              \
    X(LITERAL_LANES, literal_lanes)                                                                                    \
    X(LITERAL_BLOCKS, literal_blocks)                                                                                  \
    X(SEQUENCE_LANES, sequence_lanes)                                                                                  \
    X(SEQUENCE_BLOCKS, sequence_blocks)                                                                                \
    X(SEQUENCE_BURST, sequence_burst)

static uint32_t power_of_two_within(uint64_t most, uint64_t limit)
{
    while (most > limit)
        most /= 2;
    return (uint32_t)most;
}

bool tuning_choose(struct device_limits limits, const struct service_settings *settings, struct tuning *tuning)
{
    uint64_t lanes = settings->group_size ? min_u64(settings->group_size, limits.group_size) : limits.group_size;
    uint64_t local =
        settings->local_memory ? min_u64(settings->local_memory, limits.local_memory) : limits.local_memory;
    if (lanes < FEWEST_LANES || local < SHARED_BYTES + LITERAL_BLOCK_BYTES)
        return false;
    local -= SHARED_BYTES;
    *tuning = (struct tuning){
        .wide_lanes = power_of_two_within(256, lanes),
        .narrow_lanes = FEWEST_LANES,
        .local_memory = (uint32_t)min_u64(local, MOST_LOCAL_MEMORY),
        .longest_loop = limits.is_cpu ? CPU_LOOP : GPU_LOOP,
        .lz_lanes = power_of_two_within(128, min_u64(lanes, local / LZ_LANE_BYTES)),
        .lz_bytes_per_lane = limits.cuts_loops ? 4 : 16, /* with one quad each, no lane follows a long chain */
        .lz_loads = 4,
        .literal_lanes = FEWEST_LANES,
        .literal_blocks = power_of_two_within(4, local / LITERAL_BLOCK_BYTES),
        .sequence_lanes = lanes >= SEQUENCE_GROUP ? SEQUENCE_GROUP : power_of_two_within(64, lanes),
        .sequence_blocks = power_of_two_within(16, local / SEQUENCE_BLOCK_BYTES),
        .sequence_burst = 8,
        .nvidia_ptx = limits.has_ptx && !settings->plain_kernels,
        .compiler_options = "",
    };
    return true;
}

void tuning_launch_shapes(const struct tuning *tuning, struct launch_shape shapes[KERNEL_COUNT])
{
#define SHAPE_CONSTANT(name, field) __attribute__((unused)) const uint32_t name = tuning->field;
#define LAUNCH_SHAPE(id, name, lanes, items) shapes[KERNEL_##id] = (struct launch_shape){ lanes, items };
    SHAPE_LIST(SHAPE_CONSTANT)
    KERNEL_LIST(LAUNCH_SHAPE)
}

void tuning_build_options(const struct tuning *tuning, char *options, size_t size)
{
#define SHAPE_OPTION(name, field) " -D" #name "=%u"
#define SHAPE_VALUE(name, field) tuning->field,
    snprintf(options, size, "-cl-std=CL1.2" SHAPE_LIST(SHAPE_OPTION) " -DNVIDIA_PTX=%d %s",
             SHAPE_LIST(SHAPE_VALUE) tuning->nvidia_ptx, tuning->compiler_options);
}
