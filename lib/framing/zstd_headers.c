#include "lib/framing/zstd_headers.h"

#include "lib/base/bytes.h"

#define FRAME_MAGIC 0xFD2FB528u
#define SKIPPABLE_MAGIC 0x184D2A50u
#define SKIPPABLE_MASK 0xFFFFFFF0u
#define DICTIONARY_MAGIC 0xEC30A437u
#define DICTIONARY_FRAME_MAGIC 0x184D2A5Du

enum {
    SKIPPABLE_HEADER_BYTES = 8,
    HAS_CHECKSUM = 1 << 2,
    RESERVED_BIT = 1 << 3,
    SINGLE_SEGMENT = 1 << 5
};

static enum thaw_status read_magic(const uint8_t *bytes, uint64_t size, bool *skippable)
{
    unsigned present = (unsigned)min_u64(size, ZSTD_MAGIC_BYTES);
    uint64_t magic = read_le(bytes, present), mask = ((uint64_t)1 << (8 * present)) - 1;
    *skippable = ((magic ^ SKIPPABLE_MAGIC) & SKIPPABLE_MASK & mask) == 0;
    return *skippable || ((magic ^ FRAME_MAGIC) & mask) == 0 ? THAW_OK : THAW_E_UNKNOWN_FORMAT;
}

bool zstd_recognises(const uint8_t *bytes, uint64_t size)
{
    return read_magic(bytes, size, &(bool){ false }) == THAW_OK;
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

enum thaw_status zstd_read_frame_header(const uint8_t *bytes, uint64_t size, struct zstd_frame_header *header)
{
    *header = (struct zstd_frame_header){ .size = ZSTD_MAGIC_BYTES + 1 };
    if (read_magic(bytes, size, &header->skippable) != THAW_OK)
        return THAW_E_UNKNOWN_FORMAT;
    if (size < header->size)
        return THAW_E_TRUNCATED;
    const uint8_t *field = bytes + ZSTD_MAGIC_BYTES;
    if (header->skippable) {
        header->size = SKIPPABLE_HEADER_BYTES;
        if (size < header->size)
            return THAW_E_TRUNCATED;
        header->content_size = read_le(field, 4);
        header->may_hold_dictionary = read_le(bytes, ZSTD_MAGIC_BYTES) == DICTIONARY_FRAME_MAGIC &&
                                      header->content_size <= ZSTD_LARGEST_CARRIED_DICTIONARY;
        return THAW_OK;
    }

    unsigned descriptor = (unsigned)read_le(field++, 1);
    if (descriptor & RESERVED_BIT)
        return THAW_E_FRAME_HEADER;
    bool single_segment = descriptor & SINGLE_SEGMENT;
    unsigned id_bytes = (1u << (descriptor & 3)) / 2;
    unsigned size_bytes = descriptor >> 6 ? 1u << (descriptor >> 6) : single_segment;
    header->size += !single_segment + id_bytes + size_bytes;
    if (size < header->size)
        return THAW_E_TRUNCATED;

    if (!single_segment)
        header->window = window_size((unsigned)read_le(field++, 1));
    header->dictionary_id = (uint32_t)read_le(field, id_bytes);
    header->has_content_size = size_bytes > 0;
    header->content_size = read_le(field + id_bytes, size_bytes) + (size_bytes == 2 ? 256 : 0);
    if (single_segment)
        header->window = header->content_size;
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
    uint32_t fields = (uint32_t)read_le(bytes, ZSTD_BLOCK_HEADER_BYTES);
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
