/* The caller's structs, which may come from an older or a newer header than the library's. */
#ifndef THAW_LIB_ARGUMENTS_H
#define THAW_LIB_ARGUMENTS_H

#include "lib/client/link/error.h"

#include <stddef.h>
#include <thaw/thaw.h>

int thawlib_check_struct_size(size_t given_size, size_t known_size, const char *name);

/* Refuses a struct that sets fields which this release does not know. */
int thawlib_read_struct(void *known, size_t known_size, const void *given, size_t given_size, const char *name);

/* The same for a struct that has grown since it was released with `first_size`. Fields that it lacks become zero. */
int thawlib_read_grown_struct(void *known, size_t known_size, size_t first_size, const void *given, size_t given_size,
                              const char *name);

/* Zeroes the fields that this release does not know. */
void thawlib_write_struct(void *given, size_t given_size, const void *known, size_t known_size);

int thawlib_check_flags(uint32_t flags, uint32_t known, const char *kind);

#endif
