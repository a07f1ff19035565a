/* The filters that only move bytes or bits within a block. A lane makes eight bytes of output at a time. */
#include "cl/stage/run.h"

struct reorder_run {
    struct run_head head; /* an element is a byte */
    uint from;
    uint to;
    struct receipt receipt;
    uint width, block_size;
};

/* Where a byte of the output lies: in which block, in which of its elements, and which byte of that it is. */
struct output_byte {
    uint block, block_end;
    uint count; /* of the elements that its block reorders */
    uint element, byte;
};

INLINE struct output_byte place_of(struct reorder_run run, uint kind, uint at)
{
    uint in_block = at % run.block_size, size = min(run.block_size, run.head.elements - (at - in_block));
    uint count = size / run.width;
    struct output_byte place = { at - in_block, at - in_block + size,
                                 kind == THAW_FILTER_BIT_UNSHUFFLE ? count & ~7u : count, in_block / run.width,
                                 in_block % run.width };
    return place;
}

/* A plane has a row for each of its eight bits, in which each element has one bit. */
INLINE uint join_bits(global const uchar *rows, uint row_size, uint element)
{
    uint low = 0, high = 0;
#pragma unroll
    for (uint bit = 0; bit < 4; bit++) {
        low |= rows[bit * row_size + element / 8] << 8 * bit;
        high |= rows[(bit + 4) * row_size + element / 8] << 8 * bit;
    }
    uint spread = (low >> element % 8 & 0x01010101) | (high >> element % 8 & 0x01010101) << 4;
    return spread * 0x01020408 >> 24; /* adds bits 0 and 4 of byte n up as bits n and n + 4 of the top byte */
}

INLINE uint byte_at(global const uchar *from, uint width, uint kind, struct output_byte place, uint at)
{
    global const uchar *plane = from + (place.block + place.byte * place.count);
    if (place.element >= place.count)
        return from[at];
    if (kind == THAW_FILTER_BYTE_SWAP)
        return from[at + width - 1 - 2 * place.byte];
    return kind == THAW_FILTER_UNSHUFFLE ? plane[place.element] : join_bits(plane, place.count / 8, place.element);
}

INLINE void reorder(global uchar *arena, struct reorder_run run, uint kind)
{
    uint tile = GROUP_IN(run) * REORDER_TILE, tile_size = min(run.head.elements - tile, (uint)REORDER_TILE);
    for (uint offset = 8 * LANE; offset < tile_size; offset += 8 * WIDE_LANES) {
        uint at = tile + offset, size = min(tile_size - offset, 8u);
        struct output_byte place = place_of(run, kind, at);
        ulong bytes = 0;
        for (uint i = 0; i < size; i++) {
            if (at + i == place.block_end)
                place = place_of(run, kind, at + i);
            bytes |= (ulong)byte_at(arena + run.from, run.width, kind, place, at + i) << 8 * i;
            place.byte = place.byte + 1 == run.width ? 0 : place.byte + 1;
            place.element += place.byte == 0;
        }
        if (size == 8 && run.to % 8 == 0)
            *IN_ARENA(ulong, run.to + at) = bytes;
        else
            for (uint i = 0; i < size; i++)
                arena[run.to + at + i] = bytes >> 8 * i;
    }
}

#define REORDERING_KERNEL(name, kind)                                                                                  \
    KERNEL(name, WIDE_LANES)                                                                                           \
    {                                                                                                                  \
        struct reorder_run run = THIS_RUN(struct reorder_run);                                                         \
        reorder(arena, run, kind);                                                                                     \
        WRITE_RECEIPT(run, REORDER_TILE);                                                                              \
    }

REORDERING_KERNEL(stage_unshuffle, THAW_FILTER_UNSHUFFLE)
REORDERING_KERNEL(stage_bit_unshuffle, THAW_FILTER_BIT_UNSHUFFLE)
REORDERING_KERNEL(stage_byte_swap, THAW_FILTER_BYTE_SWAP)
