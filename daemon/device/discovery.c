#include "daemon/device/discovery.h"

#include "lib/common/bytes.h"

#include <stdio.h>
#include <string.h>

#define MAX_PLATFORMS 16
#define ASK(info, what, field) clGetDeviceInfo((info)->id, what, sizeof(field), &(field), NULL)

/* A field that the driver does not give stays zero. */
static void read_info(cl_platform_id platform, cl_device_id id, struct device_info *info)
{
    size_t group_size = 0, extents[16] = { 0 };
    cl_ulong local_memory = 0;
    cl_bool little_endian = CL_FALSE;
    *info = (struct device_info){ .id = id };
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof info->platform, info->platform, NULL);
    ASK(info, CL_DEVICE_NAME, info->name);
    ASK(info, CL_DEVICE_VENDOR, info->vendor);
    ASK(info, CL_DEVICE_VERSION, info->version);
    ASK(info, CL_DRIVER_VERSION, info->driver);
    ASK(info, CL_DEVICE_TYPE, info->type);
    ASK(info, CL_DEVICE_VENDOR_ID, info->vendor_id);
    ASK(info, CL_DEVICE_MAX_COMPUTE_UNITS, info->compute_units);
    ASK(info, CL_DEVICE_GLOBAL_MEM_SIZE, info->memory);
    ASK(info, CL_DEVICE_MAX_MEM_ALLOC_SIZE, info->largest_buffer);
    ASK(info, CL_DEVICE_LOCAL_MEM_SIZE, local_memory);
    ASK(info, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size);
    ASK(info, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents);
    ASK(info, CL_DEVICE_ENDIAN_LITTLE, little_endian);
    info->little_endian = little_endian;
    info->limits = (struct device_limits){ .local_memory = local_memory,
                                           .group_size = (uint32_t)min_u64(group_size, extents[0]),
                                           .has_ptx = strcmp(info->platform, "NVIDIA CUDA") == 0 };
}

static uint64_t merit(const struct device_info *info)
{
    uint64_t rank = info->type & CL_DEVICE_TYPE_GPU ? 2 : !(info->type & CL_DEVICE_TYPE_CPU);
    return rank << 32 | info->compute_units;
}

/* Equal devices keep the driver's order, so that their numbers are stable. */
static void insert_by_merit(struct device_info *found, unsigned count, const struct device_info *info)
{
    for (; count > 0 && merit(&found[count - 1]) < merit(info); count--)
        found[count] = found[count - 1];
    found[count] = *info;
}

unsigned discover_devices(struct device_info found[MAX_FOUND])
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    unsigned count = 0;
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return 0;
    for (cl_uint p = 0; p < min_u64(platform_count, MAX_PLATFORMS); p++) {
        cl_device_id ids[MAX_FOUND];
        cl_uint id_count = 0;
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_FOUND, ids, &id_count) != CL_SUCCESS)
            continue;
        for (cl_uint i = 0; i < id_count && count < MAX_FOUND; i++) {
            struct device_info info;
            read_info(platforms[p], ids[i], &info);
            insert_by_merit(found, count++, &info);
        }
    }
    return count;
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

json_t *device_describe(const struct device_info *info, unsigned index)
{
    return json_pack("{sisssssssssssssIsIsi}", "index", (int)index, "name", info->name, "vendor", info->vendor,
                     "platform", info->platform, "type", type_name(info), "version", info->version, "driver",
                     info->driver, "memory", (json_int_t)info->memory, "local_memory",
                     (json_int_t)info->limits.local_memory, "compute_units", (int)info->compute_units);
}
