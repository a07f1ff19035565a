#include "daemon/device/resident.h"

#include "daemon/device/device.h"
#include "daemon/formats/lz_runs.h"
#include "lib/common/bytes.h"

#include <stdlib.h>

#define PAGE_BYTES ((uint64_t)1 << LZ_PAGE_BITS)
#define FIRST_PAGES 64

/* The pages of one dictionary or history. */
struct holding {
    struct attachment attachment;
    struct resident *resident;
    VECTOR(uint32_t) pages;
};

struct dictionary_upload {
    struct resident *resident;
    uint32_t content_at;
};

/* With the lock held. */
static bool replace_buffer(struct resident *resident, uint32_t page_count)
{
    struct device *device = resident->device;
    uint64_t old_size = resident_size(resident);
    cl_mem buffer = NULL;
    cl_int error = CL_SUCCESS;
    if (page_count > 0 && !resident->queue)
        resident->queue = clCreateCommandQueue(device->context, device->info.id, 0, &error);
    if (page_count > 0 && error == CL_SUCCESS)
        buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, page_count * PAGE_BYTES, NULL, &error);
    if (error != CL_SUCCESS)
        return false;

    pthread_rwlock_wrlock(&resident->in_use);
    /* Drivers allocate at first use, so a buffer with nothing to inherit is used too, and fails here if it must. */
    if (buffer && old_size > 0)
        error = clEnqueueCopyBuffer(resident->queue, resident->buffer, buffer, 0, 0, old_size, 0, NULL, NULL);
    else if (buffer)
        error =
            clEnqueueWriteBuffer(resident->queue, buffer, CL_TRUE, 0, sizeof page_count, &page_count, 0, NULL, NULL);
    if (buffer && error == CL_SUCCESS)
        error = clFinish(resident->queue);
    cl_mem dropped = error == CL_SUCCESS ? resident->buffer : buffer;
    if (error == CL_SUCCESS) {
        resident->buffer = buffer;
        resident->page_count = page_count;
        device->metrics->device_memory += resident_size(resident) - old_size;
    }
    pthread_rwlock_unlock(&resident->in_use);
    if (dropped)
        clReleaseMemObject(dropped);
    return error == CL_SUCCESS;
}

static bool grow(struct resident *resident, uint32_t missing)
{
    uint32_t old_count = resident->page_count;
    if (missing > resident->page_limit - old_count)
        return false;
    uint32_t count = (uint32_t)min_u64(max_u64(2 * (uint64_t)old_count + missing, FIRST_PAGES), resident->page_limit);
    if (!VECTOR_RESERVE(resident->free_pages, count) || !replace_buffer(resident, count))
        return false;
    while (count > old_count)
        VECTOR_NEXT(resident->free_pages) = --count;
    return true;
}

static bool extend_holding(struct holding *holding, uint32_t count)
{
    struct resident *resident = holding->resident;
    if (count <= holding->pages.count)
        return true;
    uint32_t more = count - holding->pages.count;
    pthread_mutex_lock(&resident->lock);
    bool granted = VECTOR_RESERVE(holding->pages, more) &&
                   (resident->free_pages.count >= more || grow(resident, more - resident->free_pages.count));
    while (granted && holding->pages.count < count)
        VECTOR_NEXT(holding->pages) = resident->free_pages.at[--resident->free_pages.count];
    pthread_mutex_unlock(&resident->lock);
    return granted;
}

static void release_holding(struct attachment *attachment)
{
    struct holding *holding = CONTAINER_OF(attachment, struct holding, attachment);
    struct resident *resident = holding->resident;
    pthread_mutex_lock(&resident->lock);
    while (holding->pages.count > 0)
        VECTOR_NEXT(resident->free_pages) = holding->pages.at[--holding->pages.count];
    pthread_mutex_unlock(&resident->lock);
    free(holding->pages.at);
    free(holding);
}

static struct holding *new_holding(struct resident *resident)
{
    struct holding *holding = malloc(sizeof *holding);
    if (holding)
        *holding = (struct holding){ .attachment.release = release_holding, .resident = resident };
    return holding;
}

static bool write_pages(const struct holding *holding, const uint8_t *bytes, uint64_t size)
{
    struct resident *resident = holding->resident;
    cl_mem buffer = resident_hold(resident);
    cl_int error = CL_SUCCESS;
    for (uint64_t at = 0; at < size && error == CL_SUCCESS; at += PAGE_BYTES)
        error = clEnqueueWriteBuffer(resident->queue, buffer, CL_FALSE, holding->pages.at[at / PAGE_BYTES] * PAGE_BYTES,
                                     min_u64(PAGE_BYTES, size - at), bytes + at, 0, NULL, NULL);
    bool finished = clFinish(resident->queue) == CL_SUCCESS;
    resident_let_go(resident);
    return finished && error == CL_SUCCESS;
}

static struct attachment *upload_dictionary(const struct memory *dictionary, void *context)
{
    const struct dictionary_upload *upload = context;
    uint64_t size = dictionary->size - upload->content_at;
    struct holding *holding = new_holding(upload->resident);
    if (!holding)
        return NULL;
    if (extend_holding(holding, lz_pages_for(size)) &&
        write_pages(holding, dictionary->base + upload->content_at, size))
        return &holding->attachment;
    release_holding(&holding->attachment);
    return NULL;
}

static const uint32_t *dictionary_pages(struct residency *residency, struct memory *dictionary, uint32_t content_at)
{
    struct dictionary_upload upload = { CONTAINER_OF(residency, struct resident, residency), content_at };
    struct attachment *attachment = memory_attachment(dictionary, upload.resident, upload_dictionary, &upload);
    return attachment ? CONTAINER_OF(attachment, struct holding, attachment)->pages.at : NULL;
}

static const uint32_t *history_pages(struct residency *residency, struct carry *carry, uint32_t count)
{
    struct holding *holding = carry->history ? CONTAINER_OF(carry->history, struct holding, attachment)
                                             : new_holding(CONTAINER_OF(residency, struct resident, residency));
    if (!holding)
        return NULL;
    carry->history = &holding->attachment;
    return extend_holding(holding, count) ? holding->pages.at : NULL;
}

void resident_init(struct resident *resident, struct device *device, uint64_t limit)
{
    *resident = (struct resident){ .residency = { dictionary_pages, history_pages },
                                   .device = device,
                                   .page_limit = (uint32_t)(limit / PAGE_BYTES) };
    /* Under load some batch always holds the buffer, so growth has to go first or it would wait for ever. */
    pthread_rwlockattr_t writers_first;
    pthread_rwlockattr_init(&writers_first);
    pthread_rwlockattr_setkind_np(&writers_first, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&resident->in_use, &writers_first);
    pthread_rwlockattr_destroy(&writers_first);
    pthread_mutex_init(&resident->lock, NULL);
}

void resident_destroy(struct resident *resident)
{
    replace_buffer(resident, 0);
    if (resident->queue)
        clReleaseCommandQueue(resident->queue);
    free(resident->free_pages.at);
    pthread_rwlock_destroy(&resident->in_use);
    pthread_mutex_destroy(&resident->lock);
}

cl_mem resident_hold(struct resident *resident)
{
    pthread_rwlock_rdlock(&resident->in_use);
    return resident->buffer;
}

void resident_let_go(struct resident *resident)
{
    pthread_rwlock_unlock(&resident->in_use);
}

void resident_trim(struct resident *resident)
{
    pthread_mutex_lock(&resident->lock);
    if (resident->buffer && resident->free_pages.count == resident->page_count && replace_buffer(resident, 0))
        resident->free_pages.count = 0;
    pthread_mutex_unlock(&resident->lock);
}

uint64_t resident_size(const struct resident *resident)
{
    return resident->page_count * PAGE_BYTES;
}

uint64_t resident_limit(const struct resident *resident)
{
    return resident->page_limit * PAGE_BYTES;
}
