#include "daemon/device/run/scatter.h"

#include "cl/common/scatter.h"
#include "daemon/device/memory/imports.h"
#include "lib/base/bytes.h"

#include <string.h>

void scatter_ranges(struct executor *executor, cl_mem target, arena_offset base, const struct range *ranges,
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
            some.from[i] = base.bytes + range->offset;
            some.size[i] = range->size;
            some.first_group[i] = launch.groups;
            launch.groups += (uint32_t)divide_up(range->size, COPY_TILE);
        }
        executor_launch(executor, &launch);
    }
}

/* If it succeeds, it holds the call lock until end_scattering. */
static bool begin_scattering(struct executor *executor, cl_mem target)
{
    struct context *context = &executor->device->context;
    pthread_mutex_lock(&context->call_lock);
    if (executor->status == THAW_OK && executor_check(executor, import_acquire(context, executor->queue, target)))
        return true;
    pthread_mutex_unlock(&context->call_lock);
    return false;
}

static void end_scattering(struct executor *executor, cl_mem target)
{
    struct context *context = &executor->device->context;
    executor_check(executor, import_release(context, executor->queue, target));
    pthread_mutex_unlock(&context->call_lock);
}

uint32_t scatter_to_import(struct executor *executor, arena_offset base, const struct range *ranges, uint32_t count)
{
    cl_mem target = region_buffer_get(&ranges->memory->import->buffer, true);
    uint32_t together = 1;
    while (together < count && ranges[together].memory == ranges->memory)
        together++;
    if (begin_scattering(executor, target)) {
        scatter_ranges(executor, target, base, ranges, together);
        end_scattering(executor, target);
    }
    return together;
}

static bool have_one_shape(const struct box *first, const struct box *second)
{
    return first->row == second->row && first->rank == second->rank &&
           memcmp(first->axes, second->axes, first->rank * sizeof *first->axes) == 0;
}

/* Takes the first assembly, and those of its shape that follow it. Returns how many. */
static uint32_t scatter_alike(struct executor *executor, cl_mem target, arena_offset base,
                              const struct assembly *assemblies, uint32_t count)
{
    const struct box *box = &assemblies->box;
    struct scattered_boxes boxes = { .rank = box->rank };
    uint64_t places = 0;
    uint32_t taken = 0;
    for (; taken < min_u64(count, BOXES_AT_ONCE) && have_one_shape(box, &assemblies[taken].box); taken++) {
        places |= boxes.to[taken] = (uint64_t)(assemblies[taken].to - assemblies->memory->base);
        boxes.from[taken] = base.bytes + assemblies[taken].offset;
    }
    for (uint32_t i = 0; i < box->rank; i++) {
        boxes.counts[i] = box->axes[i].count;
        boxes.strides[i] = box->axes[i].to;
    }
    boxes.unit = box_unit(box, places);
    boxes.units_per_row = box->row / boxes.unit;
    boxes.units_per_box = assemblies->size / boxes.unit;
    struct launch launch = {
        .kernel = KERNEL_STAGE_SCATTER, .buffer = target, .value_count = 1, .values = { { &boxes, sizeof boxes } }
    };
    executor_launch_in_parts(executor, launch, taken * (uint32_t)divide_up(boxes.units_per_box, BOX_TILE));
    return taken;
}

void scatter_assemblies(struct executor *executor, cl_mem target, arena_offset base, const struct assembly *assemblies,
                        uint32_t count)
{
    for (uint32_t done = 0; done < count && executor->status == THAW_OK;)
        done += scatter_alike(executor, target, base, assemblies + done, count - done);
}

uint32_t scatter_assemblies_to_import(struct executor *executor, arena_offset base, const struct assembly *assemblies,
                                      uint32_t count)
{
    cl_mem target = region_buffer_get(&assemblies->memory->import->buffer, true);
    uint32_t together = 1;
    while (together < count && assemblies[together].memory == assemblies->memory)
        together++;
    if (begin_scattering(executor, target)) {
        scatter_assemblies(executor, target, base, assemblies, together);
        end_scattering(executor, target);
    }
    return together;
}
