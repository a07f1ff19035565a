/* What the library's two OpenCL files share. */
#ifndef THAW_TEST_FAULTS_OPENCL_H
#define THAW_TEST_FAULTS_OPENCL_H

#include "tests/faults/faults.h"

#undef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_ext.h>

static inline cl_int injected_error(void)
{
    return control->error ? -(cl_int)control->error : CL_OUT_OF_RESOURCES;
}

/* Among its platform's. */
unsigned index_of_device(cl_device_id device);

/* Counts it if the buffer is imported and this thread has not acquired it. */
void note_use(cl_mem buffer);

#endif
