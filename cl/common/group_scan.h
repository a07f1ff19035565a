/* An exclusive scan over the WIDE_LANES lanes of a group, under any associative operation. */
#ifndef THAW_CL_GROUP_SCAN_H
#define THAW_CL_GROUP_SCAN_H

#include "cl/common/kernel.h"

enum {
    SCAN_ROW = 16,
    SCAN_ROWS = WIDE_LANES / SCAN_ROW,
    SCAN_SLOTS = SCAN_ROWS * (SCAN_ROW + 1) /* a row's last slot is its total, and keeps rows in different banks */
};

/* Defines name(slots, own), which every lane calls once, and which gives what the lanes before it come to. */
#define DEFINE_GROUP_SCAN(name, type, combine, identity)                                                               \
    INLINE type name(local type *slots, type own)                                                                      \
    {                                                                                                                  \
        slots[LANE + LANE / SCAN_ROW] = own;                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                                  \
        if (LANE < SCAN_ROWS) {                                                                                        \
            local type *row = slots + LANE * (SCAN_ROW + 1);                                                           \
            type sum = identity;                                                                                       \
            for (uint i = 0; i < SCAN_ROW; i++) {                                                                      \
                type next = combine(sum, row[i]);                                                                      \
                row[i] = sum;                                                                                          \
                sum = next;                                                                                            \
            }                                                                                                          \
            row[SCAN_ROW] = sum;                                                                                       \
        }                                                                                                              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                                  \
        type before = identity;                                                                                        \
        for (uint row = 0; row < LANE / SCAN_ROW; row++)                                                               \
            before = combine(before, slots[row * (SCAN_ROW + 1) + SCAN_ROW]);                                          \
        return combine(before, slots[LANE + LANE / SCAN_ROW]);                                                         \
    }

#endif
