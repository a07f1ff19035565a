#include "tests/bench/device_region/cuda.h"

#include "lib/base/bytes.h"
#include "lib/cli/message.h"

#include <dlfcn.h>

/* The few numbers and structs of cuda.h that this needs. */
enum {
    ALLOCATION_PINNED = 1,
    HANDLE_POSIX_FD = 1,
    LOCATION_DEVICE = 1,
    ACCESS_READ_WRITE = 3
};

struct allocation_properties {
    int type, handle_types, location_type, location_id;
    void *windows_attributes;
    uint8_t flags[8];
};

struct access {
    int location_type, location_id, flags;
};

static void *driver;

static bool succeeded(const char *name, int result)
{
    return result == 0 || complain("%s: CUDA error %d", name, result);
}

/* Called without a prototype, so every argument must have its parameter's type. */
#define CUDA(name, ...)                                                                                                \
    (dlsym(driver, name) ? succeeded(name, ((int (*)())dlsym(driver, name))(__VA_ARGS__))                              \
                         : complain("libcuda has no %s", name))

static bool open_device(struct gpu_memory *memory, int *device)
{
    void *context = NULL;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        return complain("this needs NVIDIA's driver, libcuda.so.1");
    return CUDA("cuInit", 0u) && CUDA("cuDeviceGet", device, 0) &&
           CUDA("cuDeviceGetName", memory->device_name, (int)sizeof memory->device_name, *device) &&
           CUDA("cuDeviceGetUuid_v2", memory->exported.device_uuid, *device) &&
           CUDA("cuDevicePrimaryCtxRetain", &context, *device) && CUDA("cuCtxSetCurrent", context);
}

bool gpu_allocate(uint64_t size, struct gpu_memory *memory)
{
    int device = 0;
    *memory =
        (struct gpu_memory){ .exported = { .struct_size = sizeof memory->exported, .kind = THAW_MEMORY_OPAQUE_FD } };
    if (!open_device(memory, &device))
        return false;
    struct allocation_properties properties = {
        ALLOCATION_PINNED, HANDLE_POSIX_FD, LOCATION_DEVICE, device, NULL, { 0 }
    };
    struct access access = { LOCATION_DEVICE, device, ACCESS_READ_WRITE };
    unsigned long long handle = 0;
    size_t granularity = 1;
    if (!CUDA("cuMemGetAllocationGranularity", &granularity, &properties, 0))
        return false;
    memory->exported.size = size = round_up(size, granularity);
    return CUDA("cuMemCreate", &handle, size, &properties, 0ull) &&
           CUDA("cuMemExportToShareableHandle", &memory->exported.fd, handle, HANDLE_POSIX_FD, 0ull) &&
           CUDA("cuMemAddressReserve", &memory->address, size, (size_t)0, 0ull, 0ull) &&
           CUDA("cuMemMap", memory->address, size, (size_t)0, handle, 0ull) &&
           CUDA("cuMemSetAccess", memory->address, size, &access, (size_t)1);
}

bool gpu_fill(const struct gpu_memory *memory, uint8_t byte)
{
    return CUDA("cuMemsetD8_v2", memory->address, byte, memory->exported.size) &&
           CUDA("cuStreamSynchronize", (void *)0);
}

bool gpu_read(const struct gpu_memory *memory, uint8_t *bytes, size_t size)
{
    return CUDA("cuMemcpyDtoH_v2", bytes, memory->address, size);
}
