/* The kernels of cl/deflate/program.cl, as daemon/engine/kernels.h lists them. */
#ifndef THAW_CL_DEFLATE_KERNELS_H
#define THAW_CL_DEFLATE_KERNELS_H

#define DEFLATE_KERNELS(X)

#endif
