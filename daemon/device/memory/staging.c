#include "daemon/device/memory/staging.h"

cl_int staging_allocate(struct staging *staging, const struct context *context, cl_command_queue queue, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    staging_release(staging, queue);
    staging->buffer = clCreateBuffer(context->handle, CL_MEM_ALLOC_HOST_PTR, size, NULL, &error);
    if (error == CL_SUCCESS)
        staging->bytes = clEnqueueMapBuffer(queue, staging->buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0,
                                            NULL, NULL, &error);
    staging->size = error == CL_SUCCESS ? size : 0;
    return error;
}

void staging_release(struct staging *staging, cl_command_queue queue)
{
    if (staging->bytes) {
        /* A driver keeps a buffer for as long as it is mapped, so this is worth a second try. */
        if (clEnqueueUnmapMemObject(queue, staging->buffer, staging->bytes, 0, NULL, NULL) != CL_SUCCESS)
            clEnqueueUnmapMemObject(queue, staging->buffer, staging->bytes, 0, NULL, NULL);
        drain_queue(queue);
    }
    if (staging->buffer)
        clReleaseMemObject(staging->buffer);
    *staging = (struct staging){ 0 };
}
