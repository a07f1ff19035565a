/* Reads OpenZL's integers from bytes that a client may be rewriting: each is read once. */
#ifndef THAW_OPENZL_READER_H
#define THAW_OPENZL_READER_H

#include "lib/base/bytes.h"

#include <stdbool.h>
#include <thaw/constants.h>

/* The first fault sticks, and reads then give 0. */
struct openzl_reader {
    const uint8_t *bytes;
    uint64_t size, at;
    enum thaw_status fault; /* THAW_E_TRUNCATED or THAW_E_SIZE_OVERFLOW */
};

static inline uint64_t reader_left(const struct openzl_reader *reader)
{
    return reader->size - reader->at;
}

/* Returns where the bytes began. */
static inline uint64_t reader_skip(struct openzl_reader *reader, uint64_t count)
{
    uint64_t start = reader->at;
    if (reader->fault == THAW_OK && count > reader_left(reader))
        reader->fault = THAW_E_TRUNCATED;
    reader->at += reader->fault == THAW_OK ? count : 0;
    return start;
}

/* Of up to 8 bytes. */
static inline uint64_t reader_fixed(struct openzl_reader *reader, unsigned size)
{
    uint64_t start = reader_skip(reader, size);
    return reader->fault == THAW_OK ? read_le(reader->bytes + start, size) : 0;
}

static inline uint64_t reader_varint(struct openzl_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = reader_fixed(reader, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < (shift == 63 ? 2 : 0x80))
            return reader->fault == THAW_OK ? value : 0;
    }
    reader->fault = THAW_E_SIZE_OVERFLOW;
    return 0;
}

static inline uint64_t packed_bytes(uint64_t count, uint64_t bits)
{
    return divide_up(count * bits, 8);
}

/* One of the fields, of up to 32 bits each, that start at `fields`. */
static inline uint32_t packed_field(const uint8_t *fields, uint64_t index, unsigned bits)
{
    uint64_t first = index * bits;
    return (uint32_t)(read_le(fields + first / 8, (unsigned)divide_up(first % 8 + bits, 8)) >> first % 8 &
                      (((uint64_t)1 << bits) - 1));
}

/* The bits that it takes to tell this many things apart. */
static inline uint32_t bits_for(uint64_t count)
{
    return count <= 1 ? 0 : 64 - (uint32_t)__builtin_clzll(count - 1);
}

#endif
