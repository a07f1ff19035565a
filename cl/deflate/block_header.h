/* A block's header (RFC 1951, 3.2.3 to 3.2.7), read by one lane.
 *
 * Reading runs on past the end of the input, and finds zeros there. The caller looks at how far it went before it
 * believes the outcome. */
#ifndef THAW_CL_DEFLATE_BLOCK_HEADER_H
#define THAW_CL_DEFLATE_BLOCK_HEADER_H

#include "cl/common/unaligned.h"
#include "cl/deflate/codes.h"

enum block_type {
    STORED_TYPE,
    FIXED_TYPE,
    DYNAMIC_TYPE
};

enum {
    CODE_LENGTH_SYMBOLS = 19,
    LONGEST_LENGTH_CODE = 7,
    REPEAT_LAST = 16,
    REPEAT_ZERO = 17,
    FIXED_END_BITS = 7 /* all zero */
};

struct header_reader {
    global const uint *words;
    uint at, limit;
};

INLINE uint peek_header(const struct header_reader *reader)
{
    uint bits = funnel_right(reader->words[reader->at / 32 + 1], reader->words[reader->at / 32], reader->at);
    return low_bits(bits, reader->limit - reader->at);
}

INLINE uint take_header_bits(struct header_reader *reader, uint count)
{
    uint value = peek_header(reader) & ((1u << count) - 1);
    reader->at += count;
    return value;
}

INLINE uint read_stored_header(struct header_reader *reader, local struct deflate_checkpoint *block)
{
    reader->at = (reader->at + 7) / 8 * 8;
    uint size = take_header_bits(reader, 16), complement = take_header_bits(reader, 16);
    block->stored_left = size;
    return (size ^ complement) == 0xFFFF ? THAW_OK : THAW_E_BLOCK;
}

INLINE void set_fixed_lengths(local struct deflate_checkpoint *block)
{
    block->literal_symbols = DEFLATE_LITERAL_SYMBOLS;
    block->distance_symbols = DEFLATE_DISTANCE_SYMBOLS;
#pragma unroll 1
    for (uint symbol = 0; symbol < sizeof block->lengths; symbol++)
        block->lengths[symbol] = symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : symbol < 288 ? 8 : 5;
}

constant uchar code_length_order[CODE_LENGTH_SYMBOLS] = { 16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                                          11, 4,  12, 3, 13, 2, 14, 1, 15 };

/* A repeat may run on from the one code's lengths into the other's. */
INLINE bool read_lengths(struct header_reader *reader, local const struct prefix_code *code, local const uint *sorted,
                         local uchar *lengths, uint count)
{
    for (uint done = 0, last = 0; done < count;) {
        uint bits = peek_header(reader), entry = search_code(code, sorted, bits, 1, LONGEST_LENGTH_CODE);
        uint symbol = entry_base(entry);
        reader->at += entry_bits(entry);
        if (symbol < REPEAT_LAST) {
            lengths[done++] = last = symbol;
            continue;
        }
        uint extra = symbol == REPEAT_LAST ? 2 : symbol == REPEAT_ZERO ? 3 : 7;
        uint repeats = (symbol > REPEAT_ZERO ? 11 : 3) + (bits >> entry_bits(entry) & ((1u << extra) - 1));
        reader->at += extra;
        if (repeats > count - done || (symbol == REPEAT_LAST && done == 0))
            return false;
        for (last = symbol == REPEAT_LAST ? last : 0; repeats > 0; repeats--)
            lengths[done++] = last;
    }
    return true;
}

/* The code of the lengths borrows the place of the distances'. */
INLINE uint read_dynamic_header(struct header_reader *reader, local struct deflate_checkpoint *block,
                                local struct block_codes *codes)
{
    uint literal_symbols = END_OF_BLOCK + 1 + take_header_bits(reader, 5);
    uint distance_symbols = 1 + take_header_bits(reader, 5), given = 4 + take_header_bits(reader, 4);
    if (literal_symbols > USED_LITERAL_SYMBOLS || distance_symbols > USED_DISTANCE_SYMBOLS)
        return THAW_E_HUFFMAN_CODE;
    block->literal_symbols = literal_symbols;
    block->distance_symbols = distance_symbols;
#pragma unroll 1
    for (uint i = 0; i < CODE_LENGTH_SYMBOLS; i++)
        block->lengths[code_length_order[i]] = take_header_bits(reader, i < given ? 3 : 0);
    bool right =
        build_code(&codes->distances, codes->sorted_distances, CODE_LENGTHS, block->lengths, CODE_LENGTH_SYMBOLS) &&
        read_lengths(reader, &codes->distances, codes->sorted_distances, block->lengths,
                     literal_symbols + distance_symbols);
    return right ? THAW_OK : THAW_E_HUFFMAN_CODE;
}

#endif
