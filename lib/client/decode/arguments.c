#include "lib/client/decode/arguments.h"

#include "lib/client/decode/dictionary.h"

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

int thawlib_read_params(const thaw_client *client, const struct thaw_params *params, struct thaw_wire_params *wire)
{
    struct thaw_params known = { 0 };
    int status =
        params ? thawlib_read_struct(&known, sizeof known, params, params->struct_size, "thaw_params") : THAW_OK;
    if (status == THAW_OK)
        status = thawlib_check_flags(known.flags, THAW_NO_CHECK | THAW_TIMED, "decode");
    if (status != THAW_OK)
        return status;
    if (known.engine > THAW_ENGINE_CPU)
        return FAIL(THAW_E_INVALID, "unknown engine %u", known.engine);
    /* Which formats exist is the daemon's to say: it may be newer than the library. */
    if (known.format > UINT8_MAX)
        return FAIL(THAW_E_UNSUPPORTED, "unknown format %u", known.format);
    if (known.dictionary && known.dictionary->client != client)
        return FAIL(THAW_E_INVALID, "the dictionary belongs to another client");
    *wire = (struct thaw_wire_params){ .format = (uint8_t)known.format,
                                       .engine = (uint8_t)known.engine,
                                       .flags = (uint16_t)known.flags,
                                       .dictionary = known.dictionary ? known.dictionary->id : 0,
                                       .max_window = known.max_window };
    return THAW_OK;
}
