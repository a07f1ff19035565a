/* Device memory that outlasts batches: dictionaries and frames' histories.
 *
 * One dispatch serves every client, and OpenCL 1.2 has no pointers between buffers, so all of it is one buffer.
 * It is handed out in pages, which neither fragment nor move when a history grows. Thread-safe. */
#ifndef THAW_RESIDENT_H
#define THAW_RESIDENT_H

#include "daemon/formats/planner.h"

#include <CL/cl.h>
#include <pthread.h>

struct device;

struct resident {
    struct residency residency;
    struct device *device;
    uint32_t page_limit;

    pthread_mutex_t lock;    /* over the rest; taken before in_use */
    pthread_rwlock_t in_use; /* read while commands that name the buffer are in flight, written to replace it */
    cl_command_queue queue;
    cl_mem buffer;
    _Atomic uint32_t page_count;
    VECTOR(uint32_t) free_pages;
};

void resident_init(struct resident *resident, struct device *device, uint64_t limit);
void resident_destroy(struct resident *resident);

/* The buffer, or NULL if there is none, until resident_let_go. Ask for no pages in between. */
cl_mem resident_hold(struct resident *resident);
void resident_let_go(struct resident *resident);

/* Gives the buffer back to the device if no page is in use. */
void resident_trim(struct resident *resident);

uint64_t resident_size(const struct resident *resident);
uint64_t resident_limit(const struct resident *resident);

#endif
