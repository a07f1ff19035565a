#include "tests/bench/link.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "tests/bench/rig.h"

#define READ_SIZE (512 * MIB)
#define READS 6
#define COPY_SIZE GIB
#define COPIES 6

double link_gb_per_second(const struct device *device)
{
    const cl_uchar poison = POISON;
    size_t size = min_u64(READ_SIZE, device->info.largest_buffer);
    cl_command_queue queue = clCreateCommandQueue(device->context.handle, device->info.id, 0, NULL);
    cl_mem source = clCreateBuffer(device->context.handle, CL_MEM_READ_WRITE, size, NULL, NULL);
    cl_mem pinned = clCreateBuffer(device->context.handle, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL);
    require(queue && source && pinned, "buffers for the link");
    uint8_t *host =
        clEnqueueMapBuffer(queue, pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, NULL);
    require(host && clEnqueueFillBuffer(queue, source, &poison, 1, 0, size, 0, NULL, NULL) == CL_SUCCESS,
            "pinned memory");

    uint64_t best = UINT64_MAX;
    for (int read = 0; read < READS; read++) {
        host[size - 1] = 0;
        uint64_t start = clock_now();
        cl_int error = clEnqueueReadBuffer(queue, source, CL_TRUE, 0, size, host, 0, NULL, NULL);
        best = min_u64(best, clock_now() - start);
        require(error == CL_SUCCESS && host[size - 1] == POISON, "a read over the link");
    }
    clEnqueueUnmapMemObject(queue, pinned, host, 0, NULL, NULL);
    clFinish(queue);
    clReleaseMemObject(pinned);
    clReleaseMemObject(source);
    clReleaseCommandQueue(queue);
    return (double)size / (double)best;
}

double copy_gb_per_second(const struct device *device)
{
    const cl_uint poison = POISON * 0x01010101u;
    size_t size = round_up(min_u64(device_is_cpu(device) ? 64 * MIB : COPY_SIZE, device->info.largest_buffer / 2), MIB);
    cl_command_queue queue =
        clCreateCommandQueue(device->context.handle, device->info.id, CL_QUEUE_PROFILING_ENABLE, NULL);
    cl_mem source = clCreateBuffer(device->context.handle, CL_MEM_READ_WRITE, size, NULL, NULL);
    cl_mem target = clCreateBuffer(device->context.handle, CL_MEM_READ_WRITE, size, NULL, NULL);
    require(queue && source && target &&
                clEnqueueFillBuffer(queue, source, &poison, sizeof poison, 0, size, 0, NULL, NULL) == CL_SUCCESS,
            "buffers for the copy");

    uint64_t best = UINT64_MAX;
    for (int copy = 0; copy < COPIES; copy++) {
        cl_event event = NULL;
        cl_ulong start = 0, end = 0;
        require(clEnqueueCopyBuffer(queue, source, target, 0, 0, size, 0, NULL, &event) == CL_SUCCESS &&
                    clFinish(queue) == CL_SUCCESS &&
                    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) ==
                        CL_SUCCESS &&
                    clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) == CL_SUCCESS,
                "a copy on the device");
        clReleaseEvent(event);
        best = min_u64(best, end - start);
    }
    cl_uint last = 0;
    clEnqueueReadBuffer(queue, target, CL_TRUE, size - sizeof last, sizeof last, &last, 0, NULL, NULL);
    require(last == poison, "the copied bytes");
    clReleaseMemObject(target);
    clReleaseMemObject(source);
    clReleaseCommandQueue(queue);
    return 2 * (double)size / (double)best;
}
