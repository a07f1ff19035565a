#include "daemon/device/fleet/discovery.h"

#include "lib/base/bytes.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVIDIA_LIBRARY "libnvidia-opencl.so.1"

enum {
    MAX_PLATFORMS = 16
};

typedef void *(CL_API_CALL *call_finder)(const char *name);
typedef cl_int(CL_API_CALL *platform_lister)(cl_uint room, cl_platform_id *platforms, cl_uint *count);

static uint64_t merit(const struct device_info *info)
{
    return (uint64_t)info->class << 32 | info->cores;
}

/* Equal devices keep the driver's order, so that their numbers are stable. */
static void insert_by_merit(struct device_info *found, unsigned count, const struct device_info *info)
{
    for (; count > 0 && merit(&found[count - 1]) < merit(info); count--)
        found[count] = found[count - 1];
    found[count] = *info;
}

static bool is_known(const struct device_info *found, unsigned count, cl_device_id id)
{
    while (count > 0 && found[count - 1].id != id)
        count--;
    return count > 0;
}

/* The first `kept` devices keep their numbers. One that its driver does not describe is tried again next time. */
static unsigned add_devices(struct device_info *found, unsigned kept, unsigned count, cl_platform_id platform)
{
    cl_device_id ids[MAX_FOUND];
    cl_uint id_count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_FOUND, ids, &id_count) != CL_SUCCESS)
        return count;
    for (cl_uint i = 0; i < min_u64(id_count, MAX_FOUND) && count < MAX_FOUND; i++) {
        struct device_info info;
        if (!is_known(found, count, ids[i]) && device_read_info(platform, ids[i], &info))
            insert_by_merit(found + kept, count++ - kept, &info);
    }
    return count;
}

static unsigned add_loaded_devices(struct device_info *found, unsigned kept)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    unsigned count = kept;
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return count;
    for (cl_uint i = 0; i < min_u64(platform_count, MAX_PLATFORMS); i++)
        count = add_devices(found, kept, count, platforms[i]);
    return count;
}

static void *open_library(const char *icd_file)
{
    char name[PATH_MAX] = "";
    FILE *file = fopen(icd_file, "re");
    if (!file)
        return NULL;
    if (fgets(name, sizeof name, file))
        name[strcspn(name, "\r\n")] = '\0';
    fclose(file);
    return *name ? dlopen(name, RTLD_LAZY | RTLD_LOCAL) : NULL;
}

/* A driver that has nothing to offer is unloaded, so that it starts afresh next time. One that follows version 2 of
 * the extension relies on a table that the loader makes, and is left alone. */
static unsigned load_driver(void *library, cl_platform_id *platforms, unsigned room)
{

    if (!library)
        return 0;
    call_finder find = (call_finder)dlsym(library, "clGetExtensionFunctionAddress");
    platform_lister list =
        find && !find("clIcdSetPlatformDispatchDataKHR") ? (platform_lister)find("clIcdGetPlatformIDsKHR") : NULL;
    cl_uint count = 0;
    if (list && list(room, platforms, &count) == CL_SUCCESS && count > 0)
        return (unsigned)min_u64(count, room);
    dlclose(library);
    return 0;
}

/* The ICD loader reads its folder only once, so drivers that come later are loaded here. The loader still serves their
 * platforms: by cl_khr_icd, it passes each call on through a table at the start of the object. */
static unsigned load_late_drivers(cl_platform_id platforms[MAX_PLATFORMS])
{
    const char *folder = secure_getenv("OCL_ICD_VENDORS");
    char pattern[PATH_MAX];
    glob_t files = { 0 };
    unsigned count = 0;
    snprintf(pattern, sizeof pattern, "%s/*.icd", folder && *folder ? folder : DEFAULT_VENDORS);
    if (glob(pattern, 0, NULL, &files) == 0) /* NOLINT(concurrency-mt-unsafe): only its tilde expansion is not */
        for (size_t i = 0; i < files.gl_pathc && count < MAX_PLATFORMS; i++)
            count += load_driver(open_library(files.gl_pathv[i]), platforms + count, MAX_PLATFORMS - count);
    globfree(&files);
    return count;
}

/* Most GPU containers have NVIDIA's library and no ICD file that names it. An operator who chooses vendors means it. */
static unsigned add_unregistered_nvidia(struct device_info found[MAX_FOUND], unsigned kept, unsigned count)
{
    static const char *const choices[] = { "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH" };
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (secure_getenv(choices[i]) && *secure_getenv(choices[i]))
            return count;
    for (unsigned i = 0; i < count; i++)
        if (found[i].vendor_id == PCI_NVIDIA)
            return count;
    cl_platform_id platforms[MAX_PLATFORMS];
    const unsigned platform_count =
        load_driver(dlopen(NVIDIA_LIBRARY, RTLD_LAZY | RTLD_LOCAL), platforms, MAX_PLATFORMS);
    for (unsigned i = 0; i < platform_count; i++)
        count = add_devices(found, kept, count, platforms[i]);
    return count;
}

unsigned discover_devices(struct device_info found[MAX_FOUND])
{
    return add_unregistered_nvidia(found, 0, add_loaded_devices(found, 0));
}

unsigned discover_late_devices(struct device_info found[MAX_FOUND], unsigned count)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    unsigned kept = count, platform_count = load_late_drivers(platforms);
    count = add_loaded_devices(found, kept);
    for (unsigned i = 0; i < platform_count; i++)
        count = add_devices(found, kept, count, platforms[i]);
    return add_unregistered_nvidia(found, kept, count);
}
