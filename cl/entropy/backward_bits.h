/* Reads a bitstream from its last bit to its first (RFC 8878, 4.1), one lane per stream.
 *
 * The lanes of a warp stall together, and among many streams one is always about to miss the cache. So a lane
 * reads from its own ring in local memory, and keeps the load of the next sector in flight in registers.
 * Reading past the first bit is harmless and yields other bytes; callers check the position before they succeed. */
#ifndef THAW_CL_BACKWARD_BITS_H
#define THAW_CL_BACKWARD_BITS_H

#include "cl/common/unaligned.h"

enum {
    SECTOR_BYTES = 32,
    SECTOR_WORDS = 8,
    RING_ECHO = 3 /* the ring's last words again before its first, so that a window never wraps */
};

/* A ring can be filled for reads of up to words * 32 - 288 bits. */
#define RING_SIZE(words, lanes) (((words) + RING_ECHO) * (lanes))

struct backward_bits {
    global const uint4 *sectors;
    local uint *ring;
    uint words, stride; /* constants; the lanes' rings are interleaved, against bank conflicts */
    int at, first;      /* in bits from sectors[0]: where the unread ones end and begin */
    int lowest;         /* the lowest sector in the ring */
    uint4 low, high;    /* the one below it */
};

INLINE void bits_fetch(struct backward_bits *bits)
{
    global const uint4 *sector = bits->sectors + 2 * max(bits->lowest - 1, 0);
    bits->low = sector[0];
    bits->high = sector[1];
}

/* Makes the next `count` bits readable. */
INLINE void bits_fill(struct backward_bits *bits, int count)
{
    while (bits->lowest * (SECTOR_BYTES * 8) > bits->at - count) {
        bits->lowest--;
        uint index = (uint)bits->lowest * SECTOR_WORDS % bits->words, stride = bits->stride;
        local uint *word = bits->ring + (RING_ECHO + index) * stride;
        word[0] = bits->low.x;
        word[stride] = bits->low.y;
        word[2 * stride] = bits->low.z;
        word[3 * stride] = bits->low.w;
        word[4 * stride] = bits->high.x;
        word[5 * stride] = bits->high.y;
        word[6 * stride] = bits->high.z;
        word[7 * stride] = bits->high.w;
        if (index == bits->words - SECTOR_WORDS) {
            bits->ring[0] = bits->high.y;
            bits->ring[stride] = bits->high.z;
            bits->ring[2 * stride] = bits->high.w;
        }
        bits_fetch(bits);
    }
}

/* Below the first sector, that one is fetched again and again. If it is also the last, zeros take its place. */
INLINE void bits_fill_for_good(struct backward_bits *bits)
{
#pragma unroll 1
    for (uint word = 0; word < RING_ECHO + bits->words; word++)
        bits->ring[word * bits->stride] = 0;
    bits_fill(bits, bits->at);
    bits->lowest = INT_MIN / (SECTOR_BYTES * 8);
}

/* What lies above is dropped, since it may be past the stream. */
INLINE void bits_seek(struct backward_bits *bits, int at)
{
    int bytes = (at % (SECTOR_BYTES * 8) + 7) / 8;
    bits->at = at;
    bits->lowest = at / (SECTOR_BYTES * 8) + 1;
    bits_fetch(bits);
    bits->low = first_bytes(bits->low, bytes);
    bits->high = first_bytes(bits->high, bytes - QUAD_BYTES);
    if (bits->lowest == 1)
        bits_fill_for_good(bits);
}

/* False if the stream is empty or lacks its closing 1 bit. */
INLINE bool bits_open(struct backward_bits *bits, global const uchar *arena, uint start, uint size, local uint *ring,
                      uint words, uint stride)
{
    uint last_byte = size ? arena[start + size - 1] : 0;
    bits->sectors = (global const uint4 *)(arena + start / SECTOR_BYTES * SECTOR_BYTES);
    bits->ring = ring;
    bits->words = words;
    bits->stride = stride;
    bits->first = start % SECTOR_BYTES * 8;
    bits_seek(bits, bits->first + (last_byte ? (size - 1) * 8 + highest_bit(last_byte) : 0));
    return last_byte != 0;
}

/* The 32 bits that lie `skipped` words below `at`, the nearest one highest. It is a constant under RING_ECHO. */
INLINE uint bits_word(const struct backward_bits *bits, int at, uint skipped)
{
    local const uint *word = bits->ring + (uint)at / 32 % bits->words * bits->stride;
    return funnel_right(word[(RING_ECHO - skipped) * bits->stride], word[(RING_ECHO - skipped - 1) * bits->stride], at);
}

INLINE uint bits_below(const struct backward_bits *bits, int at)
{
    return bits_word(bits, at, 0);
}

/* The next 64 bits, the first one highest. */
INLINE ulong bits_window(const struct backward_bits *bits)
{
    return upsample(bits_word(bits, bits->at, 0), bits_word(bits, bits->at, 1));
}

/* The highest `count` bits of a word; count is taken mod 32. */
INLINE uint top_bits(uint word, uint count)
{
    return funnel_left(0, word, count);
}

INLINE uint bits_take(struct backward_bits *bits, uint count)
{
    uint value = top_bits(bits_below(bits, bits->at), count);
    bits->at -= count;
    return value;
}

#endif
