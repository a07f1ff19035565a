/* cmocka, with the headers that it needs before it, and a comparison that says where bytes differ. */
#ifndef THAW_TEST_CHECK_H
#define THAW_TEST_CHECK_H

#include "lib/base/bytes.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static inline void assert_same_bytes(const uint8_t *got, const uint8_t *expected, size_t size, uint64_t seed)
{
    if (size > 0 && !got)
        abort();
    if (size == 0 || memcmp(got, expected, size) == 0)
        return;
    size_t at = 0;
    while (got[at] == expected[at])
        at++;
    fail_msg("seed %llu: byte %zu of %zu is 0x%02x, not 0x%02x", (unsigned long long)seed, at, size, got[at],
             expected[at]);
}

static inline void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

#endif
