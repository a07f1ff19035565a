/* Finds the machine's OpenCL devices, and ranks them. */
#ifndef THAW_DISCOVERY_H
#define THAW_DISCOVERY_H

#include "daemon/device/driver/info.h"

#define DEFAULT_VENDORS "/etc/OpenCL/vendors"

enum {
    MAX_FOUND = 32
};

/* Best first: by class, and then by cores. Returns how many there are. */
unsigned discover_devices(struct device_info found[MAX_FOUND]);

/* Appends the devices that have appeared since, even those of a driver that was installed later. Returns the new
 * count. */
unsigned discover_late_devices(struct device_info found[MAX_FOUND], unsigned count);

#endif
