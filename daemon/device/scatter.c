#include "daemon/device/scatter.h"

#include "cl/common/binding.h"
#include "daemon/device/imports.h"
#include "daemon/device/transfer.h"
#include "lib/common/bytes.h"

enum {
    ROWS_AT_ONCE = ARENA_MARGIN / sizeof(struct scatter_row) /* they go in the margin, which nothing else writes */
};

void scatter_ranges(struct executor *executor, cl_mem target, arena_offset stream, const struct range *ranges,
                    uint32_t count)
{
    struct scatter_row rows[ROWS_AT_ONCE];
    uint32_t margin = (uint32_t)(executor->arena_size - ARENA_MARGIN) / STREAM_ALIGNMENT * STREAM_ALIGNMENT;
    for (const struct range *range = ranges; range < ranges + count && executor->status == THAW_OK;) {
        struct dispatch dispatch = { .kernel = KERNEL_SCATTER_RANGES, .rows = { margin } };
        for (; range < ranges + count && dispatch.row_count < ROWS_AT_ONCE; range++) {
            rows[dispatch.row_count++] = (struct scatter_row){ .head = { dispatch.groups, range->size },
                                                               .from = stream.bytes + range->offset,
                                                               .to = (uint64_t)(range->host - range->memory->base) };
            dispatch.groups += (uint32_t)divide_up(range->size, COPY_TILE);
        }
        transfer_upload_table(executor, dispatch.rows, rows, dispatch.row_count * sizeof *rows);
        executor_launch(executor, &dispatch, 1, target);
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
    bool acquired = executor_check(executor, import_acquire(device, executor->queue, target));
    pthread_mutex_unlock(&device->driver);
    if (!acquired)
        return together;
    scatter_ranges(executor, target, stream, ranges, together);
    pthread_mutex_lock(&device->driver);
    executor_check(executor, import_release(device, executor->queue, target));
    pthread_mutex_unlock(&device->driver);
    return together;
}
