/* The machine's OpenCL devices, and which of them the settings ask for. */
#ifndef THAW_DISCOVERY_H
#define THAW_DISCOVERY_H

#include "daemon/device/tuning.h"

#include <CL/cl.h>
#include <jansson.h>

enum {
    MAX_FOUND = 32,
    INFO_TEXT = 256
};

enum pci_vendor {
    PCI_AMD = 0x1002,
    PCI_NVIDIA = 0x10de,
    PCI_INTEL = 0x8086
};

struct device_info {
    cl_device_id id;
    char name[INFO_TEXT], vendor[INFO_TEXT], platform[INFO_TEXT], version[INFO_TEXT], driver[INFO_TEXT];
    cl_device_type type;
    cl_uint vendor_id, compute_units;
    cl_ulong memory, largest_buffer;
    struct device_limits limits;
    bool little_endian;
};

/* Best first: GPUs before other devices, and larger ones before smaller. Returns how many there are. */
unsigned discover_devices(struct device_info found[MAX_FOUND]);

/* The spec is as in struct service_settings; the index is the device's place in what was discovered. */
bool device_matches(const struct device_info *info, unsigned index, const char *spec);

/* A new reference, or NULL without memory. */
json_t *device_describe(const struct device_info *info, unsigned index);

#endif
