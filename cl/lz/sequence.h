/* A sequence is some literals, then a match. Its record is 64 bits: where it ends less one, and where its literals
 * end, each counted from the start of the span, then the low 30 bits of its offset, signed. With LZ_WIDE_OFFSETS
 * the whole offsets follow the span's records.
 *
 * An offset can be relative: one of the span's three recent offsets, less up to 65535. That lets a format decode
 * all its blocks before it knows what each inherits. */
#ifndef THAW_CL_LZ_SEQUENCE_H
#define THAW_CL_LZ_SEQUENCE_H

#include "cl/common/vendor.h"
#include "cl/lz/records.h"

#define LZ_RELATIVE 0xFFFC0000u
#define LZ_SPAN_MASK ((1u << LZ_SPAN_BITS) - 1)

struct lz_sequence {
    uint end, literals_end, offset;
};

INLINE uint lz_relative_offset(uint which)
{
    return LZ_RELATIVE | which << 16 | 0xFFFF;
}

INLINE uint lz_relative_to(uint offset)
{
    return offset >> 16 & 3;
}

INLINE uint lz_relative_less(uint offset)
{
    return ~offset & 0xFFFF;
}

INLINE uint lz_pick(uint which, uint first, uint second, uint third)
{
    return which == 0 ? first : which == 1 ? second : third;
}

INLINE uint2 lz_pack(struct lz_sequence sequence)
{
    return (uint2)((sequence.end - 1) + (sequence.literals_end << LZ_SPAN_BITS),
                   (sequence.literals_end >> (32 - LZ_SPAN_BITS)) + (sequence.offset << 2));
}

INLINE struct lz_sequence lz_unpack(uint2 record)
{
    struct lz_sequence sequence = { (record.x & LZ_SPAN_MASK) + 1,
                                    funnel_right(record.y, record.x, LZ_SPAN_BITS) & LZ_SPAN_MASK, (int)record.y >> 2 };
    return sequence;
}

/* With LZ_SCATTERED_LITERALS, a record has where it ends less one, as above; 14 bits that count its literals; 17 that
 * say where they are, from the span's; and 16 of offset. Without literals, the whole second word is the offset.
 * Without a match, the offset is 1. */
INLINE uint2 lz_pack_scattered(uint end, uint source, uint literal_count, uint offset)
{
    return (uint2)((end - 1) + (literal_count << LZ_SPAN_BITS) + (source << 31),
                   literal_count ? (source >> 1) + (offset << 16) : offset);
}

/* Where a sequence's literals are, from the span's. */
struct lz_literals {
    uint source, count;
};

INLINE struct lz_literals lz_scattered_literals(uint2 record)
{
    struct lz_literals literals = { funnel_right(record.y, record.x, 31) & LZ_SPAN_MASK,
                                    record.x >> LZ_SPAN_BITS & LZ_MOST_SCATTERED };
    return literals;
}

#endif
