/* The kernels of cl/deflate/program.cl, as daemon/engine/kernels.h lists them. */
#ifndef THAW_CL_DEFLATE_KERNELS_H
#define THAW_CL_DEFLATE_KERNELS_H

#define DEFLATE_LANES (LZ_LANES < 64 ? LZ_LANES : 64)
#define DEFLATE_SUM_LANES 32

#define DEFLATE_KERNELS(X)                                                                                             \
    X(DEFLATE_PARSE, deflate_parse, DEFLATE_LANES, 1)                                                                  \
    X(DEFLATE_SUM, deflate_sum, DEFLATE_SUM_LANES, 1)

#endif
