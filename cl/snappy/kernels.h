/* The kernels of cl/snappy/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_SNAPPY_KERNELS_H
#define THAW_CL_SNAPPY_KERNELS_H

#include "cl/tokens/lanes.h"

#define SNAPPY_KERNELS(X)                                                                                              \
    X(SNAPPY_PARSE, snappy_parse, TOKEN_LANES, 1)                                                                      \
    X(SNAPPY_PLACE, snappy_place, NARROW_LANES, 1)                                                                     \
    X(SNAPPY_CHECK, snappy_check, NARROW_LANES, 1)

#endif
