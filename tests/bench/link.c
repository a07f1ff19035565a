#include "tests/bench/link.h"

#include "lib/common/bytes.h"
#include "lib/common/clock.h"
#include "tests/bench/rig.h"

#define READ_SIZE (512 * MIB)
#define READS 6

double link_gb_per_second(const struct device *device)
{
    const cl_uchar poison = POISON;
    size_t size = min_u64(READ_SIZE, device->info.largest_buffer);
    cl_command_queue queue = clCreateCommandQueue(device->context, device->info.id, 0, NULL);
    cl_mem source = clCreateBuffer(device->context, CL_MEM_READ_WRITE, size, NULL, NULL);
    cl_mem pinned = clCreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL);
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
