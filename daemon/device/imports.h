/* Device memory that a client has exported as a descriptor (cl_khr_external_memory). */
#ifndef THAW_IMPORTS_H
#define THAW_IMPORTS_H

#include "daemon/device/device.h"

struct import {
    struct wrapper wrapper;
    int fd; /* kept, to import it again into a new context */
    bool is_dma_buf;
};

bool device_can_import(const struct device_info *info, bool is_dma_buf);

/* As devices_import. The caller has entered the device. */
enum thaw_status import_memory(struct device *device, struct memory *memory, const struct exported_memory *exported,
                               const char **why);

/* Commands that name an import's buffer must come between these two. */
cl_int import_acquire(const struct device *device, cl_command_queue queue, cl_mem buffer);
cl_int import_release(const struct device *device, cl_command_queue queue, cl_mem buffer);

/* Copies bytes to the host, and waits for them. Enters the device itself. */
enum thaw_status import_read(struct import *import, uint64_t offset, uint64_t size, uint8_t *bytes);

#endif
