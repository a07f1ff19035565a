/* What every kernel starts with. */
#ifndef THAW_CL_KERNEL_H
#define THAW_CL_KERNEL_H

#include "cl/common/binding.h"
#include "cl/common/vendor.h"

/* The arena is the batch's own memory. Dictionaries and histories outlast batches, and live in `resident`. */
#define KERNEL(name, lanes)                                                                                            \
    kernel __attribute__((reqd_work_group_size(lanes, 1, 1))) void name(global uchar *arena, global uchar *resident,   \
                                                                        uint rows, uint row_count, uint generation)

/* Declares a pointer to a kernel's own local memory. */
#define LOCAL_POINTER(type, name)                                                                                      \
    local type name##_storage __attribute__((aligned(QUAD_BYTES)));                                                    \
    local type *name = kept_in_register(&name##_storage)

/* A long dispatch is launched in parts, each with its first group for a global offset. */
#define GROUP ((uint)get_global_offset(0) + (uint)get_group_id(0))

/* The offset counts arrays of one byte: Rusticl 22.3 crashes on copying a struct that was found by counting bytes. */
#define IN_ARENA(type, offset) ((global type *)((global uchar(*)[1])arena + (offset)))
#define THIS_RUN(type)                                                                                                 \
    (IN_ARENA(const type, rows)[ROW_HOLDING(IN_ARENA(const type, rows), row_count, head.first_group, GROUP)])
#define GROUP_IN(run) (GROUP - (run).head.first_group)
#define LANE ((uint)get_local_id(0))

/* The index of the last row whose field, which ascends from 0, is at most the key. */
#define ROW_HOLDING(table, count, field, key) last_at_most(&(table)->field, sizeof *(table) / sizeof(uint), count, key)

INLINE uint last_at_most(global const uint *values, uint stride, uint count, uint key)
{
    uint low = 0;
    while (count > 1) {
        uint half_count = count / 2;
        if (values[(low + half_count) * stride] <= key)
            low += half_count;
        count -= half_count;
    }
    return low;
}

#endif
