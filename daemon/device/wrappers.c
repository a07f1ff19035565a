#include "daemon/device/wrappers.h"

#include "daemon/device/device.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

void wrappers_init(struct wrappers *wrappers)
{
    pthread_mutex_init(&wrappers->lock, NULL);
    list_init(&wrappers->all);
}

void wrappers_forget(struct wrappers *wrappers)
{
    pthread_mutex_lock(&wrappers->lock);
    for (struct link *link = wrappers->all.next; link != &wrappers->all; link = link->next) {
        struct wrapper *wrapper = CONTAINER_OF(link, struct wrapper, link);
        if (wrapper->buffer)
            clReleaseMemObject(wrapper->buffer);
        wrapper->buffer = NULL;
        wrapper->is_settled = false;
    }
    pthread_mutex_unlock(&wrappers->lock);
}

void wrapper_enrol(struct wrapper *wrapper)
{
    struct wrappers *wrappers = &wrapper->device->wrappers;
    pthread_mutex_init(&wrapper->making, NULL);
    pthread_mutex_lock(&wrappers->lock);
    list_append(&wrappers->all, &wrapper->link);
    pthread_mutex_unlock(&wrappers->lock);
}

void wrapper_withdraw(struct wrapper *wrapper)
{
    struct wrappers *wrappers = &wrapper->device->wrappers;
    pthread_mutex_lock(&wrappers->lock);
    list_remove(&wrapper->link);
    pthread_mutex_unlock(&wrappers->lock);
    if (wrapper->buffer)
        clReleaseMemObject(wrapper->buffer);
    pthread_mutex_destroy(&wrapper->making);
}

cl_mem wrapper_buffer(struct wrapper *wrapper, bool insist)
{
    if (wrapper->is_settled)
        return wrapper->buffer;
    pthread_mutex_lock(&wrapper->making);
    if (!wrapper->is_settled) {
        wrapper->buffer = wrapper->make(wrapper);
        wrapper->is_settled = wrapper->buffer || !insist;
    }
    cl_mem buffer = wrapper->buffer;
    pthread_mutex_unlock(&wrapper->making);
    return buffer;
}

/* The buffer is never mapped nor given to a kernel: it only makes the driver lock the pages. */
static cl_mem make_pin(const struct wrapper *pin)
{
    return clCreateBuffer(pin->device->context, CL_MEM_USE_HOST_PTR, pin->memory->size, pin->memory->base, NULL);
}

static void release_pin(struct attachment *attachment)
{
    struct wrapper *pin = CONTAINER_OF(attachment, struct wrapper, attachment);
    wrapper_withdraw(pin);
    free(pin);
}

static struct attachment *new_pin(const struct memory *memory, void *device)
{
    struct wrapper *pin = malloc(sizeof *pin);
    if (!pin)
        return NULL;
    *pin = (struct wrapper){ .attachment.release = release_pin, .device = device, .memory = memory, .make = make_pin };
    wrapper_enrol(pin);
    return &pin->attachment;
}

bool pin_memory(struct device *device, struct memory *memory)
{
    struct attachment *pin = memory_attachment(memory, device, new_pin, device);
    return pin && wrapper_buffer(CONTAINER_OF(pin, struct wrapper, attachment), false);
}
