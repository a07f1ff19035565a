/* The preamble of raw Snappy, and the chunks of its framing format. A frame runs from one identifier to the next. */
#ifndef THAW_SNAPPY_HEADERS_H
#define THAW_SNAPPY_HEADERS_H

#include "lib/framing/token_units.h"

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define snappy_recognises thawlib_snappy_recognises
#define snappy_read_varint thawlib_snappy_read_varint
#define snappy_read_preamble thawlib_snappy_read_preamble
#define snappy_read_identifier thawlib_snappy_read_identifier
#define snappy_read_chunk_header thawlib_snappy_read_chunk_header

#define SNAPPY_IDENTIFIER "\xFF\x06\x00\x00sNaPpY"

enum {
    SNAPPY_IDENTIFIER_BYTES = sizeof SNAPPY_IDENTIFIER - 1,
    SNAPPY_LONGEST_PREAMBLE = 5,
    SNAPPY_CHUNK_HEADER_BYTES = 4,
    SNAPPY_CHECKSUM_BYTES = 4,
    SNAPPY_LARGEST_CHUNK = 64 << 10, /* decoded */
    SNAPPY_MOST_BYTES_PER_BYTE = 6   /* one literal, with a length of four bytes */
};

/* Whether the bytes begin with the identifier, or with as much of it as they hold. */
bool snappy_recognises(const uint8_t *bytes, uint64_t size);

/* The size before a block. With THAW_E_TRUNCATED, *length is the bytes needed to read on. */
enum thaw_status snappy_read_varint(const uint8_t *bytes, uint64_t size, uint32_t *value, uint32_t *length);

/* A block's payload starts after its preamble. */
token_unit_reader snappy_read_preamble, snappy_read_identifier, snappy_read_chunk_header;

#endif
