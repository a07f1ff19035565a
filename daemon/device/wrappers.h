/* OpenCL buffers that stand for clients' memory. The memory outlasts a context, so a device lets go of all of them when
 * its context goes, and each is made again at its next use. */
#ifndef THAW_WRAPPERS_H
#define THAW_WRAPPERS_H

#include "daemon/base/memory.h"
#include "lib/base/list.h"

#include <CL/cl.h>
#include <pthread.h>
#include <stdatomic.h>

struct device;

struct wrappers {
    pthread_mutex_t lock;
    struct link all;
};

struct wrapper {
    struct attachment attachment;
    struct device *device;
    const struct memory *memory;
    cl_mem (*make)(const struct wrapper *wrapper); /* NULL if the driver refuses */

    struct link link;
    pthread_mutex_t making;
    atomic_bool is_settled; /* for this context */
    cl_mem buffer;
};

void wrappers_init(struct wrappers *wrappers);

/* While nothing uses the device. */
void wrappers_forget(struct wrappers *wrappers);

/* Once its first four fields are set, and the rest zeroed. */
void wrapper_enrol(struct wrapper *wrapper);
void wrapper_withdraw(struct wrapper *wrapper);

/* Made at first need, which can take a second; NULL if that fails. A refusal stands unless `insist` is set. */
cl_mem wrapper_buffer(struct wrapper *wrapper, bool insist);

/* Has the driver lock the pages, for as long as the memory lasts. False if it will not. */
bool pin_memory(struct device *device, struct memory *memory);

#endif
