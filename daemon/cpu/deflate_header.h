/* Checks a Deflate block's header (RFC 1951, 3.2.7) by zlib's rules. The faster libraries take more. */
#ifndef THAW_CPU_DEFLATE_HEADER_H
#define THAW_CPU_DEFLATE_HEADER_H

#include <stdint.h>

enum {
    /* The reader runs on past the input, by at most the longest header and one load. Those bytes must exist. */
    DEFLATE_HEADER_OVERREAD = 300
};

/* From worst to best. */
enum deflate_header {
    HEADER_CUT_SHORT,
    HEADER_CORRUPT,
    HEADER_VALID,
    HEADER_VALID_AND_COMPLETE /* of a dynamic block, in which any bits make valid symbols */
};

/* The header starts at this bit of the first byte. */
enum deflate_header deflate_check_header(const uint8_t *bytes, uint64_t size, unsigned first_bit);

#endif
