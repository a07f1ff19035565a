/* The ICD loader reads its folder once in a process's life. This finds the drivers that have come since. */
#ifndef THAW_LATE_DRIVERS_H
#define THAW_LATE_DRIVERS_H

#include <CL/cl.h>

#define DEFAULT_VENDORS "/etc/OpenCL/vendors"

enum {
    MAX_PLATFORMS = 16
};

/* The platforms of every driver in the folder, known to the loader or not. Returns how many there are. */
unsigned load_late_drivers(cl_platform_id platforms[MAX_PLATFORMS]);

#endif
