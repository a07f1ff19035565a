/* What OpenZL's planner and kernels share. */
#ifndef THAW_CL_OPENZL_TABLES_H
#define THAW_CL_OPENZL_TABLES_H

#include "cl/common/shared.h"

enum {
    OPENZL_TILE = 2048,       /* the elements of a buffer that one group takes, so that any length fills the device */
    OPENZL_FLOAT_TILE = 1024, /* quads */
    OPENZL_GATHER_TILE = 256, /* quads */
    OPENZL_MEMBER_TILE = 256, /* the masks of merge_sorted that one lane takes */
    OPENZL_SPAN =
        1 << 16, /* a sequence may have no match, so its literals must fit a record even if they fill a span */
    OPENZL_PLACES_AT_ONCE = 8,
    OPENZL_HASH_BLOCK = 1024,
    OPENZL_HASH_SUM_BYTES = 64,
    OPENZL_LANES_PER_HASH_BLOCK = 4,
    OPENZL_BYTE_SYMBOLS = 256,
    OPENZL_LONGEST_COUNTS_LOG = 15,
    OPENZL_PIVCO_NODES = 192, /* a weight has at most 8 leaves */
    OPENZL_CODEC_BITS = 8
};

/* Serial work goes in legs, one to a wave, so that no dispatch takes long. What encoders usually write needs one. */
enum {
    OPENZL_HASH_LEG = 1 << 15,         /* blocks */
    OPENZL_WIDE_HUFFMAN_LEG = 1 << 16, /* symbols of each bitstream */
    OPENZL_PIVCO_LEG = 256             /* blocks */
};

/* A chunk's fault word is 0, or the first of these that a kernel found. */
INLINE uint32_t openzl_fault(uint32_t status, uint32_t codec)
{
    return status << OPENZL_CODEC_BITS | codec;
}

struct openzl_verdict {
    uint32_t verdict, codec;
};

/* What each element adds to a running sum. */
enum openzl_measure {
    MEASURE_SIZE,     /* its value plus `operand`; a value stops at 2^32, so that the sum cannot wrap */
    MEASURE_WRAPPING, /* its value */
    MEASURE_MATCH,    /* 1 if its bits under `mask` are `operand` */
    MEASURE_LOOKUP,   /* the byte that it selects from the table at `operand` */
    MEASURE_ONES      /* its set bits */
};

struct openzl_scan {
    uint32_t measure, width, sum_width;
    uint32_t unused;
    uint64_t mask, operand;
    uint64_t base;        /* the first sum */
    uint64_t least, most; /* that the total may be */
};

enum openzl_float_format {
    FORMAT_FLOAT32,
    FORMAT_BFLOAT16,
    FORMAT_FLOAT16
};

/* The fields of a field_lz token. All ones say that an element of another buffer is next. */
enum {
    TOKEN_OFFSET = 3,
    TOKEN_LITERALS_SHIFT = 2,
    TOKEN_MATCH_SHIFT = 6,
    TOKEN_LENGTH = 15
};

/* In preorder, so that an inner node's left child follows it. */
struct pivco_node {
    uint8_t right;   /* 0 for a leaf */
    uint8_t bits;    /* a leaf has 2^bits symbols, */
    uint8_t first;   /* from this one on */
    uint8_t counted; /* an inner node's selectors are followed by the number of ones among them */
};

struct pivco_tree {
    struct pivco_node nodes[OPENZL_PIVCO_NODES];
    uint8_t symbols[OPENZL_BYTE_SYMBOLS];
};

/* Where one node's bits start for one block, and how many set bits come before them. */
struct pivco_place {
    uint32_t bit, ones;
};

/* For each embedded zstd frame. */
struct openzl_zstd_frame {
    uint32_t chunk, codec, size;
};

#endif
