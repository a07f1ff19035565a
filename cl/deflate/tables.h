/* What the host hands to Deflate's kernels, and what comes back.
 *
 *   member    one Deflate stream (RFC 1951)
 *   part      a range of input whose start is known, which the host plans as one
 *   section   a work-group's share of a part
 *   stretch   a lane's share of the input that its group is parsing
 *   span      a run of output with its literals and sequences, as the execution kernels of cl/lz take it
 *
 * Only the end of one block or symbol tells where the next starts. To use the whole device on one member, five kernels
 * follow one another:
 *
 *   find    looks in each section for candidates: bits that look like the start of a block
 *   guess   gives each section a start: a candidate, or else a symbol in the block that seems to be under way there
 *   parse   goes from every start at once, until it arrives at a later start in exactly the state that was guessed
 *   chain   follows those arrivals from the one start that is known. A start that it does not meet is dropped
 *   place   puts the spans of the chained sections in order, for the execution kernels
 *
 * So a wrong guess costs time, and changes no output. */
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

    /* A stretch's words are odd in number, so that lanes start in different banks. */
    DEFLATE_STRETCH_WORDS = 17,
    DEFLATE_STRETCH_BITS = 32 * DEFLATE_STRETCH_WORDS,
    DEFLATE_STRETCH_MATCHES = DEFLATE_STRETCH_BITS / DEFLATE_LEAST_MATCH_BITS,
    DEFLATE_STRETCH_OUTPUT = DEFLATE_STRETCH_MATCHES * DEFLATE_LONGEST_MATCH,

    /* A span ends before the stretch that would not fit it. */
    DEFLATE_LARGEST_SPAN = 1 << LZ_SPAN_BITS,
    DEFLATE_FULL_SPAN = DEFLATE_LARGEST_SPAN - DEFLATE_STRETCH_OUTPUT,

    /* Time is counted in steps. One is about what a lane takes over a symbol, and ordinary data needs one for every
     * eight bytes. This is the quota of a section whose start was guessed. */
    DEFLATE_SECTION_STEPS = 32767
};

#define DEFLATE_NONE 0xFFFFFFFFu

enum deflate_block_kind {
    DEFLATE_BETWEEN_BLOCKS,
    DEFLATE_STORED_BLOCK,
    DEFLATE_CODED_BLOCK
};

/* The block in which parsing stopped: with the history and a place in the input, all that it takes to go on.
 * All zero at a member's start. */
struct deflate_checkpoint {
    uint32_t kind; /* enum deflate_block_kind */
    uint32_t is_final, is_fixed;
    uint32_t stored_left;
    uint32_t literal_symbols, distance_symbols;
    uint8_t lengths[DEFLATE_LITERAL_SYMBOLS + DEFLATE_DISTANCE_SYMBOLS];
};

enum deflate_checksum {
    DEFLATE_NO_CHECKSUM,
    DEFLATE_CRC32,
    DEFLATE_ADLER32
};

/* A part goes with the lz_frame of the same index.
 *
 * Its scratch and its spans begin with those of its first section, and the rest are a pool for all its sections. A
 * part that is not cut into sections has no pool, and as much scratch as its input and its capacity can need. */
struct deflate_part {
    uint32_t in, in_size;
    uint32_t least_steps; /* a floor under each section's quota */
    uint32_t slice, out, capacity;
    uint32_t first_span, span_count, own_spans;
    uint32_t scratch, scratch_size;
    uint32_t own_sequences, own_literals;                /* in bytes; the pool gives out pieces of those sizes */
    uint32_t first_section, section_count, section_size; /* the count is 0 if it is not cut */
    uint32_t checkpoint;   /* its index among those that come in and those that go back; or DEFLATE_NONE */
    uint16_t member_bytes; /* its first member's output in earlier parts, up to the window */
    uint8_t first_bit;     /* in the first byte */
    uint8_t checksum;      /* enum deflate_checksum */
    uint32_t is_gzip;      /* then parsing goes on through a trailer and a header that are all there and ordinary */
};

/* Of a section, and after chaining of a whole part. The verdict says why parsing stopped: THAW_OK at the end of a
 * member's body, THAW_E_TRUNCATED for input, THAW_E_NO_ROOM for room, THAW_E_AGAIN for time or scratch, or a fault.
 * Whichever it is, all that came before is executed. */
struct deflate_result {
    uint32_t verdict;
    uint32_t end_bit; /* counted from the part's first byte */
    uint32_t size, spans;
    uint32_t steps;        /* besides those that any section takes to start */
    uint32_t member_end;   /* in the input: after the last trailer that it went through, or 0 */
    uint32_t member_start; /* in the output: of the member that follows that trailer */
    uint32_t next;         /* the section at whose start it arrived, or DEFLATE_NONE */
};

/* A span's final verdict and its checksum. With THAW_E_OFFSET, the size is that of the bytes before the fault. */
struct deflate_sum {
    uint32_t verdict;
    uint32_t size, checksum;
    uint32_t member_end; /* in the input: after the trailer of the member that ends with the span, or 0 */
    uint32_t stated_checksum, stated_size;
};

/* ---- The rest is the kernels' own. The host needs only its sizes. */

/* A section's best candidate and its last one, in bits; or DEFLATE_NONE. */
struct deflate_found {
    uint32_t best, last;
};

/* A bit of the input, and the id of the block that is under way there: see cl/deflate/blocks.h. */
struct deflate_start {
    uint32_t at, block;
};

struct deflate_pool {
    uint32_t verdict; /* THAW_E_AGAIN once deflate_find has reset it, and success once its part is chained */
    uint32_t spans_taken, bytes_taken;
};

/* A span as parsing leaves it. Its positions count from its section's start. */
struct deflate_span {
    uint32_t section, index; /* the section is DEFLATE_NONE if the span was not needed */
    uint32_t position, size;
    uint32_t literals, literal_count, sequences, sequence_count;
    uint32_t member_start; /* or DEFLATE_NONE if that lies before the section */
    uint32_t member_end;   /* as in struct deflate_sum */
};

/* Where a section's output goes in its part. */
struct deflate_place {
    uint32_t first_span; /* DEFLATE_NONE if it is dropped */
    uint32_t position;
    uint32_t member_start; /* which wraps round if it lies before the part */
};

#endif
