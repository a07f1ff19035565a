#include "tests/bench/link.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "tests/bench/rig.h"

#define READ_SIZE (512 * MIB)
#define READS 6
#define RATIO 3
#define COPY_SIZE GIB
#define COPIES 6

/* A buffer on the device, as much pinned memory, and a queue between them. */
struct way {
    cl_command_queue queue;
    cl_mem buffer, pinned;
    uint8_t *host;
    size_t size;
};

static struct way open_way(const struct device *device, size_t size)
{
    const cl_uchar poison = POISON;
    struct way way = { clCreateCommandQueue(device->context.handle, device->info.id, 0, NULL),
                       clCreateBuffer(device->context.handle, CL_MEM_READ_WRITE, size, NULL, NULL),
                       clCreateBuffer(device->context.handle, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL), .size = size };
    require(way.queue && way.buffer && way.pinned, "buffers for the link");
    way.host =
        clEnqueueMapBuffer(way.queue, way.pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, NULL);
    require(way.host && clEnqueueFillBuffer(way.queue, way.buffer, &poison, 1, 0, size, 0, NULL, NULL) == CL_SUCCESS &&
                clFinish(way.queue) == CL_SUCCESS,
            "pinned memory");
    return way;
}

static void close_way(struct way way)
{
    clEnqueueUnmapMemObject(way.queue, way.pinned, way.host, 0, NULL, NULL);
    clFinish(way.queue);
    clReleaseMemObject(way.pinned);
    clReleaseMemObject(way.buffer);
    clReleaseCommandQueue(way.queue);
}

static void start_upload(struct way way, size_t at, size_t size)
{
    require(clEnqueueWriteBuffer(way.queue, way.buffer, CL_FALSE, at, size, way.host + at, 0, NULL, NULL) ==
                    CL_SUCCESS &&
                clFlush(way.queue) == CL_SUCCESS,
            "a write over the link");
}

/* Returns how many bytes came. Uploads are enqueued between the downloads, so that none of those has to wait. */
static size_t download(struct way way, struct way up, struct traffic traffic)
{
    const size_t piece = traffic.download ? traffic.download : way.size, gap = traffic.gap;
    const size_t rows = gap ? 2 : 1, stride = rows * (piece + gap), count = way.size / stride;
    uint8_t *last = way.host + count * stride - gap - 1;
    *last = 0;
    for (size_t i = 0, uploaded = 0; i < count; i++) {
        const size_t at = i * rows * piece;
        uint8_t *to = way.host + i * stride;
        cl_int error =
            gap ? clEnqueueReadBufferRect(way.queue, way.buffer, CL_FALSE, (size_t[3]){ at }, (size_t[3]){ 0 },
                                          (size_t[3]){ piece, rows, 1 }, piece, 0, piece + gap, 0, to, 0, NULL, NULL)
                : clEnqueueReadBuffer(way.queue, way.buffer, CL_FALSE, at, piece, to, 0, NULL, NULL);
        require(error == CL_SUCCESS, "a read over the link");
        for (; traffic.upload && uploaded + traffic.upload <= (at + rows * piece) / RATIO; uploaded += traffic.upload)
            start_upload(up, uploaded, traffic.upload);
    }
    require(clFinish(way.queue) == CL_SUCCESS && *last == POISON, "the bytes that were read");
    return count * rows * piece;
}

double link_gb_per_second(const struct device *device, struct traffic traffic)
{
    const size_t size = min_u64(READ_SIZE, device->info.largest_buffer);
    const struct way down = open_way(device, size), up = open_way(device, traffic.upload ? size / RATIO : 1);
    double best = 0;
    for (int read = 0; read < READS; read++) {
        const uint64_t start = clock_now();
        const size_t bytes = download(down, up, traffic);
        const double rate = (double)bytes / (double)(clock_now() - start);
        best = rate > best ? rate : best;
        clFinish(up.queue);
    }
    close_way(down);
    close_way(up);
    return best;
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
