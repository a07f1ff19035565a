/* The headers and trailers around the Deflate streams of gzip (RFC 1952), zlib (RFC 1950) and zip. Both engines read
 * them here. Each such stream, a raw one too, is a member's body. */
#ifndef THAW_DEFLATE_WRAPPER_H
#define THAW_DEFLATE_WRAPPER_H

#include "daemon/base/cursor.h"
#include "daemon/codecs/deflate.h"
#include "lib/framing/gzip_headers.h"
#include "lib/framing/zip_headers.h"

/* gzip's optional fields are in the order in which they come. */
enum wrapper_phase {
    BETWEEN_MEMBERS,
    IN_EXTRA_LENGTH,
    IN_EXTRA,
    IN_NAME,
    IN_COMMENT,
    IN_HEADER_CRC,
    IN_BODY,
    IN_TRAILER,
    IN_PADDING /* zeros after a gzip member, as tape drives, tar and boot loaders leave them */
};

/* Set the format, and zero the rest. */
struct wrapper {
    enum thaw_format format;
    enum wrapper_phase phase;
    struct memory *dictionary; /* or NULL: what precedes the body, for its matches to reach */
    uint8_t flags;             /* enum gzip_flag */
    uint32_t extra_left, header_crc;
    struct member_sum sum; /* kept by an engine that has wrapper_read check the trailer */

    /* A zip's stored body comes in runs, each like a body of its own, with IN_TRAILER between them. */
    struct zip_member zip;
    uint64_t body_at;     /* the cursor's position */
    uint32_t stored_left; /* of the present run; 0 in a Deflate body */
};

/* Reads on from outside a body, until a body begins or a member ends, and at most 1 MiB. THAW_E_TRUNCATED if the feed
 * has too little, as from cursor_need. The engine sets IN_TRAILER at a body's end. */
enum thaw_status wrapper_read(struct wrapper *wrapper, struct cursor *cursor);

/* Whether the item begins with a valid header that has no optional field, and has more than that and a trailer. */
bool wrapper_is_plain(enum thaw_format format, const struct item *item, uint32_t *header_size);

/* For a stream that starts at a checkpoint and has not begun: enters the body, and returns the checkpoint. Else NULL.
 */
const struct thaw_wire_checkpoint *wrapper_resume(struct wrapper *wrapper, struct cursor *cursor);

/* Adds a checkpoint that is due, which the caller gives its input, frames, bit and block. NULL if no stream could start
 * there. */
struct thaw_wire_checkpoint *add_checkpoint(struct item *item, enum thaw_format format, uint64_t output,
                                            struct member_sum sum);

static inline uint32_t trailer_size(enum thaw_format format)
{
    return format == THAW_FORMAT_GZIP ? GZIP_TRAILER_BYTES : format == THAW_FORMAT_ZLIB ? sizeof(uint32_t) : 0;
}

static inline bool checksum_is_wanted(enum thaw_format format, const struct item *item)
{
    return format != THAW_FORMAT_DEFLATE && !(item->flags & THAW_NO_CHECK);
}

/* Its size is modulo 2^32, and zlib has none. */
struct trailer {
    uint32_t checksum, size;
};

/* For IN_TRAILER. Reads the trailer and gives its length, but does not pass it; or else begins another stored run. */
enum thaw_status wrapper_find_trailer(struct wrapper *wrapper, struct cursor *cursor, struct trailer *trailer,
                                      uint32_t *length);

struct trailer trailer_at(enum thaw_format format, const uint8_t *bytes);
enum thaw_status check_trailer(enum thaw_format format, const struct item *item, struct trailer trailer,
                               struct member_sum sum);

/* Where the part of a dictionary that matches can reach begins. */
uint32_t dictionary_window_at(const struct memory *dictionary);

#endif
