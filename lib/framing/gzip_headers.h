/* What gzip's headers and trailers (RFC 1952) tell without decoding, for the library's size query and for the daemon.
 */
#ifndef THAW_GZIP_HEADERS_H
#define THAW_GZIP_HEADERS_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define gzip_recognises thawlib_gzip_recognises
#define gzip_starts_member thawlib_gzip_starts_member
#define gzip_stated_member_size thawlib_gzip_stated_member_size
#define bgzf_lacks_end_marker thawlib_bgzf_lacks_end_marker
#define gzip_measure thawlib_gzip_measure

enum {
    GZIP_FIRST_BYTE = 0x1F,
    GZIP_SECOND_BYTE = 0x8B,
    GZIP_MAGIC_BYTES = 2,
    GZIP_FLAGS_AT = 3,
    GZIP_FIXED_HEADER_BYTES = 10,
    GZIP_TRAILER_BYTES = 8, /* the CRC-32, then the size modulo 2^32 */
    GZIP_SIZE_BYTES = 4,
    BGZF_HEADER_BYTES = 18,
    BGZF_END_MARKER_BYTES = 28,
    DEFLATE_METHOD = 8,
    DEFLATE_GREATEST_RATIO = 1032 /* 258 bytes from two bits */
};

enum gzip_flag {
    GZIP_HAS_HEADER_CRC = 1 << 1,
    GZIP_HAS_EXTRA = 1 << 2,
    GZIP_HAS_NAME = 1 << 3,
    GZIP_HAS_COMMENT = 1 << 4,
    GZIP_RESERVED_FLAGS = 0xE0
};

/* Whether the bytes begin with the magic number, or with as much of it as they hold. */
bool gzip_recognises(const uint8_t *bytes, uint64_t size);

/* Whether they begin with a valid fixed header. */
bool gzip_starts_member(const uint8_t *bytes, uint64_t size);

/* The member's whole size if its header states one, as BGZF's do, or else 0. To gzip that is a mere extra field, so
 * it may be false. It may also be more than `size`. */
uint32_t gzip_stated_member_size(const uint8_t *bytes, uint64_t size);

/* By a file's first and last bytes. BGZF ends in an empty member, since a file that is cut between members is valid. */
bool bgzf_lacks_end_marker(const uint8_t head[BGZF_HEADER_BYTES], const uint8_t tail[BGZF_END_MARKER_BYTES]);

/* Exact for BGZF. Otherwise only decoding finds the members, so the kind is unknown, and *decoded is a guess. */
enum thaw_status gzip_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

#endif
