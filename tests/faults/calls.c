/* Every OpenCL call that thawd makes and that can fail. It also counts the objects in use. */
#include "tests/faults/opencl.h"

#include <string.h>
#include <unistd.h>

#define CALL(callee, name, parameters, arguments)                                                                      \
    EXPORTED cl_int name parameters                                                                                    \
    {                                                                                                                  \
        return call_fails(#name) ? injected_error() : callee(name) arguments;                                          \
    }

/* Its last parameter is named `error`. */
#define MAKER(type, name, parameters, arguments)                                                                       \
    EXPORTED type name parameters                                                                                      \
    {                                                                                                                  \
        type made = call_fails(#name) ? refuse(error) : REAL(name) arguments;                                          \
        control->objects += made != NULL;                                                                              \
        return made;                                                                                                   \
    }

#define RELEASER(type, name)                                                                                           \
    EXPORTED cl_int name(type object)                                                                                  \
    {                                                                                                                  \
        control->objects--;                                                                                            \
        return REAL(name)(object);                                                                                     \
    }

static void *refuse(cl_int *error)
{
    if (error)
        *error = injected_error();
    return NULL;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
/* clang-format off */
CALL(REAL, clGetPlatformIDs, (cl_uint room, cl_platform_id *platforms, cl_uint *count), (room, platforms, count))
CALL(DRIVER, clGetPlatformInfo, (cl_platform_id platform, cl_platform_info what, ANSWER), (platform, what, ANSWERED))
CALL(REAL, clGetDeviceIDs,
     (cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *ids, cl_uint *count),
     (platform, type, room, ids, count))
CALL(REAL, clGetProgramInfo, (cl_program program, cl_program_info what, ANSWER), (program, what, ANSWERED))
CALL(DRIVER, clGetEventInfo, (cl_event event, cl_event_info what, ANSWER), (event, what, ANSWERED))
CALL(REAL, clGetEventProfilingInfo, (cl_event event, cl_profiling_info what, ANSWER), (event, what, ANSWERED))
CALL(REAL, clSetUserEventStatus, (cl_event event, cl_int status), (event, status))
CALL(DRIVER, clWaitForEvents, (cl_uint count, const cl_event *events), (count, events))
CALL(DRIVER, clFlush, (cl_command_queue queue), (queue))
CALL(DRIVER, clFinish, (cl_command_queue queue), (queue))
CALL(REAL, clEnqueueMarkerWithWaitList, (cl_command_queue queue, WAITING), (queue, WAITED))
CALL(DRIVER, clEnqueueUnmapMemObject, (cl_command_queue queue, cl_mem buffer, void *bytes, WAITING),
     (queue, buffer, bytes, WAITED))
CALL(DRIVER, clEnqueueWriteBuffer,
     (cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t size, const void *bytes, WAITING),
     (queue, buffer, blocks, at, size, bytes, WAITED))
CALL(REAL, clEnqueueCopyBuffer,
     (cl_command_queue queue, cl_mem from, cl_mem to, size_t from_at, size_t to_at, size_t size, WAITING),
     (queue, from, to, from_at, to_at, size, WAITED))

MAKER(cl_context, clCreateContext,
      (const cl_context_properties *properties, cl_uint count, const cl_device_id *ids,
       void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *), void *data, cl_int *error),
      (properties, count, ids, notify, data, error))
MAKER(cl_command_queue, clCreateCommandQueue,
      (cl_context context, cl_device_id id, cl_command_queue_properties properties, cl_int *error),
      (context, id, properties, error))
MAKER(cl_program, clCreateProgramWithSource,
      (cl_context context, cl_uint count, const char **texts, const size_t *sizes, cl_int *error),
      (context, count, texts, sizes, error))
MAKER(cl_program, clCreateProgramWithBinary,
      (cl_context context, cl_uint count, const cl_device_id *ids, const size_t *sizes, const unsigned char **binaries,
       cl_int *statuses, cl_int *error),
      (context, count, ids, sizes, binaries, statuses, error))
MAKER(cl_kernel, clCreateKernel, (cl_program program, const char *name, cl_int *error), (program, name, error))

RELEASER(cl_context, clReleaseContext)
RELEASER(cl_command_queue, clReleaseCommandQueue)
RELEASER(cl_program, clReleaseProgram)
RELEASER(cl_kernel, clReleaseKernel)
/* clang-format on */

EXPORTED cl_int clRetainCommandQueue(cl_command_queue queue)
{
    control->objects++;
    return REAL(clRetainCommandQueue)(queue);
}

EXPORTED cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *bytes, cl_int *error)
{
    cl_mem buffer = call_fails(__func__) ? refuse(error) : DRIVER(clCreateBuffer)(context, flags, size, bytes, error);
    control->objects += buffer != NULL;
    return buffer;
}

EXPORTED cl_int clReleaseMemObject(cl_mem buffer)
{
    control->objects--;
    return DRIVER(clReleaseMemObject)(buffer);
}

/* Events are not counted, since most come from other calls. */
EXPORTED cl_event clCreateUserEvent(cl_context context, cl_int *error)
{
    return call_fails(__func__) ? refuse(error) : REAL(clCreateUserEvent)(context, error);
}

EXPORTED void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t at,
                                  size_t size, WAITING, cl_int *error)
{
    return call_fails(__func__) ? refuse(error)
                                : DRIVER(clEnqueueMapBuffer)(queue, buffer, blocks, flags, at, size, WAITED, error);
}

EXPORTED cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t size,
                                    void *bytes, WAITING)
{
    note_use(buffer);
    return call_fails(__func__) ? injected_error()
                                : DRIVER(clEnqueueReadBuffer)(queue, buffer, blocks, at, size, bytes, WAITED);
}

EXPORTED cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocks, const size_t *from,
                                        const size_t *to, const size_t *sizes, size_t row_pitch, size_t plane_pitch,
                                        size_t host_row_pitch, size_t host_plane_pitch, void *bytes, WAITING)
{
    note_use(buffer);
    return call_fails(__func__)
               ? injected_error()
               : REAL(clEnqueueReadBufferRect)(queue, buffer, blocks, from, to, sizes, row_pitch, plane_pitch,
                                               host_row_pitch, host_plane_pitch, bytes, WAITED);
}

EXPORTED cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    if (size == sizeof(cl_mem))
        note_use(*(const cl_mem *)value);
    return call_fails(__func__) ? injected_error() : REAL(clSetKernelArg)(kernel, index, size, value);
}

EXPORTED cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                       const size_t *offsets, const size_t *sizes, const size_t *group_sizes, WAITING)
{
    char name[NAME_BYTES] = "";
    cl_device_id device = NULL;
    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    if (call_fails(__func__) || control->dead_devices >> index_of_device(device) & 1)
        return injected_error();
    if (strcmp(name, control->skipped) == 0)
        return CL_SUCCESS;
    return DRIVER(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, sizes, group_sizes, WAITED);
}

EXPORTED cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                               void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    char kernels[1 << 14] = "";
    cl_int error =
        call_fails(__func__) ? injected_error() : DRIVER(clBuildProgram)(program, count, ids, options, notify, data);
    if (error != CL_SUCCESS)
        return error;
    REAL(clGetProgramInfo)(program, CL_PROGRAM_KERNEL_NAMES, sizeof kernels, kernels, NULL);
    control->hangs += *control->slow_to_build && strstr(kernels, control->slow_to_build);
    while (*control->slow_to_build && strstr(kernels, control->slow_to_build))
        linger();
    return *control->unbuildable && strstr(kernels, control->unbuildable) ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
