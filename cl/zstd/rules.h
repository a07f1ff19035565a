/* Numbers from RFC 8878 that both the host and the kernels need. */
#ifndef THAW_CL_ZSTD_RULES_H
#define THAW_CL_ZSTD_RULES_H

#include "cl/common/shared.h"

/* In the order of their descriptions in a block. */
enum zstd_code {
    ZSTD_LITERAL_LENGTHS,
    ZSTD_OFFSETS,
    ZSTD_MATCH_LENGTHS,
    ZSTD_CODES
};

enum zstd_table_mode {
    ZSTD_PREDEFINED,
    ZSTD_ONE_SYMBOL,
    ZSTD_DESCRIBED,
    ZSTD_REPEATED
};

enum {
    ZSTD_LITERAL_LENGTH_SYMBOLS = 36,
    ZSTD_OFFSET_SYMBOLS = 32,
    ZSTD_MOST_SYMBOLS = 53, /* of match lengths */
    ZSTD_SHORTEST_MATCH = 3,
    ZSTD_LONGEST_HUFFMAN_CODE = 11,
    ZSTD_DIRECT_WEIGHTS = 128, /* a Huffman description that starts with this or more lists its weights plainly */

    /* Holds a Huffman description, or all three FSE descriptions: 121 symbols at no more than 12 bits. */
    ZSTD_DESCRIPTION_BYTES = 192
};

#define ZSTD_INITIAL_REPEATS                                                                                           \
    {                                                                                                                  \
        1, 4, 8                                                                                                        \
    }

INLINE uint32_t zstd_symbol_limit(uint32_t code)
{
    if (code == ZSTD_MATCH_LENGTHS)
        return ZSTD_MOST_SYMBOLS;
    return code == ZSTD_OFFSETS ? ZSTD_OFFSET_SYMBOLS : ZSTD_LITERAL_LENGTH_SYMBOLS;
}

INLINE uint32_t zstd_log_limit(uint32_t code)
{
    return code == ZSTD_OFFSETS ? 8 : 9;
}

INLINE uint32_t zstd_mode_shift(uint32_t code)
{
    return 6 - 2 * code;
}

INLINE uint32_t zstd_table_mode(uint32_t modes, uint32_t code)
{
    return modes >> zstd_mode_shift(code) & 3;
}

INLINE uint32_t zstd_huffman_description_size(uint32_t first_byte)
{
    return 1 + (first_byte < ZSTD_DIRECT_WEIGHTS ? first_byte : (first_byte - ZSTD_DIRECT_WEIGHTS) / 2 + 1);
}

#endif
