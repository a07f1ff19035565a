/* What the host hands to Deflate's kernels, and what comes back. A member is one Deflate stream (RFC 1951). */
#ifndef THAW_CL_DEFLATE_TABLES_H
#define THAW_CL_DEFLATE_TABLES_H

#include "cl/lz/records.h"

enum {
    DEFLATE_WINDOW = 32768,
    DEFLATE_LITERAL_SYMBOLS = 288, /* literals, the end of a block, and lengths */
    DEFLATE_DISTANCE_SYMBOLS = 32,
    DEFLATE_SHORTEST_MATCH = 3,
    DEFLATE_LONGEST_MATCH = 258,
    DEFLATE_LEAST_MATCH_BITS = 2,
    DEFLATE_LONGEST_BLOCK_HEADER = 288, /* bytes that it can touch: 74 bits, and 7 for each of 316 code lengths */

    /* A lane's share of the input. Its words are odd in number, so that lanes start in different banks. */
    DEFLATE_STRETCH_WORDS = 17,
    DEFLATE_STRETCH_BITS = 32 * DEFLATE_STRETCH_WORDS,
    DEFLATE_STRETCH_OUTPUT = DEFLATE_STRETCH_BITS / DEFLATE_LEAST_MATCH_BITS * DEFLATE_LONGEST_MATCH,

    /* A span is closed once a stretch might not fit it, unless all the room that is left does. */
    DEFLATE_LARGEST_SPAN = 1 << LZ_SPAN_BITS,
    DEFLATE_FULL_SPAN = DEFLATE_LARGEST_SPAN - DEFLATE_STRETCH_OUTPUT
};

INLINE uint32_t deflate_spans_for(uint32_t capacity)
{
    return capacity <= DEFLATE_LARGEST_SPAN ? 1 : (capacity - DEFLATE_LARGEST_SPAN) / DEFLATE_FULL_SPAN + 2;
}

enum deflate_block_kind {
    DEFLATE_BETWEEN_BLOCKS,
    DEFLATE_STORED_BLOCK,
    DEFLATE_CODED_BLOCK
};

/* The block in which parsing stopped: with the history and a place in the input, all that it takes to go on.
 * All zero at a member's start. */
struct deflate_checkpoint {
    uint32_t kind; /* enum deflate_block_kind */
    uint32_t is_final;
    uint32_t stored_left;
    uint32_t literal_symbols, distance_symbols;
    uint8_t lengths[DEFLATE_LITERAL_SYMBOLS + DEFLATE_DISTANCE_SYMBOLS];
};

enum deflate_checksum {
    DEFLATE_NO_CHECKSUM,
    DEFLATE_CRC32,
    DEFLATE_ADLER32
};

#define DEFLATE_NO_CHECKPOINT 0xFFFFFFFFu

/* What a batch holds of one member. Goes with the lz_frame of the same index. Its literals and sequences have room for
 * the most that its input and its capacity allow. */
struct deflate_part {
    uint32_t in, in_size;
    uint32_t least_steps; /* for a part that cannot go on in a later batch; else 0 */
    uint32_t slice, out, capacity;
    uint32_t literals, sequences;
    uint32_t checkpoint; /* its index among those that come in, and those that go back */
    uint16_t first_bit;  /* in the first byte */
    uint16_t checksum;   /* enum deflate_checksum */
};

/* The verdict says why parsing stopped: THAW_OK at the member's end, THAW_E_TRUNCATED for input, THAW_E_NO_ROOM for
 * room, THAW_E_AGAIN when its time was up, or a fault. Whichever it is, all that came before is executed. */
struct deflate_result {
    uint32_t verdict;
    uint32_t end_bit; /* counted from the part's first byte */
};

/* The last word on a span. */
struct deflate_sum {
    uint32_t verdict;
    uint32_t size, checksum;
};

#endif
