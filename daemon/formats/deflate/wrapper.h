/* What surrounds the Deflate streams of gzip (RFC 1952) and zlib (RFC 1950), read from input that is cut anywhere.
 * Both engines use it. Each such stream, raw ones too, is a member's body. */
#ifndef THAW_DEFLATE_WRAPPER_H
#define THAW_DEFLATE_WRAPPER_H

#include "daemon/base/item.h"
#include "lib/framing/gzip_headers.h"

/* gzip's optional fields are in the order in which they come. */
enum wrapper_phase {
    IN_FIXED_HEADER,
    IN_EXTRA_LENGTH,
    IN_EXTRA,
    IN_NAME,
    IN_COMMENT,
    IN_HEADER_CRC,
    IN_DICTIONARY_ID,
    IN_BODY,
    IN_TRAILER,
    IN_PADDING /* zeros after the last gzip member, as tape drives and tar leave them */
};

/* What a body has decoded to so far. */
struct member_sum {
    uint64_t size;
    uint32_t checksum; /* of no account while the size is 0 */
};

struct wrapper {
    enum thaw_format format;
    enum wrapper_phase phase;
    bool past_first_member;
    bool uses_dictionary;
    uint8_t flags; /* enum gzip_flag */
    uint8_t field_size, field[GZIP_FIXED_HEADER_BYTES];
    uint32_t extra_left, header_crc;
    struct member_sum sum; /* the engine keeps it */
};

/* For an item that starts between members. */
struct wrapper wrapper_begin(enum thaw_format format, const struct item *item);

/* Reads on, from outside a body, until a body begins, a member ends, or the bytes do. The bytes are the item's from
 * item->consumed on, or a copy of them; it moves item->consumed, and counts a member that ends. */
enum thaw_status wrapper_read(struct wrapper *wrapper, struct item *item, const uint8_t *bytes, uint64_t size,
                              uint32_t *members);

/* The engine has found the body's end. */
void wrapper_end_body(struct wrapper *wrapper, uint32_t *members);

/* The engine has taken the body and the trailer upon itself. */
void wrapper_pass_member(struct wrapper *wrapper);

/* The item's input has run out. */
enum thaw_status wrapper_end_of_input(const struct wrapper *wrapper, const struct item *item);

/* Whether a stream can forget the wrapper once this feed is done. */
bool wrapper_is_between_members(const struct wrapper *wrapper, const struct item *item);

static inline uint32_t trailer_size(enum thaw_format format)
{
    return format == THAW_FORMAT_GZIP ? GZIP_TRAILER_BYTES : format == THAW_FORMAT_ZLIB ? sizeof(uint32_t) : 0;
}

static inline bool checksum_is_wanted(enum thaw_format format, const struct item *item)
{
    return format != THAW_FORMAT_DEFLATE && !(item->flags & THAW_NO_CHECK);
}

enum thaw_status check_trailer(enum thaw_format format, const struct item *item, const uint8_t *trailer,
                               struct member_sum sum);

/* Where the part of a dictionary that matches can reach begins. */
uint32_t dictionary_window_at(const struct memory *dictionary);

#endif
