/* Device memory that a client has exported as a descriptor (cl_khr_external_memory). */
#ifndef THAW_IMPORTS_H
#define THAW_IMPORTS_H

#include "daemon/device/memory/region_buffers.h"

struct import {
    struct region_buffer buffer;
    int fd; /* kept, to import it again into a new context */
    bool is_dma_buf;
};

bool device_can_import(const struct device_info *info, bool is_dma_buf);

/* As devices_import. The caller has entered the context. */
enum thaw_status import_memory(struct region_buffers *buffers, struct memory *memory,
                               const struct exported_memory *exported, const char **why);

/* Commands that name an import's buffer must come between these two. */
cl_int import_acquire(const struct context *context, cl_command_queue queue, cl_mem buffer);
cl_int import_release(const struct context *context, cl_command_queue queue, cl_mem buffer);

/* Copies bytes to the host, and waits for them. Enters the context itself. */
enum thaw_status import_read(struct import *import, uint64_t offset, uint64_t size, uint8_t *bytes);

#endif
