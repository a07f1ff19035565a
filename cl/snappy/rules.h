/* What both the host and the kernels need of Snappy's framing format. */
#ifndef THAW_CL_SNAPPY_RULES_H
#define THAW_CL_SNAPPY_RULES_H

#include "cl/common/shared.h"

/* A chunk states its CRC-32C in this form. */
INLINE uint32_t snappy_masked(uint32_t crc)
{
    return (crc >> 15 | crc << 17) + 0xA282EAD8u;
}

#endif
