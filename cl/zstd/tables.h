/* What the host's walk over zstd's headers hands to the kernels, and what comes back. */
#ifndef THAW_CL_ZSTD_TABLES_H
#define THAW_CL_ZSTD_TABLES_H

#include "cl/zstd/rules.h"

/* Where a table is described, in the input. A block that repeats a table points at an earlier description, and
 * builds the table again: that is cheaper than passing tables through global memory. */
struct zstd_description {
    uint32_t at;
    uint16_t size;  /* that may be read */
    uint16_t modes; /* for sequences: which descriptions are there, as in a block's modes byte */
};

struct zstd_literals_section {
    uint32_t at, size; /* starts with the description, unless that lies elsewhere */
    uint32_t count, out;
    uint32_t streams; /* 1 or 4 */
    struct zstd_description code;
};

struct zstd_sequences_section {
    uint32_t at, size; /* after the modes byte */
    uint32_t count, out;
    uint32_t literal_count, largest_block;
    uint16_t modes;
    uint16_t wide;
    struct zstd_description tables[ZSTD_CODES];
};

struct zstd_sequences_result {
    uint32_t verdict;
    uint32_t matched;    /* bytes */
    uint32_t repeats[3]; /* at the block's end, and perhaps relative to those at its start */
};

#define ZSTD_NO_SECTION 0xFFFFFFFFu

/* A raw or RLE block is just literals. */
struct zstd_block {
    uint32_t frame;
    uint32_t literals_section, sequences_section;
    uint32_t literals, literal_count; /* in the literal scratch if there is a section, else in the input */
    uint32_t flags;                   /* enum lz_span_flag */
};

/* Goes with the lz_frame of the same index. */
struct zstd_frame {
    uint32_t bound;
    uint32_t repeats[3]; /* at its start */
    uint32_t verify, checksum;
};

enum {
    ZSTD_HASH_LEG = 8 << 20, /* bytes of a frame that one dispatch hashes; only one inside OpenZL can be longer */
    ZSTD_HASH_STATE_BYTES = 32
};

struct zstd_frame_result {
    uint32_t verdict;
    uint32_t size;
    uint32_t repeats[3];   /* at its end */
    uint32_t faulty_block; /* if a section of one is corrupt; else 0 */
};

#endif
