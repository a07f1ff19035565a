#include "daemon/device/memory/region_buffers.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <unistd.h>

void region_buffers_init(struct region_buffers *buffers, struct context *context)
{
    buffers->context = context;
    buffers->method = context->info->best_transfer;
    pthread_mutex_init(&buffers->lock, NULL);
    list_init(&buffers->all);
}

/* This must be over before the region's addresses are free. A driver finds a pin by its address, and would send the
 * bytes of the next region there to this one's pages. */
static void release_handle(struct region_buffer *buffer)
{
    if (buffer->mapped_on) {
        unmap_buffer(buffer->mapped_on, buffer->handle, buffer->memory->base);
        clReleaseCommandQueue(buffer->mapped_on);
    }
    if (buffer->handle)
        clReleaseMemObject(buffer->handle);
    buffer->mapped_on = NULL;
    buffer->handle = NULL;
}

void region_buffers_forget(struct region_buffers *buffers)
{
    pthread_mutex_lock(&buffers->lock);
    for (struct link *link = buffers->all.next; link != &buffers->all; link = link->next) {
        struct region_buffer *buffer = CONTAINER_OF(link, struct region_buffer, link);
        release_handle(buffer);
        buffer->is_decided = false;
    }
    pthread_mutex_unlock(&buffers->lock);
}

void region_buffer_add(struct region_buffer *buffer)
{
    struct region_buffers *buffers = buffer->owner;
    pthread_mutex_init(&buffer->making, NULL);
    pthread_mutex_lock(&buffers->lock);
    list_append(&buffers->all, &buffer->link);
    pthread_mutex_unlock(&buffers->lock);
}

void region_buffer_remove(struct region_buffer *buffer)
{
    struct region_buffers *buffers = buffer->owner;
    pthread_mutex_lock(&buffers->lock);
    list_remove(&buffer->link);
    pthread_mutex_unlock(&buffers->lock);
    release_handle(buffer);
    pthread_mutex_destroy(&buffer->making);
}

cl_mem region_buffer_get(struct region_buffer *buffer, bool retries)
{
    if (buffer->is_decided)
        return buffer->handle;
    pthread_mutex_lock(&buffer->making);
    if (!buffer->is_decided) {
        buffer->handle = buffer->make(buffer);
        buffer->is_decided = buffer->handle || !retries;
    }
    cl_mem handle = buffer->handle;
    pthread_mutex_unlock(&buffer->making);
    return handle;
}

/* It covers whole pages, as the region's mapping does. Intel's driver would copy a buffer of an odd size. */
static size_t pinned_size(const struct memory *memory)
{
    return round_up(memory->size, (uint64_t)sysconf(_SC_PAGESIZE));
}

cl_mem pin_create(const struct context *context, const struct memory *memory)
{
    const cl_mem_flags flags = CL_MEM_USE_HOST_PTR | context->info->host_memory_flags;
    return clCreateBuffer(context->handle, flags, pinned_size(memory), memory->base, NULL);
}

/* No command ever names the buffer. The map asks for no contents, so that nothing is written over the client's. */
static cl_mem make_pin(struct region_buffer *pin)
{
    const struct context *context = pin->owner->context;
    cl_mem handle = pin_create(context, pin->memory);
    if (!handle || pin->owner->method != TRANSFER_MAPPED)
        return handle;
    if (!clEnqueueMapBuffer(context->side_queue, handle, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0,
                            pinned_size(pin->memory), 0, NULL, NULL, NULL)) {
        clReleaseMemObject(handle);
        return NULL;
    }
    clRetainCommandQueue(context->side_queue);
    pin->mapped_on = context->side_queue;
    return handle;
}

static void release_pin(struct attachment *attachment)
{
    struct region_buffer *pin = CONTAINER_OF(attachment, struct region_buffer, attachment);
    region_buffer_remove(pin);
    free(pin);
}

static struct attachment *new_pin(const struct memory *memory, void *buffers)
{
    struct region_buffer *pin = malloc(sizeof *pin);
    if (!pin)
        return NULL;
    *pin = (struct region_buffer){
        .attachment.release = release_pin, .owner = buffers, .memory = memory, .make = make_pin
    };
    region_buffer_add(pin);
    return &pin->attachment;
}

bool region_is_reachable(struct region_buffers *buffers, struct memory *memory)
{
    const enum transfer_method method = buffers->method;
    if (method == TRANSFER_STAGED || method == TRANSFER_DIRECT)
        return method == TRANSFER_DIRECT;
    if (!memory || !memory->pinnable)
        return false;
    struct attachment *pin = memory_attachment(memory, buffers, new_pin, buffers);
    return pin && region_buffer_get(CONTAINER_OF(pin, struct region_buffer, attachment), false);
}
