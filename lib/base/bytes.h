/* Small helpers for sizes and fields, shared by the library, the tools and the daemon. */
#ifndef THAW_BYTES_H
#define THAW_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define CACHE_LINE 64
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

/* For a record that each item needs. Above 80 bytes GCC would use `rep stos`, which is slow to start. */
static inline void zero_record(void *record, size_t size)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += CACHE_LINE)
        memset((char *)record + at, 0, min_u64(size - at, CACHE_LINE));
}

/* GCC takes a function that only prefetches for one without effect, and drops the calls that it has not yet inlined. */
#define PREFETCHER __attribute__((always_inline)) static inline void

/* For a record that is about to be written. */
PREFETCHER prefetch_record(const void *record, size_t size)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_prefetch((const char *)record + at, 1);
}

/* The last copy may be cut short. The pattern is not empty, and is read only once. */
static inline void fill_with_copies(uint8_t *to, uint64_t size, const void *pattern, uint64_t pattern_size)
{
    memcpy(to, pattern, min_u64(pattern_size, size));
    for (uint64_t done = pattern_size; done < size; done *= 2)
        memcpy(to + done, to, min_u64(done, size - done));
}

/* Volatile, so that a field in memory that a client can rewrite is read exactly once. */
static inline uint64_t read_le(const volatile uint8_t *bytes, unsigned size)
{
    typedef uint32_t __attribute__((aligned(1), may_alias)) unaligned_word;
    if (size == sizeof(unaligned_word))
        return le32toh(*(const volatile unaligned_word *)bytes);
    uint64_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

/* The first eight bytes in one load, or as many as there are. Short fields are quicker to cut from this than to read.
 */
static inline uint64_t read_le_word(const volatile uint8_t *bytes, uint64_t available)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) unaligned_word;
    if (__builtin_expect(available < sizeof(unaligned_word), false))
        return read_le(bytes, (unsigned)available);
    return le64toh(*(const volatile unaligned_word *)bytes);
}

/* The count is below 64. */
static inline uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & (((uint64_t)1 << count) - 1);
}

static inline uint64_t read_be(const volatile uint8_t *bytes, unsigned size)
{
    return __builtin_bswap64(read_le(bytes, size)) >> 8 * (sizeof(uint64_t) - size);
}

static inline uint32_t read_be32(const volatile uint8_t *bytes)
{
    return (uint32_t)read_be(bytes, sizeof(uint32_t));
}

/* Whether the bytes begin with the magic number, or with as much of it as they hold. */
static inline bool may_begin_with(const uint8_t *bytes, uint64_t size, const void *magic, size_t magic_size)
{
    return size == 0 || memcmp(bytes, magic, min_u64(size, magic_size)) == 0;
}

#endif
