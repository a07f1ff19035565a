#include "lib/client/link/arguments.h"

#include <string.h>

int thawlib_check_struct_size(size_t given_size, size_t known_size, const char *name)
{
    if (given_size < known_size)
        return FAIL(THAW_E_INVALID, "struct %s: struct_size is %zu, and must be at least %zu", name, given_size,
                    known_size);
    return THAW_OK;
}

int thawlib_read_struct(void *known, size_t known_size, const void *given, size_t given_size, const char *name)
{
    int status = thawlib_check_struct_size(given_size, known_size, name);
    if (status != THAW_OK)
        return status;
    for (size_t at = known_size; at < given_size; at++)
        if (((const uint8_t *)given)[at] != 0)
            return FAIL(THAW_E_UNSUPPORTED, "struct %s sets a field at byte %zu, which libthaw %s does not know", name,
                        at, thaw_version());
    memcpy(known, given, known_size);
    return THAW_OK;
}

int thawlib_read_grown_struct(void *known, size_t known_size, size_t first_size, const void *given, size_t given_size,
                              const char *name)
{
    size_t size = given_size < known_size ? first_size : known_size;
    memset((uint8_t *)known + size, 0, known_size - size);
    return thawlib_read_struct(known, size, given, given_size, name);
}

void thawlib_write_struct(void *given, size_t given_size, const void *known, size_t known_size)
{
    memcpy(given, known, known_size);
    if (given_size > known_size)
        memset((uint8_t *)given + known_size, 0, given_size - known_size);
}

int thawlib_check_flags(uint32_t flags, uint32_t known, const char *kind)
{
    return flags & ~known ? FAIL(THAW_E_INVALID, "unknown %s flags 0x%x", kind, flags & ~known) : THAW_OK;
}
