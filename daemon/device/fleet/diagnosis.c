#include "daemon/device/fleet/diagnosis.h"

#include "lib/base/bytes.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static const struct gpu_vendor {
    enum pci_vendor id;
    const char *name, *pci_text;
    const char *node;    /* shows the GPU where /sys does not, as in some containers */
    const char *library; /* part of what its ICD file says */
    const char *install;
} gpu_vendors[] = {
    { PCI_NVIDIA, "NVIDIA", "0x10de", "/dev/nvidia[0-9]*", "libnvidia-opencl",
      "install the driver's OpenCL part (nvidia-opencl-icd on Debian, libnvidia-compute-* on Ubuntu); a container "
      "needs "
      "NVIDIA_DRIVER_CAPABILITIES=compute,utility" },
    { PCI_AMD, "AMD", "0x1002", "/dev/kfd", "amdocl",
      "install ROCm's OpenCL runtime (rocm-opencl-icd), or mesa-opencl-icd and set RUSTICL_ENABLE=radeonsi" },
    { PCI_INTEL, "Intel", "0x8086", NULL, "igdrcl", "install intel-opencl-icd" },
};

static bool file_mentions(const char *path, const char *text)
{
    char line[PATH_MAX];
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool mentioned = fgets(line, sizeof line, file) && strstr(line, text);
    fclose(file);
    return mentioned;
}

/* Whether a file matches the pattern and, unless text is NULL, has it in its first line. */
static bool any_file(const char *prefix, const char *pattern, const char *text)
{
    char path[PATH_MAX];
    glob_t matches = { 0 };
    bool found = false;
    snprintf(path, sizeof path, "%s%s", prefix, pattern);
    if (glob(path, 0, NULL, &matches) == 0) /* NOLINT(concurrency-mt-unsafe): only its tilde expansion is not */
        for (size_t i = 0; i < matches.gl_pathc && !found; i++)
            found = !text || file_mentions(matches.gl_pathv[i], text);
    globfree(&matches);
    return found;
}

static bool has_gpu_of(const struct gpu_vendor *vendor, const struct device_info *found, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (found[i].type & CL_DEVICE_TYPE_GPU && found[i].vendor_id == vendor->id)
            return true;
    return false;
}

void add_problem(json_t *problems, json_t *cause, json_t *fix)
{
    json_array_append_new(problems, json_pack("{soso}", "cause", cause, "fix", fix));
}

void diagnose_devices(const char *root, const char *vendors, const struct device_info *found, unsigned count,
                      json_t *problems)
{
    char folder[PATH_MAX / 2];
    snprintf(folder, sizeof folder, "%s%s", vendors ? vendors : root, vendors ? "" : DEFAULT_VENDORS);
    const char *why = vendors ? " (which OCL_ICD_VENDORS names; that overrides " DEFAULT_VENDORS ")" : "";
    for (const struct gpu_vendor *vendor = gpu_vendors; vendor < gpu_vendors + COUNT_OF(gpu_vendors); vendor++) {
        bool present = (vendor->node && any_file(root, vendor->node, NULL)) ||
                       any_file(root, "/sys/class/drm/renderD*/device/vendor", vendor->pci_text);
        if (!present || has_gpu_of(vendor, found, count))
            continue;
        if (any_file(folder, "/*.icd", vendor->library))
            add_problem(
                problems,
                json_sprintf("an %s GPU is present and its ICD is registered, but OpenCL does not list it",
                             vendor->name),
                json_string("check that the library named in the ICD file is installed and matches the kernel's "
                            "driver, and that the daemon's user may open the GPU's files in /dev; then restart thawd"));
        else
            add_problem(
                problems,
                json_sprintf("an %s GPU is present, but its ICD is not registered in %s%s", vendor->name, folder, why),
                json_sprintf("%s; then restart thawd", vendor->install));
    }
    if (count == 0)
        add_problem(problems, json_sprintf("no ICD in %s%s gives an OpenCL device", folder, why),
                    json_string("install your GPU's OpenCL driver, or pocl-opencl-icd to run the kernels on the CPU; "
                                "then restart thawd"));
}
