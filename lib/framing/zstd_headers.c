#include "lib/framing/zstd_headers.h"

#define SKIPPABLE_MAGIC 0x184D2A50u
#define SKIPPABLE_MASK 0xFFFFFFF0u
#define DICTIONARY_MAGIC 0xEC30A437u
#define DICTIONARY_FRAME_MAGIC 0x184D2A5Du
#define SKIPPABLE_HEADER_BYTES 8

/* Whether a word that was read from this many bytes begins with the magic number, or with as much of it as they hold.
 */
static bool begins_with(uint64_t word, uint64_t size, uint32_t magic, uint32_t mask)
{
    return low_bits((word ^ magic) & mask, 8 * (unsigned)min_u64(size, ZSTD_MAGIC_BYTES)) == 0;
}

bool zstd_recognises(const uint8_t *bytes, uint64_t size)
{
    uint64_t word = read_le_word(bytes, size);
    return begins_with(word, size, ZSTD_FRAME_MAGIC, UINT32_MAX) ||
           begins_with(word, size, SKIPPABLE_MAGIC, SKIPPABLE_MASK);
}

bool zstd_is_trained_dictionary(const uint8_t *bytes, uint64_t size)
{
    return size >= ZSTD_MAGIC_BYTES && read_le(bytes, ZSTD_MAGIC_BYTES) == DICTIONARY_MAGIC;
}

enum thaw_status zstd_read_other_header(uint64_t word, uint64_t size, struct zstd_frame_header *header)
{
    *header = (struct zstd_frame_header){ .size = ZSTD_SHORTEST_HEADER,
                                          .skippable = begins_with(word, size, SKIPPABLE_MAGIC, SKIPPABLE_MASK) };
    if (!header->skippable && !begins_with(word, size, ZSTD_FRAME_MAGIC, UINT32_MAX))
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
