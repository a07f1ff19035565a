/* What the library's OpenCL files share. */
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

/* Answers a query. */
cl_int give_answer(const void *answer, size_t answer_size, size_t room, void *value, size_t *size);

static inline void raise_to(_Atomic uint64_t *most, uint64_t value)
{
    for (uint64_t old = *most; old < value;)
        atomic_compare_exchange_weak(most, &old, value);
}

#define WAITING cl_uint wait_count, const cl_event *waits, cl_event *event
#define WAITED wait_count, waits, event
#define ANSWER size_t room, void *value, size_t *size
#define ANSWERED room, value, size

/* The calls that differ between profiles, which drivers.c makes in place of the real ones. */
#define DRIVER(name) driver_##name
__typeof__(clGetPlatformInfo) DRIVER(clGetPlatformInfo);
__typeof__(clGetDeviceInfo) DRIVER(clGetDeviceInfo);
__typeof__(clBuildProgram) DRIVER(clBuildProgram);
__typeof__(clCreateBuffer) DRIVER(clCreateBuffer);
__typeof__(clReleaseMemObject) DRIVER(clReleaseMemObject);
__typeof__(clEnqueueMapBuffer) DRIVER(clEnqueueMapBuffer);
__typeof__(clEnqueueUnmapMemObject) DRIVER(clEnqueueUnmapMemObject);
__typeof__(clEnqueueWriteBuffer) DRIVER(clEnqueueWriteBuffer);
__typeof__(clEnqueueReadBuffer) DRIVER(clEnqueueReadBuffer);
__typeof__(clEnqueueNDRangeKernel) DRIVER(clEnqueueNDRangeKernel);
__typeof__(clFlush) DRIVER(clFlush);
__typeof__(clFinish) DRIVER(clFinish);
__typeof__(clGetEventInfo) DRIVER(clGetEventInfo);
__typeof__(clWaitForEvents) DRIVER(clWaitForEvents);

#endif
