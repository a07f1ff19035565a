#include "daemon/device/scatter.h"

#include "cl/common/binding.h"
#include "cl/common/scatter.h"
#include "daemon/device/imports.h"
#include "lib/base/bytes.h"

#include <string.h>

void scatter_ranges(struct executor *executor, cl_mem target, arena_offset stream, const struct range *ranges,
                    uint32_t count)
{
    for (const struct range *range = ranges; range < ranges + count && executor->status == THAW_OK;) {
        struct scattered_ranges some = { 0 };
        struct launch launch = {
            .kernel = KERNEL_SCATTER_RANGES, .buffer = target, .value_count = 1, .values = { { &some, sizeof some } }
        };
        memset(some.first_group, 0xFF, sizeof some.first_group);
        for (uint32_t i = 0; i < SCATTERED_AT_ONCE && range < ranges + count; i++, range++) {
            some.to[i] = (uint64_t)(range->host - range->memory->base);
            some.from[i] = stream.bytes + range->offset;
            some.size[i] = range->size;
            some.first_group[i] = launch.groups;
            launch.groups += (uint32_t)divide_up(range->size, COPY_TILE);
        }
        executor_launch(executor, &launch);
    }
}

uint32_t scatter_to_import(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count)
{
    struct device *device = executor->device;
    cl_mem target = wrapper_buffer(&ranges->memory->import->wrapper, true);
    uint32_t together = 1;
    while (together < count && ranges[together].memory == ranges->memory)
        together++;

    pthread_mutex_lock(&device->driver);
    if (executor->status == THAW_OK && executor_check(executor, import_acquire(device, executor->queue, target))) {
        scatter_ranges(executor, target, stream, ranges, together);
        executor_check(executor, import_release(device, executor->queue, target));
    }
    pthread_mutex_unlock(&device->driver);
    return together;
}
