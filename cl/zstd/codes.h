/* The three FSE tables of a sequences section, and what their symbols stand for (RFC 8878, 3.1.1.3.2). */
#ifndef THAW_CL_ZSTD_CODES_H
#define THAW_CL_ZSTD_CODES_H

#include "cl/entropy/fse_table.h"
#include "cl/zstd/tables.h"

enum {
    PREDEFINED_OFFSET_SYMBOLS = 29,
    BASELINE_SHIFT = 8, /* a length code is baseline << 8 | extra bits */
    CORRUPT_TABLE = 0xFF
};

/* clang-format off */
CONSTANT int8_t predefined_counts[ZSTD_CODES][ZSTD_MOST_SYMBOLS] = {
    { 4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1,
      -1, -1, -1, -1 },
    { 1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1 },
    { 1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
      1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1 },
};

#define CODE(baseline, extra_bits) ((baseline) << BASELINE_SHIFT | (extra_bits))

/* Of the symbols that have extra bits. The ones before them stand for a single length each. */
CONSTANT uint32_t long_literal_codes[] = {
    CODE(16, 1), CODE(18, 1), CODE(20, 1), CODE(22, 1), CODE(24, 2), CODE(28, 2), CODE(32, 3), CODE(40, 3),
    CODE(48, 4), CODE(64, 6), CODE(128, 7), CODE(256, 8), CODE(512, 9), CODE(1024, 10), CODE(2048, 11),
    CODE(4096, 12), CODE(8192, 13), CODE(16384, 14), CODE(32768, 15), CODE(65536, 16),
};
CONSTANT uint32_t long_match_codes[] = {
    CODE(35, 1), CODE(37, 1), CODE(39, 1), CODE(41, 1), CODE(43, 2), CODE(47, 2), CODE(51, 3), CODE(59, 3),
    CODE(67, 4), CODE(83, 4), CODE(99, 5), CODE(131, 7), CODE(259, 8), CODE(515, 9), CODE(1027, 10),
    CODE(2051, 11), CODE(4099, 12), CODE(8195, 13), CODE(16387, 14), CODE(32771, 15), CODE(65539, 16),
};
/* clang-format on */

INLINE uint32_t literal_length_code(uint32_t symbol)
{
    return symbol < 16 ? CODE(symbol, 0) : long_literal_codes[symbol - 16];
}

INLINE uint32_t match_length_code(uint32_t symbol)
{
    return symbol < 32 ? CODE(symbol + ZSTD_SHORTEST_MATCH, 0) : long_match_codes[symbol - 32];
}

/* Builds one table, passing over the descriptions before its own. Returns its log, or CORRUPT_TABLE, and sets *used
 * to where its description ends. `counts` has room for the symbols of all those tables. */
INLINE uint32_t build_sequence_table(GLOBAL const uint8_t *input, struct zstd_description description, uint32_t code,
                                     LOCAL uint16_t *table, LOCAL int16_t *counts, uint32_t *used)
{
    GLOBAL const uint8_t *bytes = input + description.at;
    struct fse_distribution distribution = { 0, 0, 0 };
    *used = 0;
    for (uint32_t passed = 0; passed <= code; passed++) {
        uint32_t mode = zstd_table_mode(description.modes, passed);
        if (mode == ZSTD_DESCRIBED) {
            distribution = fse_read_counts(bytes + *used, description.size - *used, zstd_symbol_limit(passed),
                                           zstd_log_limit(passed), counts);
            if (!distribution.size)
                return CORRUPT_TABLE;
            *used += distribution.size;
        } else if (mode == ZSTD_ONE_SYMBOL && ++*used > description.size) {
            return CORRUPT_TABLE;
        }
    }

    uint32_t mode = zstd_table_mode(description.modes, code);
    if (mode == ZSTD_ONE_SYMBOL) {
        uint32_t symbol = bytes[*used - 1];
        table[0] = fse_entry(1, symbol);
        return symbol < zstd_symbol_limit(code) ? 0 : CORRUPT_TABLE;
    }
    if (mode != ZSTD_DESCRIBED) {
        distribution.log = code == ZSTD_OFFSETS ? 5 : 6;
        distribution.symbols = code == ZSTD_OFFSETS ? PREDEFINED_OFFSET_SYMBOLS : zstd_symbol_limit(code);
        for (uint32_t symbol = 0; symbol < distribution.symbols; symbol++)
            counts[symbol] = (int16_t)predefined_counts[code][symbol];
    }
    fse_build(table, counts, distribution.symbols, distribution.log);
    return distribution.log;
}

#endif
