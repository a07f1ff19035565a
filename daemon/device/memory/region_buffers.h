/* The OpenCL buffers that stand for clients' regions. A region outlasts a context, so all its buffers are released
 * when the context goes, and each is made again at its next use. */
#ifndef THAW_REGION_BUFFERS_H
#define THAW_REGION_BUFFERS_H

#include "daemon/base/memory.h"
#include "daemon/device/driver/context.h"
#include "lib/base/list.h"

struct region_buffers {
    struct context *context;
    _Atomic enum transfer_method method; /* changes only while the device takes no work */
    pthread_mutex_t lock;
    struct link all;
};

struct region_buffer {
    struct attachment attachment;
    struct region_buffers *owner;
    const struct memory *memory;
    cl_mem (*make)(struct region_buffer *buffer); /* NULL if the driver refuses */

    struct link link;
    pthread_mutex_t making;
    atomic_bool is_decided; /* in this context, it has been made or refused */
    cl_mem handle;
    cl_command_queue mapped_on; /* retained while the buffer is mapped, since a region may go at any time */
};

void region_buffers_init(struct region_buffers *buffers, struct context *context);

/* Releases their OpenCL objects. No thread may be using the context. */
void region_buffers_forget(struct region_buffers *buffers);

/* Set its first four fields and zero the rest before adding it. */
void region_buffer_add(struct region_buffer *buffer);
void region_buffer_remove(struct region_buffer *buffer);

/* Makes it at first need, which can take a second. NULL if the driver refuses, which is final unless `retries`. */
cl_mem region_buffer_get(struct region_buffer *buffer, bool retries);

/* Whether transfers may name addresses in this memory, which is NULL for the daemon's own. If the method needs a pin,
 * the first call makes one that lasts as long as the memory. That takes 50 ms for each GiB. */
bool region_is_reachable(struct region_buffers *buffers, struct memory *memory);

/* The buffer that pins this memory, not yet mapped. NULL if the driver refuses. */
cl_mem pin_create(const struct context *context, const struct memory *memory);

#endif
