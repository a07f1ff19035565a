/* CRC-32 and CRC-32C by CRC_LANES lanes. A CRC is linear, so the lanes take the words in turn and their shares add up.
 *
 * The lanes call crc_fill_table; after a barrier, crc_share; and crc_finish takes the exclusive or of all the shares.
 * In every polynomial here, the highest bit is x^0. */
#ifndef THAW_CL_CRC_H
#define THAW_CL_CRC_H

#include "cl/common/crc_product.h"
#include "cl/common/kernel.h"

enum {
    CRC_LANES = 32,
    CRC_NIBBLES = 8,
    CRC_TABLE_WORDS = 16 * CRC_NIBBLES,
    CRC_BURST = 8 /* words loaded before any is used, to hide the memory's latency */
};

/* x^32, x^64 and so on, modulo each polynomial: what carries a CRC over one word of zeros, over two, and so on. */
constant uint crc_over_words[2][CRC_LANES] = {
    { 0xEDB88320, 0xB1E6B092, 0x6655004F, 0xA06A2517, 0xBA8CCBE8, 0x32B39DA3, 0xAD2A31B3, 0xED627DAE,
      0x78ED02D5, 0xA700E96A, 0xBA1ACA03, 0x15141C31, 0x1ED8F66E, 0xD95EFD26, 0xE3720ACB, 0x88D14467,
      0xAA2215EA, 0x329ECC11, 0x5705A9CA, 0x4721589F, 0xE3AB4F2A, 0xC0B95347, 0xC65A272C, 0xE5B592B8,
      0x6F8346E1, 0xD777606E, 0xEBE7E356, 0x6325605C, 0xF5449B3F, 0x00CC3374, 0xA53FF440, 0xD7BBFE6A },
    { 0x82F63B78, 0x6EA2D55C, 0xA66805EB, 0x18B8EA18, 0x790606FF, 0x9957C0A6, 0x5D27E147, 0x510AC59A,
      0x9C25531D, 0x19E65DDE, 0xEC1631ED, 0xB2DEA967, 0x0E148E82, 0x52377A55, 0x4F256EFC, 0xB82BE955,
      0x3A077781, 0x8CFAA965, 0x1CE9D94B, 0x36C41F1C, 0x041D3776, 0x8CD75659, 0x817CDC51, 0x19B29A35,
      0xE0B99CCB, 0xE661F7BE, 0xA11BFAF3, 0xC9E90B9E, 0x156C8E18, 0x0B4A395B, 0x069DB049, 0xB8FDB1E7 }
};

/* Bytes to sum: a few, then aligned words, then a few more. */
struct summed {
    global const uchar *bytes;
    uint size, head, words;
};

INLINE struct summed summed_range(global const uchar *arena, uint at, uint size)
{
    uint head = min(-at % 4, size);
    return (struct summed){ arena + at, size, head, (size - head) / 4 };
}

INLINE uint crc_of_bytes(enum crc_kind kind, uint crc, global const uchar *bytes, uint count)
{
    for (uint bit = 0; bit < 8 * count; bit++)
        crc = crc_times_x(kind, crc ^ (bit % 8 ? 0 : bytes[bit / 8]));
    return crc;
}

/* A table for each four bits has no bank conflicts, and is quickly made. */
INLINE void crc_fill_table(enum crc_kind kind, local uint *table, uint lane)
{
    for (uint i = lane; i < CRC_TABLE_WORDS; i += CRC_LANES)
        table[i] = crc_multiply(kind, i % 16 << (i / 16 * 4), crc_over_words[kind][CRC_LANES - 1]);
}

/* Carries a CRC over one word for each lane. */
INLINE uint crc_over_turn(local const uint *table, uint crc)
{
    uint carried = 0;
#pragma unroll
    for (uint nibble = 0; nibble < CRC_NIBBLES; nibble++)
        carried ^= table[16 * nibble + (crc >> 4 * nibble & 15)];
    return carried;
}

/* What this lane's words add to the CRC after all the words. The first lane starts from the bytes before them. */
INLINE uint crc_share(enum crc_kind kind, struct summed summed, local const uint *table, uint lane)
{
    global const uint *words = (global const uint *)(summed.bytes + summed.head);
    uint crc = lane == 0 ? crc_of_bytes(kind, ~0u, summed.bytes, summed.head) : 0, at = lane;
    if (at >= summed.words)
        return crc;
    crc ^= words[at];
    for (; at + CRC_BURST * CRC_LANES < summed.words; at += CRC_BURST * CRC_LANES) {
        uint loaded[CRC_BURST];
#pragma unroll
        for (uint i = 0; i < CRC_BURST; i++)
            loaded[i] = (words + at)[(i + 1) * CRC_LANES];
#pragma unroll
        for (uint i = 0; i < CRC_BURST; i++)
            crc = crc_over_turn(table, crc) ^ loaded[i];
    }
    for (; at + CRC_LANES < summed.words; at += CRC_LANES)
        crc = crc_over_turn(table, crc) ^ words[at + CRC_LANES];
    return crc_multiply(kind, crc, crc_over_words[kind][summed.words - at - 1]);
}

INLINE uint crc_finish(enum crc_kind kind, struct summed summed, uint shares)
{
    uint tail = summed.head + 4 * summed.words;
    return ~crc_of_bytes(kind, shares, summed.bytes + tail, summed.size - tail);
}

struct crc_memory {
    uint table[CRC_TABLE_WORDS], total;
};

/* All of those steps, for a group of CRC_LANES lanes. */
INLINE uint crc_by_group(enum crc_kind kind, struct summed summed, local struct crc_memory *memory)
{
    crc_fill_table(kind, memory->table, LANE);
    if (LANE == 0)
        memory->total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    atomic_xor(&memory->total, crc_share(kind, summed, memory->table, LANE));
    barrier(CLK_LOCAL_MEM_FENCE);
    return crc_finish(kind, summed, memory->total);
}

#endif
