/* Lets a header serve both the host's C and OpenCL C. */
#ifndef THAW_CL_SHARED_H
#define THAW_CL_SHARED_H

#ifdef __OPENCL_C_VERSION__
#include "include/thaw/constants.h"
typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;
#define GLOBAL global
#define LOCAL local
#define CONSTANT constant
#define INLINE static inline __attribute__((always_inline))
#define leading_zeros(value) clz(value)
#else
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <thaw/constants.h>
#define GLOBAL
#define LOCAL
#define CONSTANT static const
#define INLINE static inline
#define leading_zeros(value) ((uint32_t)__builtin_clz(value))
#endif

enum {
    QUAD_BYTES = 16 /* the most that a lane loads or stores at once */
};

/* Not for 0. */
INLINE uint32_t highest_bit(uint32_t value)
{
    return 31 - leading_zeros(value);
}

#endif
