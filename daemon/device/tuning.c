#include "daemon/device/tuning.h"

#include "cl/common/binding.h"
#include "lib/common/bytes.h"

#include <stdio.h>

/* Local memory, rounded up from the kernels' structs. The driver has the last word when it builds them. */
#define SEQUENCE_BLOCK_BYTES 2824
#define LITERAL_BLOCK_BYTES 5600
#define LZ_LANE_BYTES 80
#define SHARED_BYTES 512

#define LANES_PER_HASH 4
#define FEWEST_LANES 32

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
        .lz_lanes = power_of_two_within(128, min_u64(lanes, local / LZ_LANE_BYTES)),
        .lz_bytes_per_lane = 16,
        .lz_loads = 4,
        .literal_lanes = FEWEST_LANES,
        .literal_blocks = power_of_two_within(4, local / LITERAL_BLOCK_BYTES),
        .sequence_lanes = power_of_two_within(64, lanes),
        .sequence_blocks = power_of_two_within(16, local / SEQUENCE_BLOCK_BYTES),
        .sequence_burst = 8,
        .nvidia_ptx = limits.has_ptx && !settings->plain_kernels,
        .compiler_options = "",
    };
    return true;
}

void tuning_launch_shapes(const struct tuning *tuning, struct launch_shape shapes[KERNEL_COUNT])
{
    shapes[KERNEL_COPY_STREAM] = (struct launch_shape){ tuning->wide_lanes, COPY_TILE };
    shapes[KERNEL_ZSTD_LITERALS] = (struct launch_shape){ tuning->literal_lanes, tuning->literal_blocks };
    shapes[KERNEL_ZSTD_SEQUENCES] = (struct launch_shape){ tuning->sequence_lanes, tuning->sequence_blocks };
    shapes[KERNEL_ZSTD_PLACE] = (struct launch_shape){ tuning->narrow_lanes, 1 };
    shapes[KERNEL_LZ_WALK] = shapes[KERNEL_LZ_EXPAND] = (struct launch_shape){ tuning->lz_lanes, 1 };
    shapes[KERNEL_LZ_CHASE] = shapes[KERNEL_LZ_KEEP_HISTORY] = (struct launch_shape){ tuning->wide_lanes, 1 };
    shapes[KERNEL_ZSTD_VERIFY] = (struct launch_shape){ tuning->narrow_lanes, tuning->narrow_lanes / LANES_PER_HASH };
}

void tuning_build_options(const struct tuning *tuning, char *options, size_t size)
{
    snprintf(options, size,
             "-cl-std=CL1.2 -DWIDE_LANES=%u -DNARROW_LANES=%u -DLZ_LANES=%u -DLZ_BYTES_PER_LANE=%u -DLZ_LOADS=%u "
             "-DLITERAL_LANES=%u "
             "-DLITERAL_BLOCKS=%u -DSEQUENCE_LANES=%u -DSEQUENCE_BLOCKS=%u -DSEQUENCE_BURST=%u -DNVIDIA_PTX=%d %s",
             tuning->wide_lanes, tuning->narrow_lanes, tuning->lz_lanes, tuning->lz_bytes_per_lane, tuning->lz_loads,
             tuning->literal_lanes, tuning->literal_blocks, tuning->sequence_lanes, tuning->sequence_blocks,
             tuning->sequence_burst, tuning->nvidia_ptx, tuning->compiler_options);
}
