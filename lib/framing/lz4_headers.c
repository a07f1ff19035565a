#include "lib/framing/lz4_headers.h"

#include "lib/base/bytes.h"

#include <string.h>
#define XXH_INLINE_ALL /* libthaw links to libc alone */
#include <xxhash.h>

#define FRAME_MAGIC 0x184D2204u
#define LEGACY_MAGIC 0x184C2102u
#define SKIPPABLE_MAGIC 0x184D2A50u
#define SKIPPABLE_MASK 0xFFFFFFF0u
#define STORED_BIT 0x80000000u

enum {
    WORD_BYTES = 4, /* magic numbers, block sizes and checksums */
    SKIPPABLE_HEADER_BYTES = 8,
    MOST_SKIPPABLE_SEARCHED = 64,
    SHORTEST_HEADER = 7,
    LONGEST_DESCRIPTOR = 14,
    SMALLEST_BLOCK_CODE = 4,
    LEGACY_BLOCK = 8 << 20,
    LARGEST_LEGACY_PAYLOAD = LEGACY_BLOCK + LEGACY_BLOCK / 255 + 16
};

/* The descriptor's first two bytes. */
enum {
    HAS_DICTIONARY_ID = 1 << 0,
    HAS_CHECKSUM = 1 << 2,
    HAS_CONTENT_SIZE = 1 << 3,
    HAS_BLOCK_CHECKSUMS = 1 << 4,
    INDEPENDENT = 1 << 5,
    FIXED_BITS = 0x8FC2, /* the version, and those that are reserved */
    VERSION_1 = 1 << 6,
    BLOCK_CODE_SHIFT = 12
};

/* The first word, or as much as there is. */
struct magic {
    uint32_t value, mask;
};

static struct magic read_magic(const uint8_t *bytes, uint64_t size)
{
    unsigned present = (unsigned)min_u64(size, WORD_BYTES);
    return (struct magic){ (uint32_t)read_le(bytes, present), (uint32_t)(((uint64_t)1 << (8 * present)) - 1) };
}

static bool may_be(struct magic magic, uint32_t wanted)
{
    return ((magic.value ^ wanted) & magic.mask) == 0;
}

static bool may_be_skippable(struct magic magic)
{
    return may_be((struct magic){ magic.value, magic.mask & SKIPPABLE_MASK }, SKIPPABLE_MAGIC);
}

bool lz4_recognises(const uint8_t *bytes, uint64_t size)
{
    struct magic magic = read_magic(bytes, size);
    return may_be(magic, FRAME_MAGIC) || may_be(magic, LEGACY_MAGIC);
}

uint64_t pass_skippable_frames(const uint8_t *bytes, uint64_t size)
{
    uint64_t at = 0;
    for (unsigned passed = 0; at < size && may_be_skippable(read_magic(bytes + at, size - at)); passed++) {
        if (size - at < SKIPPABLE_HEADER_BYTES || passed == MOST_SKIPPABLE_SEARCHED)
            return size;
        at += SKIPPABLE_HEADER_BYTES + read_le(bytes + at + WORD_BYTES, WORD_BYTES);
    }
    return min_u64(at, size);
}

static enum thaw_status read_descriptor(struct token_cursor *cursor, const uint8_t *bytes, uint64_t size,
                                        struct token_unit *unit)
{
    if (!token_unit_has(unit, SHORTEST_HEADER, size))
        return THAW_E_TRUNCATED;
    uint32_t flags = (uint32_t)read_le(bytes + WORD_BYTES, 2), block_code = flags >> BLOCK_CODE_SHIFT;
    if ((flags & FIXED_BITS) != VERSION_1 || block_code < SMALLEST_BLOCK_CODE)
        return THAW_E_FRAME_HEADER;
    unsigned size_bytes = flags & HAS_CONTENT_SIZE ? 8 : 0, id_bytes = flags & HAS_DICTIONARY_ID ? WORD_BYTES : 0;
    if (!token_unit_has(unit, SHORTEST_HEADER + size_bytes + id_bytes, size))
        return THAW_E_TRUNCATED;

    uint8_t descriptor[LONGEST_DESCRIPTOR] = { (uint8_t)flags, (uint8_t)(flags >> 8) };
    memcpy(descriptor + 2, bytes + WORD_BYTES + 2, size_bytes + id_bytes);
    if ((uint8_t)(XXH32(descriptor, 2 + size_bytes + id_bytes, 0) >> 8) != read_le(bytes + unit->size - 1, 1))
        return THAW_E_FRAME_HEADER;
    uint64_t content_size = read_le(descriptor + 2, size_bytes);
    struct token_frame frame = {
        .content_size = content_size,
        .largest_block = 1u << (8 + 2 * block_code),
        .dictionary_id = (uint32_t)read_le(descriptor + 2 + size_bytes, id_bytes),
        .has_content_size = content_size > 0, /* to liblz4, 0 says that it is not known */
        .has_checksum = flags & HAS_CHECKSUM,
        .has_block_checksums = flags & HAS_BLOCK_CHECKSUMS,
        .linked = !(flags & INDEPENDENT),
    };
    return token_start_frame(cursor, unit, TOKEN_IN_FRAME, frame);
}

enum thaw_status lz4_read_frame_header(struct token_cursor *cursor, const uint8_t *bytes, uint64_t size,
                                       struct token_unit *unit)
{
    struct magic magic = read_magic(bytes, size);
    if (!may_be(magic, FRAME_MAGIC) && !may_be(magic, LEGACY_MAGIC) && !may_be_skippable(magic))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, WORD_BYTES, size))
        return THAW_E_TRUNCATED;
    if (magic.value == FRAME_MAGIC)
        return read_descriptor(cursor, bytes, size, unit);
    if (magic.value == LEGACY_MAGIC)
        return token_start_frame(cursor, unit, TOKEN_IN_LEGACY_FRAME,
                                 (struct token_frame){ .largest_block = LEGACY_BLOCK });
    if (!token_unit_has(unit, SKIPPABLE_HEADER_BYTES, size))
        return THAW_E_TRUNCATED;
    unit->kind = TOKEN_SKIPPABLE;
    unit->skipped = (uint32_t)read_le(bytes + WORD_BYTES, WORD_BYTES);
    cursor->past_first_frame = true;
    return THAW_OK;
}

static enum thaw_status read_end_mark(struct token_cursor *cursor, const uint8_t *bytes, uint64_t size,
                                      struct token_unit *unit)
{
    unsigned checksum_bytes = cursor->frame.has_checksum ? WORD_BYTES : 0;
    if (!token_unit_has(unit, WORD_BYTES + checksum_bytes, size))
        return THAW_E_TRUNCATED;
    unit->checksum = (uint32_t)read_le(bytes + WORD_BYTES, checksum_bytes);
    return token_end_frame(cursor, unit, unit->size);
}

enum thaw_status lz4_read_block_header(struct token_cursor *cursor, const uint8_t *bytes, uint64_t size,
                                       struct token_unit *unit)
{
    if (!token_unit_has(unit, WORD_BYTES, size))
        return THAW_E_TRUNCATED;
    const struct token_frame *frame = &cursor->frame;
    uint32_t word = (uint32_t)read_le(bytes, WORD_BYTES), checksum_bytes = frame->has_block_checksums ? WORD_BYTES : 0;
    bool is_legacy = cursor->phase == TOKEN_IN_LEGACY_FRAME;
    if (is_legacy && word > LARGEST_LEGACY_PAYLOAD) /* then it has to be the next frame's magic number */
        return token_end_frame(cursor, unit, 0);
    if (!is_legacy && word == 0)
        return read_end_mark(cursor, bytes, size, unit);

    unit->kind = TOKEN_BLOCK;
    unit->stored = unit->exact = word & STORED_BIT;
    unit->payload_at = WORD_BYTES;
    unit->payload_size = word & ~STORED_BIT;
    if (is_legacy ? word == 0 : unit->payload_size > frame->largest_block)
        return THAW_E_BLOCK;
    if (!token_unit_has(unit, WORD_BYTES + unit->payload_size + checksum_bytes, size))
        return THAW_E_TRUNCATED;
    unit->bound =
        unit->stored ? unit->payload_size
                     : (uint32_t)min_u64(frame->largest_block, token_output_bound(THAW_FORMAT_LZ4, unit->payload_size));
    unit->checksum = (uint32_t)read_le(bytes + WORD_BYTES + unit->payload_size, checksum_bytes);
    return THAW_OK;
}
