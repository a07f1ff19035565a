#include "daemon/device/driver/info.h"

#include "lib/base/bytes.h"

#include <stdio.h>
#include <string.h>

#define EXTENSIONS_TEXT (64 * KIB)
#define USUAL_EUS_PER_CORE 16
#define FIRST_RDNA_MAJOR 10
#define ASK(info, what, field) clGetDeviceInfo((info)->id, what, sizeof(field), &(field), NULL)

static handover_call find_call(cl_platform_id platform, const char *name)
{
    return (handover_call)clGetExtensionFunctionAddressForPlatform(platform, name);
}

/* Some drivers name the kinds of descriptor among their extensions, and some only list them when asked. */
static bool read_import_support(struct device_info *info, const char *extensions)
{
    cl_uint kinds[16] = { 0 };
    info->has_uuid = strstr(extensions, "cl_khr_device_uuid");
    if (info->has_uuid && ASK(info, CL_DEVICE_UUID_KHR, info->uuid) != CL_SUCCESS)
        return false;
    if (!strstr(extensions, "cl_khr_external_memory"))
        return true;
    info->acquire_import = find_call(info->platform_id, "clEnqueueAcquireExternalMemObjectsKHR");
    info->release_import = find_call(info->platform_id, "clEnqueueReleaseExternalMemObjectsKHR");
    if (!info->has_uuid || !info->acquire_import || !info->release_import)
        return true;
    info->imports_opaque_fd = strstr(extensions, "cl_khr_external_memory_opaque_fd");
    info->imports_dma_buf = strstr(extensions, "cl_khr_external_memory_dma_buf");
    ASK(info, CL_DEVICE_EXTERNAL_MEMORY_IMPORT_HANDLE_TYPES_KHR, kinds);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        info->imports_opaque_fd |= kinds[i] == CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR;
        info->imports_dma_buf |= kinds[i] == CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR;
    }
    return true;
}

static enum driver identify_driver(const struct device_info *info)
{
    static const char *const platforms[] = { [DRIVER_NVIDIA] = "NVIDIA CUDA",
                                             [DRIVER_INTEL] = "Intel(R) OpenCL",
                                             [DRIVER_ROCM] = "AMD Accelerated Parallel Processing",
                                             [DRIVER_RUSTICL] = "rusticl",
                                             [DRIVER_POCL] = "Portable Computing Language" };
    for (enum driver driver = DRIVER_OTHER + 1; driver < COUNT_OF(platforms); driver++)
        if (strncmp(info->platform, platforms[driver], strlen(platforms[driver])) == 0)
            return driver == DRIVER_INTEL && !(info->type & CL_DEVICE_TYPE_GPU) ? DRIVER_OTHER : driver;
    return DRIVER_OTHER;
}

static enum device_class classify(const struct device_info *info, bool shares_host_memory)
{
    if (info->type & CL_DEVICE_TYPE_GPU)
        return shares_host_memory ? CLASS_INTEGRATED_GPU : CLASS_DISCRETE_GPU;
    return info->type & CL_DEVICE_TYPE_CPU ? CLASS_CPU : CLASS_OTHER;
}

/* Intel's driver counts execution units. An AMD compute unit is half a core, and only ROCm on RDNA counts pairs. */
static unsigned units_per_core(const struct device_info *info)
{
    cl_uint answer = 0;
    if (info->driver_id == DRIVER_INTEL) {
        ASK(info, CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL, answer);
        return answer ? answer : USUAL_EUS_PER_CORE;
    }
    if (info->vendor_id != PCI_AMD || !(info->type & CL_DEVICE_TYPE_GPU))
        return 1;
    if (info->driver_id == DRIVER_ROCM)
        ASK(info, CL_DEVICE_GFXIP_MAJOR_AMD, answer);
    return answer >= FIRST_RDNA_MAJOR ? 1 : 2;
}

/* A driver may back a CL_MEM_USE_HOST_PTR buffer with a copy in device memory, and no call tells. So regions are pinned
 * only where the driver is known not to. NVIDIA's makes the copy when the buffer is mapped. Intel's and ROCm recognise
 * the region's addresses only while it is mapped, and Intel's needs a flag. Rusticl makes the copy whenever pinning
 * fails, and its transfers gain nothing from a pin. */
static enum transfer_method best_transfer(const struct device_info *info)
{
    if (info->class == CLASS_CPU)
        return TRANSFER_DIRECT;
    if (info->driver_id == DRIVER_NVIDIA)
        return TRANSFER_PINNED;
    bool maps = info->driver_id == DRIVER_ROCM || (info->driver_id == DRIVER_INTEL && info->host_memory_flags);
    return maps ? TRANSFER_MAPPED : TRANSFER_DIRECT;
}

const char *transfer_method_name(enum transfer_method method)
{
    static const char *const names[] = { [TRANSFER_STAGED] = "staged",
                                         [TRANSFER_DIRECT] = "direct",
                                         [TRANSFER_PINNED] = "pinned",
                                         [TRANSFER_MAPPED] = "mapped" };
    return names[method];
}

bool device_read_info(cl_platform_id platform, cl_device_id id, struct device_info *info)
{
    size_t group_size = 0, extents[16] = { 0 };
    cl_ulong local_memory = 0;
    cl_bool little_endian = CL_FALSE, shares_host_memory = CL_FALSE;
    char extensions[EXTENSIONS_TEXT] = "";
    *info = (struct device_info){ .id = id, .platform_id = platform };
    if (clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof info->platform, info->platform, NULL) ||
        ASK(info, CL_DEVICE_NAME, info->name) || ASK(info, CL_DEVICE_VENDOR, info->vendor) ||
        ASK(info, CL_DEVICE_VERSION, info->version) || ASK(info, CL_DRIVER_VERSION, info->driver) ||
        ASK(info, CL_DEVICE_TYPE, info->type) || ASK(info, CL_DEVICE_VENDOR_ID, info->vendor_id) ||
        ASK(info, CL_DEVICE_MAX_COMPUTE_UNITS, info->compute_units) ||
        ASK(info, CL_DEVICE_GLOBAL_MEM_SIZE, info->memory) ||
        ASK(info, CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->largest_buffer) ||
        ASK(info, CL_DEVICE_LOCAL_MEM_SIZE, local_memory) || ASK(info, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size) ||
        ASK(info, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents) || ASK(info, CL_DEVICE_ENDIAN_LITTLE, little_endian) ||
        ASK(info, CL_DEVICE_EXTENSIONS, extensions))
        return false;
    info->little_endian = little_endian;
    ASK(info, CL_DEVICE_HOST_UNIFIED_MEMORY, shares_host_memory); /* deprecated, so a driver need not answer */
    info->driver_id = identify_driver(info);
    info->class = classify(info, shares_host_memory);
    info->cores = (unsigned)max_u64(info->compute_units / units_per_core(info), 1);
    info->host_memory_flags = strstr(extensions, "cl_intel_mem_force_host_memory") ? CL_MEM_FORCE_HOST_MEMORY_INTEL : 0;
    info->best_transfer = best_transfer(info);
    info->limits =
        (struct device_limits){ .local_memory = local_memory,
                                .group_size = (uint32_t)min_u64(group_size, extents[0]),
                                .has_ptx = info->driver_id == DRIVER_NVIDIA,
                                .is_cpu = info->type & CL_DEVICE_TYPE_CPU || info->driver_id == DRIVER_POCL };
    info->limits.cuts_loops = strncmp(info->name, "llvmpipe", strlen("llvmpipe")) == 0;
    return read_import_support(info, extensions);
}

static const char *type_name(const struct device_info *info)
{
    return info->type & CL_DEVICE_TYPE_GPU ? "gpu" : info->type & CL_DEVICE_TYPE_CPU ? "cpu" : "other";
}

bool device_matches(const struct device_info *info, unsigned index, const char *spec)
{
    char number[16];
    snprintf(number, sizeof number, "%u", index);
    if (spec[strspn(spec, "0123456789")] == '\0')
        return strcmp(spec, number) == 0;
    if (strcmp(spec, "gpu") == 0 || strcmp(spec, "cpu") == 0 || strcmp(spec, "none") == 0)
        return strcmp(spec, type_name(info)) == 0;
    return strcasestr(info->name, spec);
}

/* As in RFC 9562, which is how nvidia-smi and vulkaninfo print them. */
static json_t *describe_uuid(const uint8_t *uuid)
{
    return json_sprintf("%02x%02x%02x%02x-%02x%02x-%02x%02x-%02x%02x-%02x%02x%02x%02x%02x%02x", uuid[0], uuid[1],
                        uuid[2], uuid[3], uuid[4], uuid[5], uuid[6], uuid[7], uuid[8], uuid[9], uuid[10], uuid[11],
                        uuid[12], uuid[13], uuid[14], uuid[15]);
}

json_t *device_describe(const struct device_info *info, unsigned index)
{
    return json_pack("{sisssssssssssssIsIsisisbso*s[s*s*]}", "index", (int)index, "name", info->name, "vendor",
                     info->vendor, "platform", info->platform, "type", type_name(info), "version", info->version,
                     "driver", info->driver, "memory", (json_int_t)info->memory, "local_memory",
                     (json_int_t)info->limits.local_memory, "compute_units", (int)info->compute_units, "cores",
                     (int)info->cores, "integrated", info->class == CLASS_INTEGRATED_GPU, "uuid",
                     info->has_uuid ? describe_uuid(info->uuid) : NULL, "imports",
                     info->imports_opaque_fd ? "opaque-fd" : NULL, info->imports_dma_buf ? "dma-buf" : NULL);
}
