/* Builds the kernels for a device, through a cache of built programs. */
#ifndef THAW_PROGRAM_H
#define THAW_PROGRAM_H

#include "daemon/device/discovery.h"

/* The cache directory may be NULL. NULL if the build fails, which is logged. */
cl_program program_build(cl_context context, const struct device_info *info, enum program_id id, const char *options,
                         const char *cache_directory);

#endif
