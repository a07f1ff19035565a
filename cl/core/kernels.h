/* The kernels of cl/core/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_CORE_KERNELS_H
#define THAW_CL_CORE_KERNELS_H

#include "cl/common/binding.h"

#define LANES_PER_HASH 4

#define CORE_KERNELS(X)                                                                                                \
    X(COPY_BUFFER, copy_buffer, WIDE_LANES, COPY_TILE)                                                                 \
    X(SCATTER_RANGES, scatter_ranges, WIDE_LANES, COPY_TILE)                                                           \
    X(ZSTD_SEQUENCES, zstd_sequences, SEQUENCE_LANES, SEQUENCE_BLOCKS)                                                 \
    X(ZSTD_LITERALS, zstd_literals, LITERAL_LANES, LITERAL_BLOCKS)                                                     \
    X(ZSTD_PLACE, zstd_place, NARROW_LANES, 1)                                                                         \
    X(LZ_WALK, lz_walk, LZ_LANES, 1)                                                                                   \
    X(LZ_EXPAND, lz_expand, LZ_LANES, 1)                                                                               \
    X(LZ_CHASE, lz_chase, WIDE_LANES, 1)                                                                               \
    X(LZ_KEEP_HISTORY, lz_keep_history, WIDE_LANES, 1)                                                                 \
    X(ZSTD_VERIFY, zstd_verify, NARROW_LANES, NARROW_LANES / LANES_PER_HASH)

#endif
