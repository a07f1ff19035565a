/* Checks a Deflate block's header (RFC 1951, 3.2.7) by zlib's rules. The faster libraries take more. */
#ifndef THAW_CPU_DEFLATE_HEADER_H
#define THAW_CPU_DEFLATE_HEADER_H

#include <stdint.h>

enum {
    /* The reader runs on past the input, by at most the longest header and one load. Those bytes must exist. */
    DEFLATE_HEADER_OVERREAD = 300
};

enum deflate_header {
    HEADER_CUT_SHORT,
    HEADER_CORRUPT,
    HEADER_OF_STORED_BLOCK,
    HEADER_OF_FIXED_BLOCK,
    HEADER_WITH_UNUSED_CODES,
    HEADER_WITH_COMPLETE_CODES /* any bits make valid symbols */
};

/* The header starts at this bit of the first byte. */
enum deflate_header deflate_check_header(const uint8_t *bytes, uint64_t size, unsigned first_bit);

#endif
