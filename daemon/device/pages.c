#include "daemon/device/pages.h"

#include "daemon/device/device.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

void pages_await_batches(struct pages *pages)
{
    pthread_rwlock_wrlock(&pages->in_use);
    pthread_rwlock_unlock(&pages->in_use);
}

/* Waits for what was enqueued even after an error, since it may name the host's memory. */
static bool finish(struct device *device, cl_int error)
{
    cl_int later = device_drain(device->side_queue);
    return device_check(device, error != CL_SUCCESS ? error : later) == THAW_OK;
}

/* Drivers allocate at first use, so it is used at once, and fails here if it must. */
static cl_mem new_buffer(struct device *device, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, size, NULL, &error);
    if (buffer)
        error = clEnqueueWriteBuffer(device->side_queue, buffer, CL_FALSE, 0, sizeof size, &size, 0, NULL, NULL);
    if (finish(device, error))
        return buffer;
    if (buffer)
        clReleaseMemObject(buffer);
    return NULL;
}

static bool grow_on_device(struct pages *pages, uint64_t old_size, uint64_t size)
{
    struct device *device = pages->device;
    ledger_await(&device->ledger, size);
    cl_mem other = new_buffer(device, size);
    pages_await_batches(pages);
    bool grown = other && (old_size == 0 || finish(device, clEnqueueCopyBuffer(device->side_queue, pages->buffer, other,
                                                                               0, 0, old_size, 0, NULL, NULL)));
    cl_mem dropped = grown ? pages->buffer : other;
    pages->buffer = grown ? other : pages->buffer;
    if (dropped)
        clReleaseMemObject(dropped);
    ledger_give(&device->ledger, grown ? old_size : size);
    return grown;
}

static bool replace_from(struct pages *pages, const uint8_t *copy, uint64_t old_size, uint64_t size)
{
    struct device *device = pages->device;
    clReleaseMemObject(pages->buffer);
    cl_mem larger = new_buffer(device, size);
    pages->buffer = larger ? larger : new_buffer(device, old_size);
    if (pages->buffer && finish(device, clEnqueueWriteBuffer(device->side_queue, pages->buffer, CL_FALSE, 0, old_size,
                                                             copy, 0, NULL, NULL)))
        return larger;
    device_fail(device);
    return false;
}

/* For when the old buffer and the new one do not fit in the budget together. */
static bool grow_through_host(struct pages *pages, uint64_t old_size, uint64_t size)
{
    struct device *device = pages->device;
    uint8_t *copy = malloc(old_size);
    if (!copy)
        return false;
    ledger_await(&device->ledger, size - old_size);
    pages_await_batches(pages);
    bool grown = finish(device, clEnqueueReadBuffer(device->side_queue, pages->buffer, CL_FALSE, 0, old_size, copy, 0,
                                                    NULL, NULL)) &&
                 replace_from(pages, copy, old_size, size);
    if (!grown)
        ledger_give(&device->ledger, size - old_size);
    free(copy);
    return grown;
}

bool pages_grow(struct pages *pages, uint32_t count, uint64_t arena_size)
{
    uint32_t old_count = pages->count;
    uint64_t old_size = old_count * PAGE_BYTES, size = count * PAGE_BYTES;
    bool both_fit = old_size + size + arena_size <= pages->device->ledger.limit;
    if (!VECTOR_RESERVE(pages->free, count) ||
        !(both_fit ? grow_on_device(pages, old_size, size) : grow_through_host(pages, old_size, size)))
        return false;
    pages->count = count;
    while (count > old_count)
        VECTOR_NEXT(pages->free) = --count;
    return true;
}

void pages_drop(struct pages *pages)
{
    pages_await_batches(pages);
    if (pages->buffer)
        clReleaseMemObject(pages->buffer);
    ledger_give(&pages->device->ledger, pages->count * PAGE_BYTES);
    pages->buffer = NULL;
    pages->count = pages->free.count = 0;
}

bool pages_write(struct pages *pages, const uint32_t *numbers, const uint8_t *bytes, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    for (uint64_t at = 0; at < size && error == CL_SUCCESS; at += PAGE_BYTES)
        error = clEnqueueWriteBuffer(pages->device->side_queue, pages->buffer, CL_FALSE, *numbers++ * PAGE_BYTES,
                                     min_u64(PAGE_BYTES, size - at), bytes + at, 0, NULL, NULL);
    return finish(pages->device, error);
}

bool pages_read(struct pages *pages, const uint32_t *numbers, uint8_t *bytes, uint64_t size)
{
    cl_int error = CL_SUCCESS;
    for (uint64_t at = 0; at < size && error == CL_SUCCESS; at += PAGE_BYTES)
        error = clEnqueueReadBuffer(pages->device->side_queue, pages->buffer, CL_FALSE, *numbers++ * PAGE_BYTES,
                                    min_u64(PAGE_BYTES, size - at), bytes + at, 0, NULL, NULL);
    return finish(pages->device, error);
}
