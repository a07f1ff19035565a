/* How zlib (RFC 1950) and raw Deflate begin. Neither has a magic number. */
#ifndef THAW_ZLIB_HEADERS_H
#define THAW_ZLIB_HEADERS_H

#include <stdbool.h>
#include <stdint.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define zlib_recognises thawlib_zlib_recognises
#define zlib_may_begin thawlib_zlib_may_begin
#define deflate_may_begin thawlib_deflate_may_begin

enum {
    ZLIB_HEADER_BYTES = 2,
    ZLIB_HAS_DICTIONARY = 1 << 5, /* in the second, and then its id follows */
    ZLIB_ID_BYTES = 4
};

/* Whether the bytes begin with a valid header, or with as much of one as they hold. So does some plain text. */
bool zlib_recognises(const uint8_t *bytes, uint64_t size);

/* Whether a file that begins with these bytes, and may end with them, can be in this format. */
bool zlib_may_begin(const uint8_t *bytes, uint64_t size, bool ends);
bool deflate_may_begin(const uint8_t *bytes, uint64_t size, bool ends);

#endif
