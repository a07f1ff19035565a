#include "daemon/device/memory/staging.h"

static enum thaw_status allocate(struct staging *staging, struct context *context, cl_command_queue queue,
                                 uint64_t size)
{
    const cl_mem_flags flags = CL_MEM_ALLOC_HOST_PTR | context->info->host_memory_flags;
    cl_int error = CL_SUCCESS;
    staging_release(staging, queue);
    staging->buffer = clCreateBuffer(context->handle, flags, size, NULL, &error);
    if (error != CL_SUCCESS)
        return context_check(context, CALL_ALLOCATES, error);
    staging->bytes =
        clEnqueueMapBuffer(queue, staging->buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, &error);
    staging->size = error == CL_SUCCESS ? size : 0;
    return context_check(context, CALL_ENQUEUES, error);
}

enum thaw_status staging_allocate(struct staging *staging, struct context *context, cl_command_queue queue,
                                  uint64_t wanted, uint64_t least)
{
    const enum thaw_status status = allocate(staging, context, queue, wanted);
    return status == THAW_OK || status == THAW_E_DEVICE ? status : allocate(staging, context, queue, least);
}

void staging_release(struct staging *staging, cl_command_queue queue)
{
    if (staging->bytes)
        unmap_buffer(queue, staging->buffer, staging->bytes);
    if (staging->buffer)
        clReleaseMemObject(staging->buffer);
    *staging = (struct staging){ 0 };
}
