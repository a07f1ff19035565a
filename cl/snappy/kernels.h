/* The kernels of cl/snappy/program.cl, as daemon/engine/kernels.h lists them. */
#ifndef THAW_CL_SNAPPY_KERNELS_H
#define THAW_CL_SNAPPY_KERNELS_H

#define SNAPPY_KERNELS(X)

#endif
