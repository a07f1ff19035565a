/* The one buffer that holds a device's resident memory, in pages.
 *
 * One dispatch serves every client, and OpenCL 1.2 has no pointers between buffers, so it has to be one. Pages neither
 * fragment nor move when a history grows. Whoever changes it has the floor. */
#ifndef THAW_PAGES_H
#define THAW_PAGES_H

#include "cl/lz/records.h"
#include "daemon/base/vector.h"

#include <CL/cl.h>
#include <pthread.h>

#define PAGE_BYTES ((uint64_t)1 << LZ_PAGE_BITS)

struct device;

struct pages {
    struct device *device;
    pthread_rwlock_t in_use; /* read while commands that name the buffer are in flight */
    cl_mem buffer;
    _Atomic uint32_t count;
    VECTOR(uint32_t) free;
};

/* Until no batch in flight uses the buffer. */
void pages_await_batches(struct pages *pages);

/* To this many, which must fit in the device's budget beside an arena of this size. Pages keep their bytes, unless the
 * device fails. */
bool pages_grow(struct pages *pages, uint32_t count, uint64_t arena_size);

/* Gives the buffer back to the device, with whatever it holds. */
void pages_drop(struct pages *pages);

/* Between the host's bytes and these pages. */
bool pages_write(struct pages *pages, const uint32_t *numbers, const uint8_t *bytes, uint64_t size);
bool pages_read(struct pages *pages, const uint32_t *numbers, uint8_t *bytes, uint64_t size);

#endif
