/* The only file that calls past OpenCL 1.2, and only on a device that has the extension. */
#undef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS

#include "daemon/device/memory/imports.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <CL/cl_ext.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define READ_PIECE (2 * MIB)

bool device_can_import(const struct device_info *info, bool is_dma_buf)
{
    return is_dma_buf ? info->imports_dma_buf : info->imports_opaque_fd;
}

/* A driver keeps the descriptor of an import that succeeds, so it gets a copy. */
static cl_mem make_buffer(struct region_buffer *own)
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

void import_readers_init(struct import_readers *readers, struct context *context)
{
    *readers = (struct import_readers){ .context = context };
}

static bool take_reader(struct import_reader *reader)
{
    int64_t free = 0;
    return atomic_compare_exchange_strong(&reader->taken_at, &free, clock_now());
}

static enum thaw_status open_reader(struct import_readers *readers, struct import_reader *reader)
{
    struct context *context = readers->context;
    cl_int error = CL_SUCCESS;
    reader->queue = clCreateCommandQueue(context->handle, context->info->id, 0, &error);
    if (!reader->queue)
        return context_check(context, CALL_ENQUEUES, error);
    readers->open_count++;
    return staging_allocate(&reader->staging, context, reader->queue, 2 * READ_PIECE, 2 * READ_PIECE);
}

static void close_reader(struct import_readers *readers, struct import_reader *reader)
{
    if (!reader->queue)
        return;
    staging_release(&reader->staging, reader->queue);
    clReleaseCommandQueue(reader->queue);
    reader->queue = NULL;
    readers->open_count--;
}

void import_readers_trim(struct import_readers *readers, int64_t time)
{
    for (unsigned i = 0; i < MOST_IMPORT_READERS && readers->open_count > 0; i++) {
        struct import_reader *reader = &readers->each[i];
        if (!take_reader(reader))
            continue;
        if (reader->idle_since < time)
            close_reader(readers, reader);
        reader->taken_at = 0;
    }
}

int64_t import_readers_longest_wait(const struct import_readers *readers, int64_t now)
{
    int64_t earliest = now;
    for (unsigned i = 0; i < MOST_IMPORT_READERS; i++) {
        int64_t taken_at = readers->each[i].taken_at;
        earliest = taken_at && taken_at < earliest ? taken_at : earliest;
    }
    return now - earliest;
}

/* One call of import_read. */
struct reading {
    struct context *context;
    struct import_reader *reader;
    cl_mem buffer;
    uint64_t offset, size;
};

/* Pieces use the two halves of staging in turn. */
static uint8_t *place_of_piece(const struct reading *reading, uint64_t at)
{
    return reading->reader->staging.bytes + at % (2 * READ_PIECE);
}

static uint32_t size_of_piece(const struct reading *reading, uint64_t at)
{
    return (uint32_t)min_u64(reading->size - at, READ_PIECE);
}

static enum thaw_status start_piece(const struct reading *reading, uint64_t at)
{
    cl_command_queue queue = reading->reader->queue;
    pthread_mutex_lock(&reading->context->call_lock);
    cl_int error = clEnqueueReadBuffer(queue, reading->buffer, CL_FALSE, reading->offset + at,
                                       size_of_piece(reading, at), place_of_piece(reading, at), 0, NULL, NULL);
    if (error == CL_SUCCESS)
        error = clFlush(queue);
    pthread_mutex_unlock(&reading->context->call_lock);
    return context_check(reading->context, CALL_ENQUEUES, error);
}

static enum thaw_status consume_pieces(const struct reading *reading, piece_consumer *consume, void *owner)
{
    enum thaw_status status = start_piece(reading, 0);
    for (uint64_t at = 0; at < reading->size && status == THAW_OK; at += READ_PIECE) {
        status = context_check(reading->context, CALL_WAITS, drain_queue(reading->reader->queue));
        if (status == THAW_OK && at + READ_PIECE < reading->size)
            status = start_piece(reading, at + READ_PIECE);
        if (status == THAW_OK)
            status = consume(owner, place_of_piece(reading, at), size_of_piece(reading, at));
    }
    return status;
}

static enum thaw_status acquire_and_consume(const struct reading *reading, piece_consumer *consume, void *owner)
{
    struct context *context = reading->context;
    cl_command_queue queue = reading->reader->queue;
    cl_int error = reading->buffer ? import_acquire(context, queue, reading->buffer) : CL_INVALID_MEM_OBJECT;
    if (error != CL_SUCCESS)
        return context_check(context, CALL_ENQUEUES, error);
    enum thaw_status status = consume_pieces(reading, consume, owner);
    enum thaw_status released = context_check(context, CALL_ENQUEUES, import_release(context, queue, reading->buffer));
    enum thaw_status drained = context_check(context, CALL_WAITS, drain_queue(queue));
    return drained != THAW_OK ? drained : released != THAW_OK ? released : status;
}

enum thaw_status import_read(struct import *import, uint64_t offset, uint64_t size, piece_consumer *consume,
                             void *owner)
{
    struct import_readers *readers = import->readers;
    if (!context_enter(readers->context))
        return THAW_E_DEVICE;
    unsigned index = 0;
    while (!take_reader(&readers->each[index]))
        index = (index + 1) % MOST_IMPORT_READERS;
    struct import_reader *reader = &readers->each[index];
    const struct reading reading = { readers->context, reader, region_buffer_get(&import->buffer, true), offset, size };
    enum thaw_status status = reader->queue ? THAW_OK : open_reader(readers, reader);
    if (status == THAW_OK)
        status = acquire_and_consume(&reading, consume, owner);
    if (status != THAW_OK && status != THAW_E_CHECKSUM) /* its queue may be of no more use */
        close_reader(readers, reader);
    reader->idle_since = clock_now();
    reader->taken_at = 0;
    context_leave(readers->context);
    return status;
}

static bool can_read_last_byte(struct import *import, cl_mem buffer)
{
    const struct context *context = import->buffer.owner->context;
    cl_command_queue queue = context->side_queue;
    uint8_t last;
    if (import_acquire(context, queue, buffer) != CL_SUCCESS)
        return false;
    cl_int error =
        clEnqueueReadBuffer(queue, buffer, CL_TRUE, import->buffer.memory->size - 1, sizeof last, &last, 0, NULL, NULL);
    cl_int released = import_release(context, queue, buffer), drained = drain_queue(queue);
    return error == CL_SUCCESS && released == CL_SUCCESS && drained == CL_SUCCESS;
}

/* Reading the last byte makes a driver that maps memory at first use check the size now. */
static const char *driver_fault(struct import *import)
{
    cl_mem buffer = region_buffer_get(&import->buffer, true);
    if (!buffer || !can_read_last_byte(import, buffer))
        return "the driver refuses the descriptor: it is not this device's memory, or not of the size claimed";
    return NULL;
}

static struct import *new_import(struct region_buffers *buffers, struct import_readers *readers, struct memory *memory,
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
        .readers = readers,
        .fd = fd,
        .is_dma_buf = exported->is_dma_buf,
    };
    region_buffer_add(&import->buffer);
    memory_attachment(memory, import, attachment_of, import);
    return import;
}

enum thaw_status import_memory(struct region_buffers *buffers, struct import_readers *readers, struct memory *memory,
                               const struct exported_memory *exported, const char **why)
{
    *why = descriptor_fault(exported->fd, memory->size);
    if (*why)
        return THAW_E_BAD_REGION;
    struct import *import = new_import(buffers, readers, memory, exported);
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
