/* Device memory that a client has exported as a descriptor (cl_khr_external_memory). */
#ifndef THAW_IMPORTS_H
#define THAW_IMPORTS_H

#include "daemon/device/memory/region_buffers.h"
#include "daemon/device/memory/staging.h"

enum {
    MOST_IMPORT_READERS = 64 /* more than a device has threads */
};

/* What one thread at a time needs to read imported memory back. It is opened at first need. */
struct import_reader {
    _Atomic int64_t taken_at; /* 0 while it is free */
    int64_t idle_since;
    cl_command_queue queue;
    struct staging staging;
};

struct import_readers {
    struct context *context;
    atomic_uint open_count;
    struct import_reader each[MOST_IMPORT_READERS];
};

struct import {
    struct region_buffer buffer;
    struct import_readers *readers;
    int fd; /* kept, to import it again into a new context */
    bool is_dma_buf;
};

bool device_can_import(const struct device_info *info, bool is_dma_buf);

/* As devices_import. The caller has entered the context. */
enum thaw_status import_memory(struct region_buffers *buffers, struct import_readers *readers, struct memory *memory,
                               const struct exported_memory *exported, const char **why);

/* Commands that name an import's buffer must come between these two. */
cl_int import_acquire(const struct context *context, cl_command_queue queue, cl_mem buffer);
cl_int import_release(const struct context *context, cl_command_queue queue, cl_mem buffer);

/* Gets the pieces of what is read, in order. Any status but THAW_OK ends the reading. */
typedef enum thaw_status piece_consumer(void *owner, const uint8_t *bytes, uint32_t size);

/* Reads at least one byte back. Each piece crosses the link while the one before it is consumed. Enters the context
 * itself. */
enum thaw_status import_read(struct import *import, uint64_t offset, uint64_t size, piece_consumer *consume,
                             void *owner);

void import_readers_init(struct import_readers *readers, struct context *context);

/* Closes those that have been idle since before this time. */
void import_readers_trim(struct import_readers *readers, int64_t time);

/* How long the oldest reading has lasted. */
int64_t import_readers_longest_wait(const struct import_readers *readers, int64_t now);

#endif
