/* The only place where kernels differ by vendor. Each function has a plain form with the same result. */
#ifndef THAW_CL_VENDOR_H
#define THAW_CL_VENDOR_H

#include "cl/common/shared.h"

/* Compilers make the same of this as of a shift and an or. Oclgrind follows uninitialised bits one by one through it
 * and through shifts, but takes a whole value for uninitialised after any other operation. */
INLINE ulong join_words(uint high, uint low)
{
    union {
        uint words[2];
        ulong whole;
    } joined = { { low, high } };
    return joined.whole;
}

/* The high word of high:low shifted left by count mod 32. */
INLINE uint funnel_left(uint high, uint low, uint count)
{
#if NVIDIA_PTX
    uint result;
    __asm__("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(count));
    return result;
#else
    return (uint)(join_words(high, low) << (count & 31) >> 32);
#endif
}

/* The low word of high:low shifted right by count mod 32. */
INLINE uint funnel_right(uint high, uint low, uint count)
{
#if NVIDIA_PTX
    uint result;
    __asm__("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(count));
    return result;
#else
    return (uint)(join_words(high, low) >> (count & 31));
#endif
}

/* highest_bit(value), for a value other than 0, where the hardware has it as one instruction. */
INLINE uint find_top_bit(uint value)
{
#if NVIDIA_PTX
    uint result;
    __asm__("bfind.u32 %0, %1;" : "=r"(result) : "r"(value));
    return result;
#else
    return highest_bit(value);
#endif
}

INLINE uint reverse_bits(uint value)
{
#if NVIDIA_PTX
    __asm__("brev.b32 %0, %0;" : "+r"(value));
    return value;
#else
    value = (value >> 1 & 0x55555555) | (value & 0x55555555) << 1;
    value = (value >> 2 & 0x33333333) | (value & 0x33333333) << 2;
    value = (value >> 4 & 0x0F0F0F0F) | (value & 0x0F0F0F0F) << 4;
    value = (value >> 8 & 0x00FF00FF) | (value & 0x00FF00FF) << 8;
    return value >> 16 | value << 16;
#endif
}

/* For a word that others may be changing atomically. OpenCL 1.2 has no atomic load. A volatile one serves on devices,
 * but a race detector has to be told what is meant. */
INLINE uint load_atomically(volatile global uint *word)
{
#ifdef DETECTING_RACES
    return atomic_or(word, 0);
#else
    return *word;
#endif
}

/* The same address, which is aligned to a quad. For Hopper, NVIDIA's assembler would work it out again at most uses,
 * with a slow instruction; it cannot see through a shuffle. Every lane calls this, at the kernel's start. */
INLINE local void *kept_in_register(local void *memory)
{
#if NVIDIA_PTX
    uint address = (uint)(size_t)memory;
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(address));
    return (local void *)(size_t)(address / QUAD_BYTES * QUAD_BYTES);
#else
    return memory;
#endif
}

/* A hint that the lane's group will soon read there. */
INLINE void prefetch_line(global const void *address)
{
#if NVIDIA_PTX
    __asm__ volatile("prefetch.global.L1 [%0];" : : "l"(address));
#endif
}

/* Loads that take no branch. The address must depend on something read since the last barrier, since the compiler
 * is not told that these read memory. */
INLINE uint load_byte_if(bool wanted, global const uchar *address, uint otherwise)
{
#if NVIDIA_PTX
    __asm__("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u8 %0, [%1]; }"
            : "+r"(otherwise)
            : "l"(address), "r"((uint)wanted));
    return otherwise;
#else
    return wanted ? *address : otherwise;
#endif
}

INLINE uint load_word_if(bool wanted, global const uchar *address, uint otherwise)
{
#if NVIDIA_PTX
    __asm__("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; }"
            : "+r"(otherwise)
            : "l"(address), "r"((uint)wanted));
    return otherwise;
#else
    return wanted ? *(global const uint *)address : otherwise;
#endif
}

#endif
