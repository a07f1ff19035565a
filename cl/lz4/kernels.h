/* The kernels of cl/lz4/program.cl, as daemon/engine/kernels.h lists them. */
#ifndef THAW_CL_LZ4_KERNELS_H
#define THAW_CL_LZ4_KERNELS_H

#define LZ4_KERNELS(X)

#endif
