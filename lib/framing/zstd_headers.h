/* zstd's frame and block headers (RFC 8878, 3.1), for the library's size query and for the daemon. */
#ifndef THAW_ZSTD_HEADERS_H
#define THAW_ZSTD_HEADERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define zstd_read_frame_header thawlib_zstd_read_frame_header
#define zstd_frame_header_size thawlib_zstd_frame_header_size
#define zstd_read_block_header thawlib_zstd_read_block_header
#define zstd_recognises thawlib_zstd_recognises
#define zstd_is_trained_dictionary thawlib_zstd_is_trained_dictionary
#define zstd_measure thawlib_zstd_measure

enum {
    ZSTD_MAGIC_BYTES = 4,
    ZSTD_LONGEST_FRAME_HEADER = 18,
    ZSTD_BLOCK_HEADER_BYTES = 3,
    ZSTD_CHECKSUM_BYTES = 4,
    ZSTD_LARGEST_BLOCK = 128 << 10,
    ZSTD_LARGEST_CARRIED_DICTIONARY = 32 << 20 /* four times what the format of .warc.zst asks of a decoder */
};

struct zstd_frame_header {
    uint32_t size; /* of the header; with THAW_E_TRUNCATED, the bytes needed to read on */
    bool skippable, has_content_size, has_checksum;
    bool may_hold_dictionary; /* it is the skippable frame in which a .warc.zst carries its own */
    uint64_t content_size;    /* of a skippable frame: its payload's */
    uint64_t window;
    uint32_t largest_block;
    uint32_t dictionary_id;
};

enum zstd_block_type {
    ZSTD_BLOCK_RAW,
    ZSTD_BLOCK_RLE,
    ZSTD_BLOCK_COMPRESSED
};

struct zstd_block_header {
    enum zstd_block_type type;
    bool last;
    uint32_t payload_size;
    uint32_t output_bound; /* exact unless the block is compressed */
    uint32_t size;         /* with its header and the checksum that may follow; or the bytes needed, as above */
};

/* Whether the bytes begin with the magic number of a frame, skippable or not, or with as much of one as they hold. */
bool zstd_recognises(const uint8_t *bytes, uint64_t size);

/* Whether they begin with the magic number of a dictionary. Any other is raw content. */
bool zstd_is_trained_dictionary(const uint8_t *bytes, uint64_t size);

/* A prefix of a magic number is THAW_E_TRUNCATED; anything else that is none is THAW_E_UNKNOWN_FORMAT. */
enum thaw_status zstd_read_frame_header(const uint8_t *bytes, uint64_t size, struct zstd_frame_header *header);

/* Of a frame that is not skippable, from the byte after its magic number. */
uint32_t zstd_frame_header_size(unsigned descriptor);

/* THAW_E_TRUNCATED unless all of header->size is there. */
enum thaw_status zstd_read_block_header(const uint8_t *bytes, uint64_t size, const struct zstd_frame_header *frame,
                                        struct zstd_block_header *header);

/* The decoded size of whole frames, exact or as a bound. */
enum thaw_status zstd_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

#endif
