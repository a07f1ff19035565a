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
