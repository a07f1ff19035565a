/* Makes PoCL behave as the GPU drivers of NVIDIA, Intel, AMD and Mesa do, wherever they differ in a way that matters to
 * thawd. NVIDIA's profile follows measurements, and the others follow the drivers' sources. With any profile or none,
 * it counts the device memory in use. */
#include "tests/faults/opencl.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CACHE_LINE = 64,
    SMALLEST_NOTED = 48 << 10, /* smaller transfers cost little by any way */
    SLOW_TRANSFER_US = 5000
};

/* When a buffer over host memory lets transfers reach that memory without a copy. */
enum recognition {
    ONCE_CREATED,
    WHILE_MAPPED,
    ALWAYS /* all addresses are treated alike */
};

static const struct driver {
    const char *platform, *extensions;
    cl_uint vendor_id, compute_units; /* of a GPU with two cores */
    cl_uint eus_per_core, gfx_major;
    cl_int out_of_memory;
    enum recognition recognition;
} drivers[PROFILE_COUNT] = {
    [PROFILE_NONE] = { .out_of_memory = CL_MEM_OBJECT_ALLOCATION_FAILURE, .recognition = ALWAYS },
    [PROFILE_NVIDIA] = { "NVIDIA CUDA", "", 0x10de, 2, 0, 0, CL_MEM_OBJECT_ALLOCATION_FAILURE, ONCE_CREATED },
    [PROFILE_INTEL] = { "Intel(R) OpenCL Graphics", "cl_intel_mem_force_host_memory cl_intel_device_attribute_query",
                        0x8086, 32, 16, 0, CL_OUT_OF_HOST_MEMORY, WHILE_MAPPED },
    [PROFILE_ROCM] = { "AMD Accelerated Parallel Processing", "cl_amd_device_attribute_query", 0x1002, 2, 0, 11,
                       CL_MEM_OBJECT_ALLOCATION_FAILURE, WHILE_MAPPED },
    [PROFILE_RUSTICL] = { "rusticl", "", 0x1002, 4, 0, 0, CL_OUT_OF_RESOURCES, ALWAYS },
};

#define PROFILE (&drivers[control->profile])

struct buffer {
    struct buffer *next;
    cl_mem handle;
    uint8_t *host; /* a pin's; or staging's, while it is mapped */
    size_t size;
    bool is_pin, is_mapped;
    bool is_on_device, is_allocated; /* a pin that is on the device is a copy */
};

/* A read whose bytes the host cannot see yet. */
struct late_read {
    struct late_read *next;
    cl_command_queue queue;
    cl_event event;
    void *to;
    size_t size;
    uint8_t bytes[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over both lists */
static struct buffer *buffers;
static struct late_read *late_reads;

static _Thread_local uint64_t unflushed_kernels;

static void end_process(const char *why)
{
    fprintf(stderr, "the driver: %s\n", why);
    abort();
}

/* ---- What a device says of itself */

cl_int DRIVER(clGetPlatformInfo)(cl_platform_id platform, cl_platform_info what, ANSWER)
{
    if (control->profile && what == CL_PLATFORM_NAME)
        return give_answer(PROFILE->platform, strlen(PROFILE->platform) + 1, ANSWERED);
    return REAL(clGetPlatformInfo)(platform, what, ANSWERED);
}

static cl_int give_number(cl_uint number, ANSWER)
{
    return give_answer(&number, sizeof number, ANSWERED);
}

cl_int DRIVER(clGetDeviceInfo)(cl_device_id device, cl_device_info what, ANSWER)
{
    const cl_device_type gpu = CL_DEVICE_TYPE_GPU;
    const bool is_integrated = control->integrated_devices >> index_of_device(device) & 1;
    switch (control->profile ? what : 0) {
    case CL_DEVICE_TYPE:
        return give_answer(&gpu, sizeof gpu, ANSWERED);
    case CL_DEVICE_EXTENSIONS:
        return give_answer(PROFILE->extensions, strlen(PROFILE->extensions) + 1, ANSWERED);
    case CL_DEVICE_VENDOR_ID:
        return give_number(PROFILE->vendor_id, ANSWERED);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return give_number(PROFILE->compute_units * (is_integrated ? 2 : 1), ANSWERED);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: /* radeonsi denies it even for an integrated GPU */
        return give_number(is_integrated && control->profile != PROFILE_RUSTICL, ANSWERED);
    case CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL:
        return PROFILE->eus_per_core ? give_number(PROFILE->eus_per_core, ANSWERED) : CL_INVALID_VALUE;
    case CL_DEVICE_GFXIP_MAJOR_AMD:
        return PROFILE->gfx_major ? give_number(PROFILE->gfx_major, ANSWERED) : CL_INVALID_VALUE;
    default:
        return REAL(clGetDeviceInfo)(device, what, ANSWERED);
    }
}

/* PoCL cannot assemble NVIDIA's instructions. */
cl_int DRIVER(clBuildProgram)(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                              void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    char plain[1024];
    snprintf(plain, sizeof plain, "%s", options ? options : "");
    char *ptx = strstr(plain, "NVIDIA_PTX=1");
    if (ptx)
        ptx[strlen("NVIDIA_PTX=")] = '0';
    return REAL(clBuildProgram)(program, count, ids, plain, notify, data);
}

/* ---- Memory */

/* NULL for an imported buffer. The record lasts as long as the caller's reference. */
static struct buffer *record_of(cl_mem handle)
{
    pthread_mutex_lock(&lock);
    struct buffer *buffer = buffers;
    while (buffer && buffer->handle != handle)
        buffer = buffer->next;
    pthread_mutex_unlock(&lock);
    return buffer;
}

static bool allocate(struct buffer *buffer)
{
    if (!buffer || buffer->is_allocated || !buffer->is_on_device)
        return true;
    for (uint64_t refusals = control->refusals; refusals > 0;)
        if (atomic_compare_exchange_weak(&control->refusals, &refusals, refusals - 1))
            return false;
    const uint64_t in_use = atomic_fetch_add(&control->buffer_bytes, buffer->size) + buffer->size;
    buffer->is_allocated = !control->capacity || in_use <= control->capacity;
    if (buffer->is_allocated)
        raise_to(&control->most_buffer_bytes, in_use);
    else
        control->buffer_bytes -= buffer->size;
    return buffer->is_allocated;
}

static bool goes_on_device(cl_mem_flags flags, size_t size)
{
    const bool is_pin = flags & CL_MEM_USE_HOST_PTR;
    if (!is_pin && !(flags & CL_MEM_ALLOC_HOST_PTR))
        return true;
    if (is_pin && (control->quirk == QUIRK_COPIES_PINS || control->profile == PROFILE_RUSTICL))
        return true; /* amdgpu pins only anonymous memory */
    return control->profile == PROFILE_INTEL &&
           (!(flags & CL_MEM_FORCE_HOST_MEMORY_INTEL) || (is_pin && size % CACHE_LINE != 0));
}

static cl_int admit(struct buffer *buffer, cl_mem_flags flags)
{
    if (flags & CL_MEM_FORCE_HOST_MEMORY_INTEL && control->profile != PROFILE_INTEL)
        return CL_INVALID_VALUE;
    if (buffer->is_pin && control->quirk == QUIRK_REFUSES_PINS)
        return PROFILE->out_of_memory;
    control->hangs += buffer->is_pin && control->held_pins && buffer->size >= control->held_pins;
    while (buffer->is_pin && control->held_pins && buffer->size >= control->held_pins)
        linger();
    const bool allocates_at_first_use = control->profile == PROFILE_NVIDIA;
    return allocates_at_first_use || allocate(buffer) ? CL_SUCCESS : PROFILE->out_of_memory;
}

cl_mem DRIVER(clCreateBuffer)(cl_context context, cl_mem_flags flags, size_t size, void *bytes, cl_int *error)
{
    struct buffer *buffer = calloc(1, sizeof *buffer);
    buffer->size = size;
    buffer->is_pin = flags & CL_MEM_USE_HOST_PTR;
    buffer->host = buffer->is_pin ? bytes : NULL;
    buffer->is_on_device = goes_on_device(flags, size);
    cl_int status = admit(buffer, flags);
    flags &= ~(cl_mem_flags)CL_MEM_FORCE_HOST_MEMORY_INTEL;
    if (buffer->is_pin && buffer->is_on_device)
        flags = CL_MEM_COPY_HOST_PTR;
    if (status == CL_SUCCESS)
        buffer->handle = REAL(clCreateBuffer)(context, flags, size, bytes, &status);
    if (error)
        *error = status;
    if (!buffer->handle) {
        control->buffer_bytes -= buffer->is_allocated ? size : 0;
        free(buffer);
        return NULL;
    }
    control->pins += buffer->is_pin;
    pthread_mutex_lock(&lock);
    buffer->next = buffers;
    buffers = buffer;
    pthread_mutex_unlock(&lock);
    return buffer->handle;
}

cl_int DRIVER(clReleaseMemObject)(cl_mem handle)
{
    pthread_mutex_lock(&lock);
    struct buffer **link = &buffers;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct buffer *buffer = *link;
    if (buffer) {
        *link = buffer->next;
        control->buffer_bytes -= buffer->is_allocated ? buffer->size : 0;
        control->pins -= buffer->is_pin;
    }
    pthread_mutex_unlock(&lock);
    free(buffer);
    return REAL(clReleaseMemObject)(handle);
}

/* Mapping a copy writes it over the host's bytes. Only Intel's driver refrains if the contents are not asked for. */
static cl_int map_pin(cl_command_queue queue, struct buffer *pin, cl_map_flags flags, size_t at, size_t size)
{
    const bool is_copy = pin->is_on_device;
    pin->is_on_device |= control->profile == PROFILE_NVIDIA;
    if (!allocate(pin))
        return PROFILE->out_of_memory;
    if (!is_copy || (control->profile == PROFILE_INTEL && flags == CL_MAP_WRITE_INVALIDATE_REGION))
        return CL_SUCCESS;
    return REAL(clEnqueueReadBuffer)(queue, pin->handle, CL_TRUE, at, size, pin->host + at, 0, NULL, NULL);
}

void *DRIVER(clEnqueueMapBuffer)(cl_command_queue queue, cl_mem handle, cl_bool blocks, cl_map_flags flags, size_t at,
                                 size_t size, WAITING, cl_int *error)
{
    struct buffer *buffer = record_of(handle);
    cl_int status = buffer->is_pin ? map_pin(queue, buffer, flags, at, size) : CL_SUCCESS;
    uint8_t *bytes = buffer->is_pin ? buffer->host + at
                                    : REAL(clEnqueueMapBuffer)(queue, handle, blocks, flags, at, size, WAITED, &status);
    if (error)
        *error = status;
    if (status != CL_SUCCESS)
        return NULL;
    pthread_mutex_lock(&lock);
    buffer->host = bytes - at;
    buffer->is_mapped = true;
    pthread_mutex_unlock(&lock);
    return bytes;
}

cl_int DRIVER(clEnqueueUnmapMemObject)(cl_command_queue queue, cl_mem handle, void *bytes, WAITING)
{
    struct buffer *buffer = record_of(handle);
    pthread_mutex_lock(&lock);
    buffer->is_mapped = false;
    pthread_mutex_unlock(&lock);
    return buffer->is_pin ? CL_SUCCESS : REAL(clEnqueueUnmapMemObject)(queue, handle, bytes, WAITED);
}

/* Drivers find pins by address, so one that outlives its mapping would get the bytes meant for the next one there. */
EXPORTED int munmap(void *start, size_t size) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    static __typeof__(&munmap) _Atomic real;
    if (control->pins > 0) {
        pthread_mutex_lock(&lock);
        for (const struct buffer *each = buffers; each; each = each->next)
            if (each->is_pin && each->host < (uint8_t *)start + size && (uint8_t *)start < each->host + each->size)
                end_process("memory was unmapped while it was pinned");
        pthread_mutex_unlock(&lock);
    }
    if (!real)
        real = REAL(munmap);
    return real(start, size);
}

/* ---- Transfers */

enum destination {
    TO_STAGING,
    TO_A_REGION, /* as far as the driver can tell */
    TO_UNKNOWN_MEMORY
};

static enum destination destination_of(const uint8_t *bytes, size_t size)
{
    enum destination found = PROFILE->recognition == ALWAYS ? TO_A_REGION : TO_UNKNOWN_MEMORY;
    pthread_mutex_lock(&lock);
    for (const struct buffer *each = buffers; each; each = each->next) {
        const bool is_known = each->is_mapped || (each->is_pin && PROFILE->recognition == ONCE_CREATED);
        if (is_known && bytes >= each->host && bytes + size <= each->host + each->size)
            found = each->is_pin ? TO_A_REGION : TO_STAGING;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* Unknown memory is staged or pinned afresh by the driver, inside the call. */
static cl_int begin_transfer(cl_mem handle, const void *bytes, size_t *size)
{
    static _Atomic unsigned turn;
    if (!allocate(record_of(handle)))
        return PROFILE->out_of_memory;
    const enum destination destination = *size >= SMALLEST_NOTED ? destination_of(bytes, *size) : TO_STAGING;
    const enum quirk quirk = destination == TO_A_REGION ? control->quirk : QUIRK_NONE;
    control->direct_bytes += destination == TO_A_REGION ? *size : 0;
    control->unrecognised_bytes += destination == TO_UNKNOWN_MEMORY ? *size : 0;
    if (quirk == QUIRK_SLOW || (quirk == QUIRK_OFTEN_SLOW && turn++ / 2 % 8 != 7))
        usleep(4 * SLOW_TRANSFER_US);
    else if (destination == TO_UNKNOWN_MEMORY)
        usleep(SLOW_TRANSFER_US);
    *size -= quirk == QUIRK_WRONG_BYTES;
    return quirk == QUIRK_ERRORS ? CL_INVALID_OPERATION : CL_SUCCESS;
}

cl_int DRIVER(clEnqueueWriteBuffer)(cl_command_queue queue, cl_mem handle, cl_bool blocks, size_t at, size_t size,
                                    const void *bytes, WAITING)
{
    cl_int error = begin_transfer(handle, bytes, &size);
    return error ? error : REAL(clEnqueueWriteBuffer)(queue, handle, blocks, at, size, bytes, WAITED);
}

/* Intel's driver may put a flush of the GPU's cache off until a wait. Here nothing that is read shows before one. */
static cl_int read_late(cl_command_queue queue, cl_mem handle, size_t at, size_t size, void *bytes, WAITING)
{
    struct late_read *read = malloc(sizeof *read + size), **link = &late_reads;
    *read = (struct late_read){ .queue = queue, .to = bytes, .size = size };
    cl_int error =
        REAL(clEnqueueReadBuffer)(queue, handle, CL_FALSE, at, size, read->bytes, wait_count, waits, &read->event);
    if (error != CL_SUCCESS) {
        free(read);
        return error;
    }
    if (event)
        clRetainEvent(*event = read->event);
    pthread_mutex_lock(&lock);
    while (*link)
        link = &(*link)->next;
    *link = read;
    pthread_mutex_unlock(&lock);
    return CL_SUCCESS;
}

static struct late_read *take_finished_read(cl_command_queue queue)
{
    cl_int state = CL_QUEUED;
    pthread_mutex_lock(&lock);
    struct late_read **link = &late_reads;
    while (*link && (*link)->queue != queue)
        link = &(*link)->next;
    if (*link)
        REAL(clGetEventInfo)((*link)->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    struct late_read *read = state == CL_COMPLETE ? *link : NULL;
    if (read) {
        *link = read->next;
        if (!control->is_reset)
            memcpy(read->to, read->bytes, read->size);
    }
    pthread_mutex_unlock(&lock);
    return read;
}

static void show_reads(cl_command_queue queue)
{
    for (struct late_read *read = take_finished_read(queue); read; read = take_finished_read(queue)) {
        clReleaseEvent(read->event);
        free(read);
    }
}

cl_int DRIVER(clEnqueueReadBuffer)(cl_command_queue queue, cl_mem handle, cl_bool blocks, size_t at, size_t size,
                                   void *bytes, WAITING)
{
    cl_int error = begin_transfer(handle, bytes, &size);
    if (error == CL_SUCCESS && control->profile == PROFILE_INTEL && !blocks)
        return read_late(queue, handle, at, size, bytes, WAITED);
    return error ? error : REAL(clEnqueueReadBuffer)(queue, handle, blocks, at, size, bytes, WAITED);
}

/* ---- Kernels and waits */

/* thawd keeps PoCL from running a kernel twice at once, but not when it takes PoCL for another driver. */
cl_int DRIVER(clEnqueueNDRangeKernel)(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                      const size_t *offsets, const size_t *sizes, const size_t *group_sizes, WAITING)
{
    static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;
    if (!control->profile)
        return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, sizes, group_sizes, WAITED);
    raise_to(&control->most_groups, *sizes / *group_sizes);
    raise_to(&control->most_kernels_per_flush, ++unflushed_kernels);
    pthread_mutex_lock(&running);
    cl_int error = REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offsets, sizes, group_sizes, WAITED);
    REAL(clFinish)(queue);
    pthread_mutex_unlock(&running);
    return error;
}

cl_int DRIVER(clFlush)(cl_command_queue queue)
{
    unflushed_kernels = 0;
    return REAL(clFlush)(queue);
}

static bool is_reset(void)
{
    if (control->is_reset && control->profile == PROFILE_ROCM)
        end_process("a queue has failed");
    return control->is_reset;
}

/* On Intel's driver, only a wait tells a dead device from a full one. */
static bool is_dead(cl_command_queue queue)
{
    cl_device_id device = NULL;
    clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    return control->profile == PROFILE_INTEL && control->dead_devices >> index_of_device(device) & 1;
}

cl_int DRIVER(clFinish)(cl_command_queue queue)
{
    unflushed_kernels = 0;
    cl_int error = REAL(clFinish)(queue);
    show_reads(queue);
    return is_reset() || is_dead(queue) ? CL_OUT_OF_RESOURCES : error;
}

/* After a reset, Intel's driver leaves an event as it was, and only a wait fails. */
cl_int DRIVER(clGetEventInfo)(cl_event event, cl_event_info what, ANSWER)
{
    const cl_int state = control->profile == PROFILE_INTEL ? CL_SUBMITTED : CL_OUT_OF_RESOURCES;
    if (what == CL_EVENT_COMMAND_EXECUTION_STATUS && is_reset())
        return give_answer(&state, sizeof state, ANSWERED);
    return REAL(clGetEventInfo)(event, what, ANSWERED);
}

cl_int DRIVER(clWaitForEvents)(cl_uint count, const cl_event *events)
{
    cl_command_queue queue = NULL;
    cl_int error = REAL(clWaitForEvents)(count, events);
    REAL(clGetEventInfo)(*events, CL_EVENT_COMMAND_QUEUE, sizeof(cl_command_queue), &queue, NULL);
    show_reads(queue);
    return is_reset() ? CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST : error;
}
