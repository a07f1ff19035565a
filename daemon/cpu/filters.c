/* The loops take 16 bytes at a time, in the compiler's own vectors, which every processor has in some form. */
#include "daemon/cpu/filters.h"

#include "cl/stage/tables.h"
#include "lib/base/bytes.h"

#include <isa-l/crc.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef uint16_t shorts8 __attribute__((vector_size(16)));
typedef uint32_t words4 __attribute__((vector_size(16)));

enum {
    VECTOR_BYTES = sizeof(bytes16),
    WIDEST_INTERLEAVED = 16,
    BITS = 8,
    BIT_TILE = 512,        /* elements whose planes of bytes are made before they are interleaved */
    FLETCHER_VECTORS = 256 /* the most whose second sums still fit 32 bits */
};

ALWAYS_INLINE bytes16 load_vector(const uint8_t *bytes)
{
    bytes16 vector;
    memcpy(&vector, bytes, sizeof vector);
    return vector;
}

/* Makes vectors of elements from one vector of each plane. Each round is a perfect shuffle of all the bytes. */
ALWAYS_INLINE void interleave_vectors(bytes16 *vectors, unsigned width)
{
#pragma GCC unroll 4
    for (unsigned round = 0; round < (unsigned)__builtin_ctz(width); round++) {
        bytes16 next[WIDEST_INTERLEAVED];
#pragma GCC unroll 8
        for (size_t i = 0; i < width / 2; i++) {
            bytes16 a = vectors[i], b = vectors[i + width / 2];
            next[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            next[2 * i + 1] =
                __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < width; i++)
            vectors[i] = next[i];
    }
}

/* For a constant width, as in swap_fixed and sum_fixed. Returns how many elements it has done. */
ALWAYS_INLINE uint64_t interleave_fixed(unsigned width, const uint8_t *planes, uint64_t plane_size, uint64_t count,
                                        uint8_t *to)
{
    uint64_t done = 0;
    for (; done + VECTOR_BYTES <= count; done += VECTOR_BYTES) {
        bytes16 vectors[WIDEST_INTERLEAVED];
#pragma GCC unroll 16
        for (size_t i = 0; i < width; i++)
            vectors[i] = load_vector(planes + i * plane_size + done);
        interleave_vectors(vectors, width);
#pragma GCC unroll 16
        for (size_t i = 0; i < width; i++)
            memcpy(to + done * width + i * VECTOR_BYTES, &vectors[i], VECTOR_BYTES);
    }
    return done;
}

/* Plane n holds byte n of each element. An element may have more bytes than there are planes here. */
static void interleave(const uint8_t *planes, uint64_t plane_size, uint32_t plane_count, uint64_t count, uint8_t *to,
                       uint32_t width)
{
    uint64_t done = 0;
    switch (plane_count == width ? width : 0) {
    case 1:
        memcpy(to, planes, count);
        return;
    case 2:
        done = interleave_fixed(2, planes, plane_size, count, to);
        break;
    case 4:
        done = interleave_fixed(4, planes, plane_size, count, to);
        break;
    case 8:
        done = interleave_fixed(8, planes, plane_size, count, to);
        break;
    case 16:
        done = interleave_fixed(16, planes, plane_size, count, to);
        break;
    default:
        break;
    }
    for (; done < count; done++)
        for (uint64_t i = 0; i < plane_count; i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): join_bits fills `count` bytes of each plane */
            to[done * width + i] = planes[i * plane_size + done];
}

/* Transposes the 8 by 8 bits at each of the 16 places, by swapping ever smaller squares. */
ALWAYS_INLINE void transpose_bits(bytes16 *rows)
{
    static const uint16_t masks[] = { [4] = 0x0F0F, [2] = 0x3333, [1] = 0x5555 };
#pragma GCC unroll 3
    for (unsigned round = 0; round < 3; round++) {
        unsigned side = 4 >> round;
#pragma GCC unroll 8
        for (unsigned i = 0; i < BITS; i++) {
            if (i & side)
                continue;
            shorts8 differing = ((shorts8)rows[i] >> side ^ (shorts8)rows[i + side]) & masks[side];
            rows[i] ^= (bytes16)(differing << side);
            rows[i + side] ^= (bytes16)differing;
        }
    }
}

/* Row n holds bit n of each byte, lowest bit first. The plane has room for whole vectors of each row. */
static void join_bits(const uint8_t *rows, uint64_t row_size, uint64_t size, uint8_t *plane)
{
    for (uint64_t at = 0; at < size; at += VECTOR_BYTES) {
        bytes16 vectors[BITS];
        uint8_t rest[BITS][VECTOR_BYTES];
        bool is_short = size - at < VECTOR_BYTES;
        for (size_t i = 0; is_short && i < BITS; i++)
            memcpy(memset(rest[i], 0, VECTOR_BYTES), rows + i * row_size + at, size - at);
        const uint8_t *first = is_short ? rest[0] : rows + at;
        uint64_t stride = is_short ? VECTOR_BYTES : row_size;
#pragma GCC unroll 8
        for (size_t i = 0; i < BITS; i++)
            vectors[i] = load_vector(first + i * stride);
        transpose_bits(vectors);
        interleave_vectors(vectors, BITS);
#pragma GCC unroll 8
        for (size_t i = 0; i < BITS; i++)
            memcpy(plane + at * BITS + i * VECTOR_BYTES, &vectors[i], VECTOR_BYTES);
    }
}

/* The count is a multiple of 8. */
static void unshuffle_bits(const uint8_t *from, uint64_t count, uint8_t *to, uint32_t width)
{
    uint8_t planes[WIDEST_INTERLEAVED * BIT_TILE];
    for (uint64_t first = 0; first < count; first += BIT_TILE) {
        uint64_t tile = min_u64(count - first, BIT_TILE);
        for (uint64_t byte = 0; byte < width; byte += WIDEST_INTERLEAVED) {
            uint32_t plane_count = (uint32_t)min_u64(width - byte, WIDEST_INTERLEAVED);
            for (uint64_t i = 0; i < plane_count; i++)
                join_bits(from + (byte + i) * count + first / BITS, count / BITS, tile / BITS, planes + i * BIT_TILE);
            interleave(planes, BIT_TILE, plane_count, tile, to + first * width + byte, width);
        }
    }
}

ALWAYS_INLINE void swap_fixed(uint32_t width, const uint8_t *from, uint64_t count, uint8_t *to)
{
    for (uint64_t i = 0; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, from + i * width, width);
        value = __builtin_bswap64(value) >> BITS * (sizeof value - width);
        memcpy(to + i * width, &value, width);
    }
}

static void swap_bytes(const uint8_t *from, uint64_t count, uint8_t *to, uint32_t width)
{
    uint64_t done = 0;
    for (; width == 2 && done + VECTOR_BYTES / 2 <= count; done += VECTOR_BYTES / 2) {
        shorts8 vector = (shorts8)load_vector(from + 2 * done);
        vector = vector << BITS | vector >> BITS;
        memcpy(to + 2 * done, &vector, sizeof vector);
    }
    if (width == 4)
        swap_fixed(4, from, count, to);
    else if (width == 8)
        swap_fixed(8, from, count, to);
    else
        for (; done < count; done++)
            for (uint64_t i = 0; i < width; i++)
                to[done * width + i] = from[(done + 1) * width - 1 - i];
}

ALWAYS_INLINE void sum_fixed(uint32_t width, uint32_t stored_width, bool is_signed, const uint8_t *from, uint64_t size,
                             uint8_t *to)
{
    uint64_t sum = 0, sign = is_signed && stored_width < width ? (uint64_t)1 << (BITS * stored_width - 1) : 0;
    for (uint64_t i = 0; i < size / stored_width; i++) {
        uint64_t value = 0;
        memcpy(&value, from + i * stored_width, stored_width);
        sum += (value ^ sign) - sign;
        memcpy(to + i * width, &sum, width);
    }
}

static void sum_differences(const struct filter *filter, const uint8_t *from, uint64_t size, uint8_t *to)
{
    switch (filter->width == filter->stored_width ? filter->width : 0) {
    case 1:
        sum_fixed(1, 1, false, from, size, to);
        break;
    case 2:
        sum_fixed(2, 2, false, from, size, to);
        break;
    case 4:
        sum_fixed(4, 4, false, from, size, to);
        break;
    case 8:
        sum_fixed(8, 8, false, from, size, to);
        break;
    default:
        sum_fixed(filter->width, filter->stored_width, filter->is_signed, from, size, to);
    }
}

/* Bytes after the last whole element stay as they are. With bits, so do those after the last eight whole elements. */
static void reorder_block(const struct filter *filter, const uint8_t *from, uint64_t size, uint8_t *to)
{
    uint64_t count = size / filter->width;
    if (filter->kind == THAW_FILTER_BIT_UNSHUFFLE)
        count -= count % BITS;
    if (filter->kind == THAW_FILTER_UNSHUFFLE)
        interleave(from, count, filter->width, count, to, filter->width);
    else if (filter->kind == THAW_FILTER_BIT_UNSHUFFLE)
        unshuffle_bits(from, count, to, filter->width);
    else
        swap_bytes(from, count, to, filter->width);
    memcpy(to + count * filter->width, from + count * filter->width, size - count * filter->width);
}

void filter_apply(const struct filter *filter, const uint8_t *from, uint64_t size, uint8_t *to)
{
    if (filter->kind == THAW_FILTER_DELTA) {
        sum_differences(filter, from, size, to);
        return;
    }
    for (uint64_t at = 0; at < size; at += filter->block_size)
        reorder_block(filter, from + at, min_u64(size - at, filter->block_size), to + at);
}

/* The words are big-endian. Each of a vector's eight words has its own two sums. They are then added up, with the
 * second sums weighted by how far their word lies from the end. */
static uint32_t fletcher32(const uint8_t *bytes, uint64_t size)
{
    uint64_t first = 0, second = 0, at = 0;
    while (size - at >= VECTOR_BYTES) {
        uint64_t count = min_u64((size - at) / VECTOR_BYTES, FLETCHER_VECTORS);
        words4 even = { 0 }, odd = { 0 }, even_sums = { 0 }, odd_sums = { 0 };
        for (uint64_t end = at + count * VECTOR_BYTES; at < end; at += VECTOR_BYTES) {
            shorts8 swapped = (shorts8)load_vector(bytes + at);
            words4 pairs = (words4)(swapped << BITS | swapped >> BITS);
            even_sums += even += pairs & UINT16_MAX;
            odd_sums += odd += pairs >> 16;
        }
        second += first * count * 8;
        for (uint64_t i = 0; i < 4; i++) {
            first += (uint64_t)even[i] + odd[i];
            second += 8 * ((uint64_t)even_sums[i] + odd_sums[i]) - 2 * i * even[i] - (2 * i + 1) * odd[i];
        }
        first = fletcher_fold(first);
        second = fletcher_fold(second);
    }
    for (; at < size; at += 2)
        second += first += (uint64_t)bytes[at] << BITS | (at + 1 < size ? bytes[at + 1] : 0);
    return fletcher_fold(second) << 16 | fletcher_fold(first);
}

uint32_t filter_checksum(enum thaw_filter_kind kind, const uint8_t *bytes, uint64_t size)
{
    return kind == THAW_FILTER_FLETCHER32 ? fletcher32(bytes, size) : ~crc32_iscsi((uint8_t *)bytes, (int)size, ~0u);
}
