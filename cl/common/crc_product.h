/* Products modulo a CRC's polynomial, with which the host and the kernels join CRCs. The highest bit is x^0. */
#ifndef THAW_CL_CRC_PRODUCT_H
#define THAW_CL_CRC_PRODUCT_H

#include "cl/common/shared.h"

#define CRC_ONE 0x80000000u
#define CRC_OVER_A_BYTE (CRC_ONE >> 8)

enum crc_kind {
    CRC_32,
    CRC_32C
};

INLINE uint32_t crc_times_x(enum crc_kind kind, uint32_t value)
{
    uint32_t polynomial = kind == CRC_32 ? 0xEDB88320u : 0x82F63B78u;
    return value >> 1 ^ (value & 1 ? polynomial : 0);
}

INLINE uint32_t crc_multiply(enum crc_kind kind, uint32_t left, uint32_t right)
{
    uint32_t product = 0;
#ifdef __OPENCL_C_VERSION__
#pragma unroll
#endif
    for (uint32_t bit = 0; bit < 32; bit++)
        product = crc_times_x(kind, product) ^ (left >> bit & 1 ? right : 0);
    return product;
}

#endif
