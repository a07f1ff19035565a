/* A Deflate block's header (RFC 1951, 3.2.7). It is checked by zlib's rules, since the faster libraries take more. */
#ifndef THAW_CPU_DEFLATE_HEADER_H
#define THAW_CPU_DEFLATE_HEADER_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/protocol.h>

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

/* Whether the header that starts at this bit gives codes. Any other takes only a few bytes. Two bytes must exist. */
bool deflate_header_is_dynamic(const uint8_t *bytes, unsigned first_bit);

/* The header starts at this bit of the first byte. Unless it is cut short or corrupt, *block then describes it. */
enum deflate_header deflate_read_header(const uint8_t *bytes, uint64_t size, unsigned first_bit,
                                        struct thaw_wire_block *block);

/* Whether a block that a client describes could have begun with a valid header, and be under way at this bit. */
bool deflate_block_is_sound(const struct thaw_wire_block *block, unsigned bit);

/* Writes a header for the rest of a sound block, into DEFLATE_HEADER_OVERREAD bytes or more that are zero. */
void deflate_write_header(const struct thaw_wire_block *block, uint8_t *bytes);

#endif
