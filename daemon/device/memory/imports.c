/* The only file that calls past OpenCL 1.2, and only on a device that has the extension. */
#undef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300

#include "daemon/device/memory/imports.h"

#include "lib/base/bytes.h"

#include <CL/cl_ext.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

bool device_can_import(const struct device_info *info, bool is_dma_buf)
{
    return is_dma_buf ? info->imports_dma_buf : info->imports_opaque_fd;
}

/* A driver keeps the descriptor of an import that succeeds, so it gets a copy. */
static cl_mem make_buffer(const struct region_buffer *own)
{
    const struct import *import = CONTAINER_OF(own, struct import, buffer);
    int fd = fcntl(import->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return NULL;
    const cl_mem_properties properties[] = { import->is_dma_buf ? CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR
                                                                : CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR,
                                             (cl_mem_properties)fd, 0 };
    cl_int error = CL_SUCCESS;
    cl_mem buffer = clCreateBufferWithProperties(own->owner->context->handle, properties, CL_MEM_READ_WRITE,
                                                 own->memory->size, NULL, &error);
    if (error == CL_SUCCESS)
        return buffer;
    if (buffer) /* NVIDIA's driver returns one with its error, and crashes if that is used */
        clReleaseMemObject(buffer);
    close(fd);
    return NULL;
}

static void release_import(struct attachment *attachment)
{
    struct import *import = CONTAINER_OF(attachment, struct import, buffer.attachment);
    region_buffer_remove(&import->buffer);
    close(import->fd);
    free(import);
}

static struct attachment *attachment_of(const struct memory *memory, void *import)
{
    (void)memory;
    return &((struct import *)import)->buffer.attachment;
}

/* What is wrong with the descriptor, or NULL. Drivers export dma-bufs, files of their own device, or, in software,
 * memfds. Only the driver knows the size behind a file of its device. */
static const char *descriptor_fault(int fd, uint64_t size)
{
    struct stat file;
    struct statfs file_system;
    int seals = fcntl(fd, F_GET_SEALS);
    if (fstat(fd, &file) != 0 || fstatfs(fd, &file_system) != 0)
        return "the descriptor cannot be examined";
    if (S_ISCHR(file.st_mode))
        return NULL;
    if (file_system.f_type != DMA_BUF_MAGIC && (seals < 0 || !(seals & F_SEAL_SHRINK)))
        return "the descriptor is not exported device memory";
    off_t end = lseek(fd, 0, SEEK_END);
    return end >= 0 && (uint64_t)end >= size ? NULL : "the exported memory is smaller than the size claimed";
}

cl_int import_acquire(const struct context *context, cl_command_queue queue, cl_mem buffer)
{
    return context->info->acquire_import(queue, 1, &buffer, 0, NULL, NULL);
}

cl_int import_release(const struct context *context, cl_command_queue queue, cl_mem buffer)
{
    return context->info->release_import(queue, 1, &buffer, 0, NULL, NULL);
}

static cl_int read_back(struct import *import, uint64_t offset, uint64_t size, uint8_t *bytes)
{
    const struct context *context = import->buffer.owner->context;
    cl_mem buffer = region_buffer_get(&import->buffer, true);
    cl_int error = buffer ? import_acquire(context, context->side_queue, buffer) : CL_INVALID_MEM_OBJECT;
    if (error != CL_SUCCESS)
        return error;
    error = clEnqueueReadBuffer(context->side_queue, buffer, CL_TRUE, offset, size, bytes, 0, NULL, NULL);
    cl_int released = import_release(context, context->side_queue, buffer), drained = drain_queue(context->side_queue);
    return error != CL_SUCCESS ? error : released != CL_SUCCESS ? released : drained;
}

enum thaw_status import_read(struct import *import, uint64_t offset, uint64_t size, uint8_t *bytes)
{
    struct context *context = import->buffer.owner->context;
    if (!context_enter(context))
        return THAW_E_DEVICE;
    enum thaw_status status = context_check(context, read_back(import, offset, size, bytes));
    context_leave(context);
    return status;
}

/* Reading the last byte makes a driver that maps memory at first use check the size now. */
static const char *driver_fault(struct import *import)
{
    uint8_t last;
    if (!region_buffer_get(&import->buffer, true) ||
        read_back(import, import->buffer.memory->size - 1, sizeof last, &last) != CL_SUCCESS)
        return "the driver refuses the descriptor: it is not this device's memory, or not of the size claimed";
    return NULL;
}

static struct import *new_import(struct region_buffers *buffers, struct memory *memory,
                                 const struct exported_memory *exported)
{
    int fd = fcntl(exported->fd, F_DUPFD_CLOEXEC, 0);
    struct import *import = fd >= 0 ? malloc(sizeof *import) : NULL;
    if (!import) {
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    *import = (struct import){
        .buffer = { .attachment.release = release_import, .owner = buffers, .memory = memory, .make = make_buffer },
        .fd = fd,
        .is_dma_buf = exported->is_dma_buf,
    };
    region_buffer_add(&import->buffer);
    memory_attachment(memory, import, attachment_of, import);
    return import;
}

enum thaw_status import_memory(struct region_buffers *buffers, struct memory *memory,
                               const struct exported_memory *exported, const char **why)
{
    *why = descriptor_fault(exported->fd, memory->size);
    if (*why)
        return THAW_E_BAD_REGION;
    struct import *import = new_import(buffers, memory, exported);
    *why = import ? driver_fault(import) : NULL;
    void *stand_in = import && !*why
                         ? mmap(NULL, memory->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                         : MAP_FAILED;
    if (stand_in != MAP_FAILED) {
        memory->base = stand_in;
        memory->import = import;
        return THAW_OK;
    }
    memory_release_attachments(memory);
    if (*why)
        return THAW_E_BAD_REGION;
    *why = "the daemon is out of memory or file descriptors";
    return THAW_E_NO_MEMORY;
}
