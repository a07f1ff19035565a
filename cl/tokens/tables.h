/* LZ4 and Snappy are token formats: a block is a string of byte-aligned tokens, each some literals, a match, or both.
 * This is what the host hands to their kernels, and what comes back. */
#ifndef THAW_CL_TOKENS_TABLES_H
#define THAW_CL_TOKENS_TABLES_H

#include "cl/lz/records.h"

enum {
    TOKEN_LONGEST_ROUND = 4 << 20,
    TOKEN_SPAN_INPUT = 112 << 10, /* a span ends past this, so that a further tile's literals are still in reach */
    TOKEN_SMALLEST_TILE = 1024    /* in bytes of input */
};

/* A place in a block, which may be inside a token. All zero is the block's start. */
struct token_state {
    uint32_t literals, match; /* still to be given out, in that order */
    uint32_t offset;
    uint32_t field; /* the length that is being read */
    uint16_t phase; /* the format's; 0 is before a token */
    uint8_t tag, matched;
};

enum token_block_flag {
    TOKEN_STORED = 1 << 0, /* its state has all its bytes as literals */
    TOKEN_EXACT = 1 << 1,  /* it has to yield its bound */
    TOKEN_GOES_ON = 1 << 2 /* a piece that does not reach the block's end */
};

/* A block, or a piece of one. */
struct token_block {
    uint32_t at, size; /* in the input */
    uint32_t bound;
    uint32_t round_size; /* one dispatch takes it no further, in its input or its output */
    uint32_t first_record, record_quota;
    uint32_t first_span, span_quota;
    uint32_t frame, frame_bound; /* its lz_frame, and how large that may be up to here */
    uint16_t flags;
    uint8_t if_full; /* the status if it has more than its bound; with THAW_OK, parsing just stops there */
    uint8_t if_cut;  /* the status if it ends where no block may */
    struct token_state state;
};

struct token_result {
    uint32_t verdict;
    uint32_t consumed, size;
    uint32_t records, spans;
    struct token_state state;
};

/* A checksum of the input from `first` to `end`, or of the output of the lz_frames from `first` to `end`. */
struct token_check {
    uint16_t of_input, is_lz4_java;
    uint32_t first, end;
    uint32_t expected;
};

#endif
