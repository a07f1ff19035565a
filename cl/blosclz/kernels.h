/* The kernels of cl/blosclz/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_BLOSCLZ_KERNELS_H
#define THAW_CL_BLOSCLZ_KERNELS_H

#include "cl/tokens/lanes.h"

#define BLOSCLZ_KERNELS(X)                                                                                             \
    X(BLOSCLZ_PARSE, blosclz_parse, TOKEN_LANES, 1)                                                                    \
    X(BLOSCLZ_PLACE, blosclz_place, NARROW_LANES, 1)

#endif
