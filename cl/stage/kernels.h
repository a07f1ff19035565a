/* The kernels of cl/stage/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_STAGE_KERNELS_H
#define THAW_CL_STAGE_KERNELS_H

#include "cl/stage/tables.h"

#define STAGE_KERNELS(X)                                                                                               \
    X(STAGE_BLANK, stage_blank, WIDE_LANES, 1)                                                                         \
    X(STAGE_JOIN_SPLITS, stage_join_splits, WIDE_LANES, 1)                                                             \
    X(STAGE_UNSHUFFLE, stage_unshuffle, WIDE_LANES, REORDER_TILE)                                                      \
    X(STAGE_BIT_UNSHUFFLE, stage_bit_unshuffle, WIDE_LANES, REORDER_TILE)                                              \
    X(STAGE_BYTE_SWAP, stage_byte_swap, WIDE_LANES, REORDER_TILE)                                                      \
    X(STAGE_TILE_SUMS, stage_tile_sums, WIDE_LANES, DELTA_TILE)                                                        \
    X(STAGE_RUNNING_SUMS, stage_running_sums, WIDE_LANES, DELTA_TILE)                                                  \
    X(STAGE_FLETCHER32, stage_fletcher32, WIDE_LANES, 1)                                                               \
    X(STAGE_CRC32C, stage_crc32c, NARROW_LANES, 1)                                                                     \
    X(STAGE_ASSEMBLE, stage_assemble, WIDE_LANES, BOX_TILE)                                                            \
    X(STAGE_SCATTER, stage_scatter, WIDE_LANES, BOX_TILE)

#endif
