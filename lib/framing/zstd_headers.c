#include "lib/framing/zstd_headers.h"

#include "lib/base/bytes.h"

#define FRAME_MAGIC 0xFD2FB528u
#define SKIPPABLE_MAGIC 0x184D2A50u
#define SKIPPABLE_MASK 0xFFFFFFF0u
#define DICTIONARY_MAGIC 0xEC30A437u
#define DICTIONARY_FRAME_MAGIC 0x184D2A5Du

enum {
    SHORTEST_HEADER = ZSTD_MAGIC_BYTES + 1, /* up to the descriptor */
    SKIPPABLE_HEADER_BYTES = 8,
    HAS_CHECKSUM = 1 << 2,
    RESERVED_BIT = 1 << 3,
    SINGLE_SEGMENT = 1 << 5
};

/* Whether a word that was read from this many bytes begins with the magic number, or with as much of it as they hold.
 */
static bool begins_with(uint64_t word, uint64_t size, uint32_t magic, uint32_t mask)
{
    return low_bits((word ^ magic) & mask, 8 * (unsigned)min_u64(size, ZSTD_MAGIC_BYTES)) == 0;
}

bool zstd_recognises(const uint8_t *bytes, uint64_t size)
{
    uint64_t word = read_le_word(bytes, size);
    return begins_with(word, size, FRAME_MAGIC, UINT32_MAX) || begins_with(word, size, SKIPPABLE_MAGIC, SKIPPABLE_MASK);
}

bool zstd_is_trained_dictionary(const uint8_t *bytes, uint64_t size)
{
    return size >= ZSTD_MAGIC_BYTES && read_le(bytes, ZSTD_MAGIC_BYTES) == DICTIONARY_MAGIC;
}

static uint64_t window_size(unsigned descriptor)
{
    uint64_t base = (uint64_t)1 << (10 + (descriptor >> 3));
    return base + base / 8 * (descriptor & 7);
}

static unsigned id_bytes_of(unsigned descriptor)
{
    return (1u << (descriptor & 3)) / 2;
}

static unsigned size_bytes_of(unsigned descriptor)
{
    return descriptor >> 6 ? 1u << (descriptor >> 6) : (descriptor & SINGLE_SEGMENT) != 0;
}

uint32_t zstd_frame_header_size(unsigned descriptor)
{
    return SHORTEST_HEADER + !(descriptor & SINGLE_SEGMENT) + id_bytes_of(descriptor) + size_bytes_of(descriptor);
}

/* For bytes that begin with no ordinary frame's magic number and descriptor. */
static enum thaw_status read_other_header(uint64_t word, uint64_t size, struct zstd_frame_header *header)
{
    *header = (struct zstd_frame_header){ .size = SHORTEST_HEADER,
                                          .skippable = begins_with(word, size, SKIPPABLE_MAGIC, SKIPPABLE_MASK) };
    if (!header->skippable && !begins_with(word, size, FRAME_MAGIC, UINT32_MAX))
        return THAW_E_UNKNOWN_FORMAT;
    if (size < header->size)
        return THAW_E_TRUNCATED;
    header->size = SKIPPABLE_HEADER_BYTES;
    if (size < header->size)
        return THAW_E_TRUNCATED;
    header->content_size = word >> 32;
    header->may_hold_dictionary =
        (uint32_t)word == DICTIONARY_FRAME_MAGIC && header->content_size <= ZSTD_LARGEST_CARRIED_DICTIONARY;
    return THAW_OK;
}

enum thaw_status zstd_read_frame_header(const uint8_t *bytes, uint64_t size, struct zstd_frame_header *header)
{
    uint64_t word = read_le_word(bytes, size);
    if ((uint32_t)word != FRAME_MAGIC || size < SHORTEST_HEADER)
        return read_other_header(word, size, header);
    unsigned descriptor = (uint8_t)(word >> 32), id_bytes = id_bytes_of(descriptor);
    unsigned size_bytes = size_bytes_of(descriptor), end = zstd_frame_header_size(descriptor);
    *header = (struct zstd_frame_header){ .size = end };
    if (descriptor & RESERVED_BIT)
        return THAW_E_FRAME_HEADER;
    if (size < end)
        return THAW_E_TRUNCATED;

    unsigned size_at = end - size_bytes, id_at = size_at - id_bytes;
    if (id_bytes > 0)
        header->dictionary_id = (uint32_t)low_bits(read_le_word(bytes + id_at, size - id_at), 8 * id_bytes);
    uint64_t stated = read_le_word(bytes + size_at, size - size_at);
    header->has_content_size = size_bytes > 0;
    header->content_size = size_bytes == 8 ? stated : low_bits(stated, 8 * size_bytes) + (size_bytes == 2 ? 256 : 0);
    header->window = descriptor & SINGLE_SEGMENT ? header->content_size : window_size((uint8_t)(word >> 40));
    header->largest_block = (uint32_t)min_u64(header->window, ZSTD_LARGEST_BLOCK);
    header->has_checksum = descriptor & HAS_CHECKSUM;
    return THAW_OK;
}

enum thaw_status zstd_read_block_header(const uint8_t *bytes, uint64_t size, const struct zstd_frame_header *frame,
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

/* Advances *at past the frame's blocks. A declared size that they cannot reach is refused, so that a forged
 * header makes nobody allocate more than the input could decode to. */
static enum thaw_status measure_blocks(const uint8_t *bytes, uint64_t size, uint64_t *at,
                                       const struct zstd_frame_header *frame, uint64_t *decoded,
                                       enum thaw_size_kind *kind)
{
    struct zstd_block_header block;
    uint64_t bound = 0;
    do {
        enum thaw_status status = zstd_read_block_header(bytes + *at, size - *at, frame, &block);
        if (status != THAW_OK)
            return status;
        *at += block.size;
        bound += block.output_bound;
        if (block.type == ZSTD_BLOCK_COMPRESSED && !frame->has_content_size)
            *kind = THAW_SIZE_BOUND;
    } while (!block.last);
    if (frame->content_size > bound)
        return THAW_E_CONTENT_SIZE;
    *decoded += frame->has_content_size ? frame->content_size : bound;
    return THAW_OK;
}

enum thaw_status zstd_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    uint64_t at = 0;
    *decoded = 0;
    *kind = THAW_SIZE_EXACT;
    do {
        struct zstd_frame_header frame;
        enum thaw_status status = zstd_read_frame_header(bytes + at, size - at, &frame);
        if (status != THAW_OK)
            return status == THAW_E_UNKNOWN_FORMAT && at > 0 ? THAW_E_TRAILING_DATA : status;
        at += frame.size;
        if (frame.skippable) {
            status = frame.content_size > size - at ? THAW_E_TRUNCATED : THAW_OK;
            at += frame.content_size;
        } else {
            status = measure_blocks(bytes, size, &at, &frame, decoded, kind);
        }
        if (status != THAW_OK)
            return status;
    } while (at < size);
    return THAW_OK;
}
