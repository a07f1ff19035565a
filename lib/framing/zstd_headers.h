/* zstd's frame and block headers (RFC 8878, 3.1), for the library's size query and for the daemon. */
#ifndef THAW_ZSTD_HEADERS_H
#define THAW_ZSTD_HEADERS_H

#include "lib/base/bytes.h"

#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define zstd_read_other_header thawlib_zstd_read_other_header
#define zstd_recognises thawlib_zstd_recognises
#define zstd_is_trained_dictionary thawlib_zstd_is_trained_dictionary
#define zstd_measure thawlib_zstd_measure

#define ZSTD_FRAME_MAGIC 0xFD2FB528u

enum {
    ZSTD_MAGIC_BYTES = 4,
    ZSTD_SHORTEST_HEADER = ZSTD_MAGIC_BYTES + 1, /* up to the descriptor */
    ZSTD_LONGEST_FRAME_HEADER = 18,
    ZSTD_BLOCK_HEADER_BYTES = 3,
    ZSTD_CHECKSUM_BYTES = 4,
    ZSTD_LARGEST_BLOCK = 128 << 10,
    ZSTD_LARGEST_CARRIED_DICTIONARY = 32 << 20 /* four times what the format of .warc.zst asks of a decoder */
};

enum zstd_descriptor_bit {
    ZSTD_HAS_CHECKSUM = 1 << 2,
    ZSTD_RESERVED_BIT = 1 << 3,
    ZSTD_SINGLE_SEGMENT = 1 << 5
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

/* The decoded size of whole frames, exact or as a bound. */
enum thaw_status zstd_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

/* ---- The readers are inline, since they run for every frame of a batch. */

static inline uint64_t zstd_window_size(unsigned descriptor)
{
    uint64_t base = (uint64_t)1 << (10 + (descriptor >> 3));
    return base + base / 8 * (descriptor & 7);
}

static inline unsigned zstd_id_bytes_of(unsigned descriptor)
{
    return (1u << (descriptor & 3)) / 2;
}

static inline unsigned zstd_size_bytes_of(unsigned descriptor)
{
    return descriptor >> 6 ? 1u << (descriptor >> 6) : (descriptor & ZSTD_SINGLE_SEGMENT) != 0;
}

/* Of a frame that is not skippable, from the byte after its magic number. */
static inline uint32_t zstd_frame_header_size(unsigned descriptor)
{
    return ZSTD_SHORTEST_HEADER + !(descriptor & ZSTD_SINGLE_SEGMENT) + zstd_id_bytes_of(descriptor) +
           zstd_size_bytes_of(descriptor);
}

/* For bytes that begin with no ordinary frame's magic number and descriptor. `word` is the first of them. */
enum thaw_status zstd_read_other_header(uint64_t word, uint64_t size, struct zstd_frame_header *header);

/* A prefix of a magic number is THAW_E_TRUNCATED; anything else that is none is THAW_E_UNKNOWN_FORMAT. */
static inline enum thaw_status zstd_read_frame_header(const uint8_t *bytes, uint64_t size,
                                                      struct zstd_frame_header *header)
{
    uint64_t word = read_le_word(bytes, size);
    if ((uint32_t)word != ZSTD_FRAME_MAGIC || size < ZSTD_SHORTEST_HEADER)
        return zstd_read_other_header(word, size, header);
    unsigned descriptor = (uint8_t)(word >> 32), id_bytes = zstd_id_bytes_of(descriptor);
    unsigned size_bytes = zstd_size_bytes_of(descriptor), end = zstd_frame_header_size(descriptor);
    *header = (struct zstd_frame_header){ .size = end };
    if (descriptor & ZSTD_RESERVED_BIT)
        return THAW_E_FRAME_HEADER;
    if (size < end)
        return THAW_E_TRUNCATED;

    unsigned size_at = end - size_bytes, id_at = size_at - id_bytes;
    if (id_bytes > 0)
        header->dictionary_id = (uint32_t)low_bits(read_le_word(bytes + id_at, size - id_at), 8 * id_bytes);
    uint64_t stated = read_le_word(bytes + size_at, size - size_at);
    header->has_content_size = size_bytes > 0;
    header->content_size = size_bytes == 8 ? stated : low_bits(stated, 8 * size_bytes) + (size_bytes == 2 ? 256 : 0);
    header->window = descriptor & ZSTD_SINGLE_SEGMENT ? header->content_size : zstd_window_size((uint8_t)(word >> 40));
    header->largest_block = (uint32_t)min_u64(header->window, ZSTD_LARGEST_BLOCK);
    header->has_checksum = descriptor & ZSTD_HAS_CHECKSUM;
    return THAW_OK;
}

/* THAW_E_TRUNCATED unless all of header->size is there. */
static inline enum thaw_status zstd_read_block_header(const uint8_t *bytes, uint64_t size,
                                                      const struct zstd_frame_header *frame,
                                                      struct zstd_block_header *header)
{
    *header = (struct zstd_block_header){ .size = ZSTD_BLOCK_HEADER_BYTES };
    if (size < header->size)
        return THAW_E_TRUNCATED;
    uint32_t fields = (uint32_t)low_bits(read_le_word(bytes, size), 8 * ZSTD_BLOCK_HEADER_BYTES);
    uint32_t type = fields >> 1 & 3, stated_size = fields >> 3;
    if (type > ZSTD_BLOCK_COMPRESSED || stated_size > frame->largest_block)
        return THAW_E_BLOCK;
    header->type = (enum zstd_block_type)type;
    header->last = fields & 1;
    header->payload_size = type == ZSTD_BLOCK_RLE ? 1 : stated_size;
    header->output_bound = type == ZSTD_BLOCK_COMPRESSED ? frame->largest_block : stated_size;
    header->size += header->payload_size + (header->last && frame->has_checksum ? ZSTD_CHECKSUM_BYTES : 0);
    return size < header->size ? THAW_E_TRUNCATED : THAW_OK;
}

#endif
