/* Makes a CPU device pass for a GPU, and for one that imports memory: a memfd then stands for a client's allocation.
 * Device n has the UUID "thaw-test-uuid-n". */
#include "tests/faults/opencl.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXTENSIONS "cl_khr_device_uuid cl_khr_external_memory cl_khr_external_memory_opaque_fd"

enum {
    MOST_DEVICES = 8,
    MOST_IMPORTS = 256
};

static struct import {
    void *_Atomic bytes; /* NULL while it is free */
    size_t size;
    _Atomic(cl_mem) buffer;
} imports[MOST_IMPORTS];

static _Thread_local cl_mem acquired;

unsigned index_of_device(cl_device_id device)
{
    cl_platform_id platform = NULL;
    cl_device_id ids[MOST_DEVICES] = { 0 };
    unsigned index = 0;
    REAL(clGetDeviceInfo)(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    REAL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, NULL);
    while (index < MOST_DEVICES - 1 && ids[index] != device)
        index++;
    return index;
}

cl_int give_answer(const void *answer, size_t answer_size, size_t room, void *value, size_t *size)
{
    if (value && room < answer_size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, answer, answer_size);
    if (size)
        *size = answer_size;
    return CL_SUCCESS;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *value, size_t *size)
{
    const cl_device_type gpu = CL_DEVICE_TYPE_GPU;
    char uuid[CL_UUID_SIZE_KHR + 1];
    if (call_fails(__func__))
        return injected_error();
    if (what == CL_DEVICE_TYPE && control->as_gpu)
        return give_answer(&gpu, sizeof gpu, room, value, size);
    if (what == CL_DEVICE_EXTENSIONS && control->imports) {
        char extensions[1 << 14] = EXTENSIONS " ";
        const size_t used = strlen(extensions);
        DRIVER(clGetDeviceInfo)(device, what, sizeof extensions - used, extensions + used, NULL);
        return give_answer(extensions, strlen(extensions) + 1, room, value, size);
    }
    if (what != CL_DEVICE_UUID_KHR || !control->imports)
        return DRIVER(clGetDeviceInfo)(device, what, room, value, size);
    snprintf(uuid, sizeof uuid, "thaw-test-uuid-%c", '0' + index_of_device(device));
    return give_answer(uuid, CL_UUID_SIZE_KHR, room, value, size);
}

void note_use(cl_mem buffer)
{
    for (const struct import *import = imports; import < imports + MOST_IMPORTS; import++)
        control->unacquired_uses += buffer && import->buffer == buffer && acquired != buffer;
}

static cl_int CL_API_CALL acquire(cl_command_queue queue, cl_uint count, const cl_mem *buffers, cl_uint wait_count,
                                  const cl_event *waits, cl_event *event)
{
    (void)queue, (void)count, (void)wait_count, (void)waits, (void)event;
    if (call_fails("clEnqueueAcquireExternalMemObjectsKHR"))
        return injected_error();
    acquired = *buffers;
    return CL_SUCCESS;
}

static cl_int CL_API_CALL release(cl_command_queue queue, cl_uint count, const cl_mem *buffers, cl_uint wait_count,
                                  const cl_event *waits, cl_event *event)
{
    (void)queue, (void)count, (void)buffers, (void)wait_count, (void)waits, (void)event;
    acquired = NULL;
    return call_fails("clEnqueueReleaseExternalMemObjectsKHR") ? injected_error() : CL_SUCCESS;
}

EXPORTED void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    if (control->imports && strcmp(name, "clEnqueueAcquireExternalMemObjectsKHR") == 0)
        return (void *)acquire;
    if (control->imports && strcmp(name, "clEnqueueReleaseExternalMemObjectsKHR") == 0)
        return (void *)release;
    return REAL(clGetExtensionFunctionAddressForPlatform)(platform, name);
}

static void CL_CALLBACK forget(cl_mem buffer, void *slot)
{
    (void)buffer;
    struct import *import = slot;
    munmap(import->bytes, import->size);
    import->buffer = NULL;
    import->bytes = NULL;
}

static struct import *map_import(int fd, size_t size)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return NULL;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (struct import *import = imports; bytes != MAP_FAILED && import < imports + MOST_IMPORTS; import++) {
        void *none = NULL;
        if (atomic_compare_exchange_strong(&import->bytes, &none, bytes)) {
            import->size = size;
            return import;
        }
    }
    return NULL;
}

/* Like the least careful of drivers, it believes the size. Like NVIDIA's, it returns a buffer even when it fails. */
EXPORTED cl_mem clCreateBufferWithProperties(cl_context context, const cl_mem_properties *properties,
                                             cl_mem_flags flags, size_t size, void *bytes, cl_int *error)
{
    (void)bytes;
    bool is_allowed = !call_fails(__func__) && properties[0] == CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR;
    struct import *import = is_allowed ? map_import((int)properties[1], size) : NULL;
    if (!import) {
        if (error)
            *error = CL_INVALID_VALUE;
        control->objects++;
        return REAL(clCreateBuffer)(context, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL);
    }
    import->buffer = REAL(clCreateBuffer)(context, flags | CL_MEM_USE_HOST_PTR, size, import->bytes, error);
    clSetMemObjectDestructorCallback(import->buffer, forget, import);
    control->objects++;
    close((int)properties[1]);
    return import->buffer;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
