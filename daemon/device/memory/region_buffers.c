#include "daemon/device/memory/region_buffers.h"

#include "lib/base/bytes.h"

#include <stdlib.h>

void region_buffers_init(struct region_buffers *buffers, struct context *context)
{
    buffers->context = context;
    pthread_mutex_init(&buffers->lock, NULL);
    list_init(&buffers->all);
}

void region_buffers_forget(struct region_buffers *buffers)
{
    pthread_mutex_lock(&buffers->lock);
    for (struct link *link = buffers->all.next; link != &buffers->all; link = link->next) {
        struct region_buffer *buffer = CONTAINER_OF(link, struct region_buffer, link);
        if (buffer->handle)
            clReleaseMemObject(buffer->handle);
        buffer->handle = NULL;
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
    if (buffer->handle)
        clReleaseMemObject(buffer->handle);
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

/* The buffer is never mapped nor given to a kernel: it only makes the driver lock the pages. */
static cl_mem make_pin(const struct region_buffer *pin)
{
    return clCreateBuffer(pin->owner->context->handle, CL_MEM_USE_HOST_PTR, pin->memory->size, pin->memory->base, NULL);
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

bool pin_memory(struct region_buffers *buffers, struct memory *memory)
{
    struct attachment *pin = memory_attachment(memory, buffers, new_pin, buffers);
    return pin && region_buffer_get(CONTAINER_OF(pin, struct region_buffer, attachment), false);
}
