#include "daemon/device/transfer.h"

#include "cl/common/binding.h"
#include "daemon/device/scatter.h"
#include "lib/base/bytes.h"

#include <string.h>

/* Transfers start one at a time, some 4 µs each. Below this size, copying through staging moves more. */
#define SMALLEST_DIRECT (48 * KIB)
#define LARGEST_STAGED_GAP (64 * KIB)
#define SMALLEST_STAGING MIB

static bool is_imported(const struct range *range)
{
    return range->memory && range->memory->import;
}

static bool goes_direct(struct executor *executor, const struct range *range)
{
    if (range->size < SMALLEST_DIRECT)
        return false;
    return device_is_cpu(executor->device) ||
           (range->memory && range->memory->pinnable && pin_memory(executor->device, range->memory));
}

void transfer_release_staging(struct executor *executor)
{
    struct staging *staging = &executor->staging;
    if (staging->bytes) {
        /* A driver keeps a buffer for as long as it is mapped, so this is worth a second try. */
        if (clEnqueueUnmapMemObject(executor->queue, staging->buffer, staging->bytes, 0, NULL, NULL) != CL_SUCCESS)
            clEnqueueUnmapMemObject(executor->queue, staging->buffer, staging->bytes, 0, NULL, NULL);
        device_drain(executor->queue);
    }
    if (staging->buffer)
        clReleaseMemObject(staging->buffer);
    staging->buffer = NULL;
    staging->bytes = NULL;
    staging->size = 0;
}

static bool is_staged(const struct executor *executor, const struct copy *copy)
{
    return (uintptr_t)copy->host - (uintptr_t)executor->staging.bytes < executor->staging.size;
}

static cl_int enqueue_copy(struct executor *executor, const struct copy *copy)
{
    if (copy->is_upload)
        return clEnqueueWriteBuffer(executor->queue, executor->arena, CL_FALSE, copy->at, copy->size, copy->host, 0,
                                    NULL, executor_event_for(executor, "upload"));
    return clEnqueueReadBuffer(executor->queue, executor->arena, CL_FALSE, copy->at, copy->size, copy->host, 0, NULL,
                               executor_event_for(executor, "download"));
}

/* Only now, so that pinning and packing do not keep other batches from the driver. */
static void enqueue_copies(struct executor *executor)
{
    pthread_mutex_lock(&executor->device->driver);
    for (uint32_t i = 0; i < executor->copies.count && executor->status == THAW_OK; i++)
        executor_check(executor, enqueue_copy(executor, &executor->copies.at[i]));
    pthread_mutex_unlock(&executor->device->driver);
    executor->copies.count = 0;
}

/* Room in staging, until the next wait. If there is too little, this waits now and makes more. NULL after an error. */
static uint8_t *claim_staging(struct executor *executor, uint64_t size)
{
    struct staging *staging = &executor->staging;
    if (executor->status == THAW_OK && size > staging->size - staging->used) {
        uint64_t wanted = max_u64(2 * (staging->used + size), SMALLEST_STAGING);
        cl_int error = CL_SUCCESS;
        enqueue_copies(executor);
        executor_wait(executor);
        transfer_release_staging(executor);
        wanted = min_u64(wanted, max_u64(executor->arena_size, size));
        staging->buffer = clCreateBuffer(executor->device->context, CL_MEM_ALLOC_HOST_PTR, wanted, NULL, &error);
        if (executor_check(executor, error))
            staging->bytes = clEnqueueMapBuffer(executor->queue, staging->buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                                0, wanted, 0, NULL, NULL, &error);
        staging->size = executor_check(executor, error) ? wanted : 0;
    }
    if (executor->status != THAW_OK)
        return NULL;
    staging->used += size;
    return staging->bytes + staging->used - size;
}

void transfer_unpack(struct executor *executor)
{
    struct staging *staging = &executor->staging;
    for (uint32_t i = 0; i < staging->unpacking.count && executor->status == THAW_OK; i++) {
        const struct range *range = &staging->unpacking.at[i];
        memcpy(range->host, staging->bytes + range->offset, range->size);
    }
    staging->unpacking.count = 0;
    staging->used = 0;
}

/* How many of the ranges, from the first, are staged and close enough to move as one. None if the first goes direct. */
static uint32_t staged_together(struct executor *executor, const struct range *ranges, uint32_t count)
{
    uint32_t n = 0;
    while (n < count && !is_imported(&ranges[n]) && !goes_direct(executor, &ranges[n]) &&
           (n == 0 || (uint64_t)ranges[n].offset - ranges[n - 1].offset - ranges[n - 1].size <= LARGEST_STAGED_GAP))
        n++;
    return n;
}

static uint32_t extent_of(const struct range *ranges, uint32_t count)
{
    return ranges[count - 1].offset + ranges[count - 1].size - ranges->offset;
}

/* Two regions may be neighbours in the address space, but one transfer cannot span their pins. */
static bool continues_in_staging(const struct executor *executor, const struct copy *first, const struct copy *next)
{
    return first->host + first->size == next->host && first->at + first->size == next->at &&
           is_staged(executor, first) && is_staged(executor, next);
}

static void add_copy(struct executor *executor, struct copy copy)
{
    if (executor->status != THAW_OK)
        return;
    if (executor->copies.count > 0 && continues_in_staging(executor, &VECTOR_LAST(executor->copies), &copy))
        VECTOR_LAST(executor->copies).size += copy.size;
    else if (VECTOR_RESERVE(executor->copies, 1))
        VECTOR_NEXT(executor->copies) = copy;
    else
        executor->status = THAW_E_NO_MEMORY;
}

/* Moves the first of the ranges, and those that can go with it. Returns how many that was. */
static uint32_t move_some(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count,
                          bool is_upload)
{
    struct staging *staging = &executor->staging;
    uint32_t staged = staged_together(executor, ranges, count), size = extent_of(ranges, staged ? staged : 1);
    if (size == 0)
        return staged;
    uint8_t *bytes = staged ? claim_staging(executor, size) : ranges->host;
    if (!is_upload && !VECTOR_RESERVE(staging->unpacking, staged))
        executor->status = THAW_E_NO_MEMORY;
    for (uint32_t i = 0; i < staged && executor->status == THAW_OK; i++) {
        uint8_t *place = bytes + (ranges[i].offset - ranges->offset);
        if (is_upload)
            memcpy(place, ranges[i].host, ranges[i].size);
        else
            VECTOR_NEXT(staging->unpacking) =
                (struct range){ NULL, ranges[i].host, (uint32_t)(place - staging->bytes), ranges[i].size };
    }
    add_copy(executor, (struct copy){ bytes, stream.bytes + ranges->offset, size, is_upload });
    return staged ? staged : 1;
}

static void move_ranges(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count,
                        bool is_upload)
{
    for (uint32_t moved = 0; moved < count && executor->status == THAW_OK;)
        moved += is_imported(ranges + moved) ? scatter_to_import(executor, stream, ranges + moved, count - moved)
                                             : move_some(executor, stream, ranges + moved, count - moved, is_upload);
}

/* With its padding, so that tables which follow one another go in one transfer. */
static void upload_table(struct executor *executor, arena_offset offset, const void *table, uint64_t size)
{
    uint32_t padded = (uint32_t)round_up(max_u64(size, 1), STREAM_ALIGNMENT);
    uint8_t *bytes = claim_staging(executor, padded);
    if (bytes && size > 0)
        memcpy(bytes, table, size);
    add_copy(executor, (struct copy){ bytes, offset.bytes, padded, true });
}

void transfer_upload(struct executor *executor, const struct batch *batch, bool late)
{
    const struct plan *plan = &batch->plan;
    for (uint32_t i = 0; i < plan->buffers.count; i++) {
        const struct buffer *stream = &plan->buffers.at[i];
        if (stream->kind != BUFFER_STORED || stream->late != late || stream->first_wave == NEVER)
            continue;
        if (stream->sources)
            move_ranges(executor, stream->offset, stream->sources->list.at, stream->sources->list.count, true);
        else
            upload_table(executor, stream->offset, stream->table, shape_bytes(stream->shape));
    }
    if (!late)
        upload_table(executor, batch->binding.rows_offset, batch->binding.rows.at,
                     batch->binding.rows.count * sizeof(uint32_t));
    enqueue_copies(executor);
}

void transfer_download(struct executor *executor, arena_offset stream, const struct range *ranges, uint32_t count)
{
    move_ranges(executor, stream, ranges, count, false);
    enqueue_copies(executor);
}

void transfer_read_reports(struct executor *executor, const struct batch *batch)
{
    for (uint32_t i = 0; i < batch->plan.buffers.count; i++) {
        const struct buffer *stream = &batch->plan.buffers.at[i];
        if (stream->report && stream->first_wave != NEVER)
            transfer_download(executor, stream->offset,
                              &(struct range){ .host = stream->report, .size = (uint32_t)shape_bytes(stream->shape) },
                              1);
    }
}
