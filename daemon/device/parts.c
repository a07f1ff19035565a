#include "daemon/device/parts.h"

#include "lib/base/bytes.h"

/* As many as one of an H100's compute units gets through in well under 100 ms, on the slowest input. */
static uint64_t groups_per_unit(enum kernel_id kernel)
{
    switch (kernel) {
    case KERNEL_OPENZL_HUFFMAN:
    case KERNEL_OPENZL_HUFFMAN_STRUCT:
    case KERNEL_OPENZL_FSE:
        return 48;
    case KERNEL_OPENZL_COUNT_MEMBERS:
    case KERNEL_OPENZL_MERGE_SORTED:
    case KERNEL_OPENZL_GATHER:
        return 128;
    default:
        return 1024;
    }
}

/* A CPU has no watchdog, and PoCL would compile the kernel again for the later parts. */
uint32_t groups_in_a_part(const struct device_info *info, enum kernel_id kernel, uint32_t groups)
{
    if (info->type & CL_DEVICE_TYPE_CPU || groups == 0)
        return groups;
    uint64_t parts = divide_up(groups, groups_per_unit(kernel) * max_u64(info->compute_units, 1));
    return (uint32_t)divide_up(groups, parts);
}
