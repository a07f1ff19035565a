/* The kernels of cl/deflate/program.cl, as daemon/plan/kernels.h lists them. */
#ifndef THAW_CL_DEFLATE_KERNELS_H
#define THAW_CL_DEFLATE_KERNELS_H

/* A parser takes 8 KiB of local memory, and 100 bytes for each lane. */
#define DEFLATE_LANES (LOCAL_MEMORY >= 21 << 10 ? LZ_LANES : NARROW_LANES)
#define DEFLATE_SUM_LANES 32

#define DEFLATE_KERNELS(X)                                                                                             \
    X(DEFLATE_FIND, deflate_find, WIDE_LANES, 1)                                                                       \
    X(DEFLATE_GUESS, deflate_guess, DEFLATE_LANES, 1)                                                                  \
    X(DEFLATE_PARSE, deflate_parse, DEFLATE_LANES, 1)                                                                  \
    X(DEFLATE_CHAIN, deflate_chain, LZ_LANES, 1)                                                                       \
    X(DEFLATE_PLACE, deflate_place, WIDE_LANES, WIDE_LANES)                                                            \
    X(DEFLATE_SUM, deflate_sum, DEFLATE_SUM_LANES, 1)

#endif
