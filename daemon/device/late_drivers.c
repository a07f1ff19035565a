/* By cl_khr_icd, every object starts with its driver's table of calls, and the loader only passes calls on through
 * that table. So it serves a platform that it has never heard of. */
#include "daemon/device/late_drivers.h"

#include "lib/base/bytes.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *(CL_API_CALL *call_finder)(const char *name);
typedef cl_int(CL_API_CALL *platform_lister)(cl_uint room, cl_platform_id *platforms, cl_uint *count);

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
static unsigned load_driver(const char *icd_file, cl_platform_id *platforms, unsigned room)
{
    void *library = open_library(icd_file);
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

unsigned load_late_drivers(cl_platform_id platforms[MAX_PLATFORMS])
{
    const char *folder = secure_getenv("OCL_ICD_VENDORS");
    char pattern[PATH_MAX];
    glob_t files = { 0 };
    unsigned count = 0;
    snprintf(pattern, sizeof pattern, "%s/*.icd", folder && *folder ? folder : DEFAULT_VENDORS);
    if (glob(pattern, 0, NULL, &files) == 0) /* NOLINT(concurrency-mt-unsafe): only its tilde expansion is not */
        for (size_t i = 0; i < files.gl_pathc && count < MAX_PLATFORMS; i++)
            count += load_driver(files.gl_pathv[i], platforms + count, MAX_PLATFORMS - count);
    globfree(&files);
    return count;
}
