/* What a driver says of one device. */
#ifndef THAW_DEVICE_INFO_H
#define THAW_DEVICE_INFO_H

#include "daemon/device/driver/tuning.h"

#include <CL/cl_ext.h>
#include <jansson.h>

enum {
    INFO_TEXT = 256
};

enum pci_vendor {
    PCI_AMD = 0x1002,
    PCI_NVIDIA = 0x10de,
    PCI_INTEL = 0x8086
};

typedef cl_int(CL_API_CALL *handover_call)(cl_command_queue, cl_uint, const cl_mem *, cl_uint, const cl_event *,
                                           cl_event *);

struct device_info {
    cl_device_id id;
    cl_platform_id platform_id;
    char name[INFO_TEXT], vendor[INFO_TEXT], platform[INFO_TEXT], version[INFO_TEXT], driver[INFO_TEXT];
    cl_device_type type;
    cl_uint vendor_id, compute_units;
    cl_ulong memory, largest_buffer;
    struct device_limits limits;
    bool little_endian, is_pocl;

    bool has_uuid, imports_opaque_fd, imports_dma_buf;
    uint8_t uuid[CL_UUID_SIZE_KHR];
    handover_call acquire_import, release_import;
};

/* False if the driver leaves a question unanswered. */
bool device_read_info(cl_platform_id platform, cl_device_id id, struct device_info *info);

/* The spec is as in struct service_settings; the index is the device's place in what was discovered. */
bool device_matches(const struct device_info *info, unsigned index, const char *spec);

/* A new reference, or NULL without memory. */
json_t *device_describe(const struct device_info *info, unsigned index);

#endif
