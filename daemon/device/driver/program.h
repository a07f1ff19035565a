/* Builds the kernels for a device, through a cache of built programs. */
#ifndef THAW_PROGRAM_H
#define THAW_PROGRAM_H

#include "daemon/device/driver/info.h"

#define BUILD_FAILURE "the kernels do not build; the daemon's log has the compiler's words"

/* For an index into `formats`: the program that holds its own kernels. */
enum program_id program_of_format(size_t format);

/* A bit for each program that work of this kind needs. */
uint32_t programs_for_kind(size_t kind);

/* The cache directory may be NULL. NULL if the build fails, which is logged. */
cl_program program_build(cl_context context, const struct device_info *info, enum program_id id, const char *options,
                         const char *cache_directory);

/* So that the next build starts from the source. */
void program_discard_cached(const struct device_info *info, enum program_id id, const char *options,
                            const char *cache_directory);

#endif
