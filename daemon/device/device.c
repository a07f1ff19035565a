#include "daemon/device/device.h"

#include "daemon/device/program.h"
#include "daemon/engine/shape.h"
#include "daemon/formats/batch.h"
#include "lib/common/bytes.h"

#include <stdlib.h>

#define DEFAULT_MEMORY (4 * GIB)
#define GPU_BATCHES 6 /* a batch's kernels take about twice as long as its download, which is what should be busy */
#define CPU_BATCHES 2

/* The second keeps the link busy while the host notices that the first is done. */
#define UPLOADS_AT_ONCE 2
#define DOWNLOADS_AT_ONCE 2

cl_program device_program(struct device *device, enum program_id id)
{
    pthread_mutex_lock(&device->building);
    if (!device->programs[id])
        device->programs[id] =
            program_build(device->context, &device->info, id, device->options, device->settings->cache_directory);
    cl_program program = device->programs[id];
    pthread_mutex_unlock(&device->building);
    return program;
}

static const char *start(struct device *device, const struct tuning *tuning)
{
    tuning_build_options(tuning, device->options, sizeof device->options);
    tuning_launch_shapes(tuning, device->shapes);
    if (!device->info.little_endian)
        return "it is big-endian";
    device->context = clCreateContext(NULL, 1, &device->info.id, NULL, NULL, NULL);
    if (!device->context)
        return "the driver gives no context";
    return device_program(device, PROGRAM_CORE) ? NULL
                                                : "the kernels do not build; the daemon's log has the compiler's words";
}

struct device *device_open(const struct device_info *info, const struct tuning *tuning,
                           const struct service_settings *settings, struct metrics *metrics, const char **error)
{
    struct device *device = calloc(1, sizeof *device);
    *error = "out of memory";
    if (!device)
        return NULL;
    device->info = *info;
    device->settings = settings;
    device->metrics = metrics;
    device->literal_store =
        settings->literal_store == LITERAL_STORE_AUTO ? LITERAL_STORE_PACKED : settings->literal_store;
    device->batches_in_flight = settings->batches_in_flight;
    if (device->batches_in_flight == 0)
        device->batches_in_flight = device_is_cpu(device) ? CPU_BATCHES : GPU_BATCHES;
    device->memory_budget = settings->device_memory ? min_u64(settings->device_memory, info->memory)
                                                    : min_u64(DEFAULT_MEMORY, info->memory / 4);
    pthread_mutex_init(&device->driver, NULL);
    pthread_mutex_init(&device->building, NULL);
    gate_init(&device->uploads, UPLOADS_AT_ONCE);
    gate_init(&device->downloads, DOWNLOADS_AT_ONCE);
    resident_init(&device->resident, device,
                  min_u64(min_u64(device->memory_budget / 4 * 3, info->largest_buffer), LARGEST_STREAM));

    *error = start(device, tuning);
    if (!*error)
        return device;
    device_close(device);
    return NULL;
}

void device_close(struct device *device)
{
    resident_destroy(&device->resident);
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        if (device->programs[id])
            clReleaseProgram(device->programs[id]);
    if (device->context)
        clReleaseContext(device->context);
    pthread_mutex_destroy(&device->driver);
    pthread_mutex_destroy(&device->building);
    free(device);
}

uint64_t device_largest_arena(const struct device *device)
{
    uint64_t left = device->memory_budget - resident_size(&device->resident);
    return max_u64(min_u64(min_u64(left, device->info.largest_buffer), LARGEST_STREAM), SMALLEST_ARENA);
}

uint64_t device_arena_limit(const struct device *device)
{
    uint64_t share = (device->memory_budget - resident_size(&device->resident)) / device->batches_in_flight;
    return max_u64(min_u64(min_u64(share, device->info.largest_buffer), LARGEST_STREAM), SMALLEST_ARENA);
}
