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

enum driver {
    DRIVER_OTHER,
    DRIVER_NVIDIA,
    DRIVER_INTEL, /* its driver for GPUs */
    DRIVER_ROCM,
    DRIVER_RUSTICL,
    DRIVER_POCL
};

/* Worst first. */
enum device_class {
    CLASS_CPU,
    CLASS_OTHER,
    CLASS_INTEGRATED_GPU,
    CLASS_DISCRETE_GPU
};

/* How the large ranges of a region cross the link. */
enum transfer_method {
    TRANSFER_STAGED, /* copied through staging, as small ranges always are */
    TRANSFER_DIRECT, /* the driver is given the region's addresses */
    TRANSFER_PINNED, /* likewise, while a buffer that is never mapped stands for the region */
    TRANSFER_MAPPED  /* likewise, while such a buffer stays mapped */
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
    bool little_endian;

    enum driver driver_id;
    enum device_class class;
    unsigned cores; /* of about the size of NVIDIA's, since drivers' compute units do not compare */
    enum transfer_method best_transfer;
    cl_mem_flags host_memory_flags; /* what a buffer needs if it is to stay in the host's memory */

    bool has_uuid, imports_opaque_fd, imports_dma_buf;
    uint8_t uuid[CL_UUID_SIZE_KHR];
    handover_call acquire_import, release_import;
};

/* False if the driver leaves a question unanswered. */
bool device_read_info(cl_platform_id platform, cl_device_id id, struct device_info *info);

const char *transfer_method_name(enum transfer_method method);

/* The spec is as in struct service_settings; the index is the device's place in what was discovered. */
bool device_matches(const struct device_info *info, unsigned index, const char *spec);

/* A new reference, or NULL without memory. */
json_t *device_describe(const struct device_info *info, unsigned index);

#endif
