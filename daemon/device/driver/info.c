#include "daemon/device/driver/info.h"

#include "lib/base/bytes.h"

#include <stdio.h>
#include <string.h>

#define EXTENSIONS_TEXT (64 * KIB)
#define ASK(info, what, field) clGetDeviceInfo((info)->id, what, sizeof(field), &(field), NULL)

static handover_call find_call(cl_platform_id platform, const char *name)
{
    return (handover_call)clGetExtensionFunctionAddressForPlatform(platform, name);
}

/* Some drivers name the kinds of descriptor among their extensions, and some only list them when asked. */
static bool read_import_support(struct device_info *info)
{
    char extensions[EXTENSIONS_TEXT] = "";
    cl_uint kinds[16] = { 0 };
    if (ASK(info, CL_DEVICE_EXTENSIONS, extensions) != CL_SUCCESS)
        return false;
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

bool device_read_info(cl_platform_id platform, cl_device_id id, struct device_info *info)
{
    size_t group_size = 0, extents[16] = { 0 };
    cl_ulong local_memory = 0;
    cl_bool little_endian = CL_FALSE;
    *info = (struct device_info){ .id = id, .platform_id = platform };
    if (clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof info->platform, info->platform, NULL) ||
        ASK(info, CL_DEVICE_NAME, info->name) || ASK(info, CL_DEVICE_VENDOR, info->vendor) ||
        ASK(info, CL_DEVICE_VERSION, info->version) || ASK(info, CL_DRIVER_VERSION, info->driver) ||
        ASK(info, CL_DEVICE_TYPE, info->type) || ASK(info, CL_DEVICE_VENDOR_ID, info->vendor_id) ||
        ASK(info, CL_DEVICE_MAX_COMPUTE_UNITS, info->compute_units) ||
        ASK(info, CL_DEVICE_GLOBAL_MEM_SIZE, info->memory) ||
        ASK(info, CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->largest_buffer) ||
        ASK(info, CL_DEVICE_LOCAL_MEM_SIZE, local_memory) || ASK(info, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size) ||
        ASK(info, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents) || ASK(info, CL_DEVICE_ENDIAN_LITTLE, little_endian))
        return false;
    info->little_endian = little_endian;
    info->is_pocl = strcmp(info->platform, "Portable Computing Language") == 0;
    info->limits = (struct device_limits){ .local_memory = local_memory,
                                           .group_size = (uint32_t)min_u64(group_size, extents[0]),
                                           .has_ptx = strcmp(info->platform, "NVIDIA CUDA") == 0,
                                           .is_cpu = info->type & CL_DEVICE_TYPE_CPU || info->is_pocl };
    info->limits.cuts_loops = strncmp(info->name, "llvmpipe", strlen("llvmpipe")) == 0;
    return read_import_support(info);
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
    return json_pack("{sisssssssssssssIsIsiso*s[s*s*]}", "index", (int)index, "name", info->name, "vendor",
                     info->vendor, "platform", info->platform, "type", type_name(info), "version", info->version,
                     "driver", info->driver, "memory", (json_int_t)info->memory, "local_memory",
                     (json_int_t)info->limits.local_memory, "compute_units", (int)info->compute_units, "uuid",
                     info->has_uuid ? describe_uuid(info->uuid) : NULL, "imports",
                     info->imports_opaque_fd ? "opaque-fd" : NULL, info->imports_dma_buf ? "dma-buf" : NULL);
}
