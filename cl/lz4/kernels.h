/* The kernels of cl/lz4/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_LZ4_KERNELS_H
#define THAW_CL_LZ4_KERNELS_H

#include "cl/tokens/lanes.h"

#define LZ4_KERNELS(X)                                                                                                 \
    X(LZ4_PARSE, lz4_parse, TOKEN_LANES, 1)                                                                            \
    X(LZ4_PLACE, lz4_place, NARROW_LANES, 1)                                                                           \
    X(LZ4_CHECK, lz4_check, NARROW_LANES, NARROW_LANES / LANES_PER_HASH)

#endif
