/* Copies what has been downloaded from staging to where it belongs. */
#ifndef THAW_UNPACK_H
#define THAW_UNPACK_H

#include "daemon/plan/assembly.h"
#include "daemon/plan/ranges.h"

struct staged_assembly {
    const struct assembly *assembly;
    uint64_t offset;
};

/* Offsets count from the start of staging. */
struct unpacking {
    VECTOR(struct range) ranges;
    VECTOR(struct staged_assembly) assemblies;
};

/* All that is listed lies in the first `size` bytes. Several threads share a large copy. */
void unpack(const struct unpacking *unpacking, const uint8_t *staging, uint64_t size);

#endif
