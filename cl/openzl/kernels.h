/* The kernels of cl/openzl/program.cl, as daemon/engine/kernels.h lists them. */
#ifndef THAW_CL_OPENZL_KERNELS_H
#define THAW_CL_OPENZL_KERNELS_H

#define OPENZL_KERNELS(X)

#endif
