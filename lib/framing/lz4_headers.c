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
    LARGEST_LEGACY_PAYLOAD = LZ4_LONGEST_BLOCK(LEGACY_BLOCK),
    MOST_ZEROS_AT_ONCE = 64 << 10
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

static enum thaw_status read_descriptor(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, SHORTEST_HEADER, input.size))
        return THAW_E_TRUNCATED;
    uint32_t flags = (uint32_t)read_le(input.bytes + WORD_BYTES, 2), block_code = flags >> BLOCK_CODE_SHIFT;
    if ((flags & FIXED_BITS) != VERSION_1 || block_code < SMALLEST_BLOCK_CODE)
        return THAW_E_FRAME_HEADER;
    unsigned size_bytes = flags & HAS_CONTENT_SIZE ? 8 : 0, id_bytes = flags & HAS_DICTIONARY_ID ? WORD_BYTES : 0;
    if (!token_unit_has(unit, SHORTEST_HEADER + size_bytes + id_bytes, input.size))
        return THAW_E_TRUNCATED;

    uint8_t descriptor[LONGEST_DESCRIPTOR] = { (uint8_t)flags, (uint8_t)(flags >> 8) };
    memcpy(descriptor + 2, input.bytes + WORD_BYTES + 2, size_bytes + id_bytes);
    if ((uint8_t)(XXH32(descriptor, 2 + size_bytes + id_bytes, 0) >> 8) != read_le(input.bytes + unit->size - 1, 1))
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

enum thaw_status lz4_read_frame_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    struct magic magic = read_magic(input.bytes, input.size);
    if (!may_be(magic, FRAME_MAGIC) && !may_be(magic, LEGACY_MAGIC) && !may_be_skippable(magic))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, WORD_BYTES, input.size))
        return THAW_E_TRUNCATED;
    if (magic.value == FRAME_MAGIC)
        return read_descriptor(cursor, input, unit);
    if (magic.value == LEGACY_MAGIC)
        return token_start_frame(cursor, unit, TOKEN_IN_LEGACY_FRAME,
                                 (struct token_frame){ .largest_block = LEGACY_BLOCK });
    if (!token_unit_has(unit, SKIPPABLE_HEADER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    unit->kind = TOKEN_SKIPPABLE;
    unit->skipped = (uint32_t)read_le(input.bytes + WORD_BYTES, WORD_BYTES);
    cursor->past_first_frame = true;
    return THAW_OK;
}

static enum thaw_status read_end_mark(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    unsigned checksum_bytes = cursor->frame.has_checksum ? WORD_BYTES : 0;
    if (!token_unit_has(unit, WORD_BYTES + checksum_bytes, input.size))
        return THAW_E_TRUNCATED;
    unit->checksum = (uint32_t)read_le(input.bytes + WORD_BYTES, checksum_bytes);
    return token_end_frame(cursor, unit, unit->size);
}

static uint32_t count_zeros(const uint8_t *bytes, uint64_t size)
{
    uint32_t zeros = 0;
    while (zeros < min_u64(size, MOST_ZEROS_AT_ONCE) && bytes[zeros] == 0)
        zeros++;
    return zeros;
}

static enum thaw_status pass_as_padding(struct token_cursor *cursor, struct token_unit *unit, uint32_t size)
{
    cursor->phase = TOKEN_IN_LEGACY_PADDING;
    unit->kind = TOKEN_SKIPPABLE;
    unit->size = size;
    return THAW_OK;
}

static enum thaw_status read_padding(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!token_unit_has(unit, 1, input.size) && !input.ends)
        return THAW_E_TRUNCATED;
    const uint32_t zeros = count_zeros(input.bytes, input.size);
    return zeros > 0 ? pass_as_padding(cursor, unit, zeros) : token_end_frame(cursor, unit, 0);
}

/* Whether the input ends at this offset, or has another frame there. */
static bool is_frame_boundary(struct token_input input, uint32_t at)
{
    return at == input.size || (input.size - at >= WORD_BYTES && lz4_recognises(input.bytes + at, WORD_BYTES));
}

static enum thaw_status read_block(const struct token_frame *frame, struct token_input input, uint32_t word,
                                   struct token_unit *unit)
{
    const uint32_t checksum_bytes = frame->has_block_checksums ? WORD_BYTES : 0;
    unit->kind = TOKEN_BLOCK;
    unit->stored = unit->exact = word & STORED_BIT;
    unit->payload_at = WORD_BYTES;
    unit->payload_size = word & ~STORED_BIT;
    if (!token_unit_has(unit, WORD_BYTES + unit->payload_size + checksum_bytes, input.size))
        return THAW_E_TRUNCATED;
    unit->bound =
        unit->stored ? unit->payload_size
                     : (uint32_t)min_u64(frame->largest_block, token_output_bound(THAW_FORMAT_LZ4, unit->payload_size));
    unit->checksum = (uint32_t)read_le(input.bytes + WORD_BYTES + unit->payload_size, checksum_bytes);
    return THAW_OK;
}

/* A legacy frame has no end mark. Linux appends the content's size to a kernel's, and boot loaders pad with zeros. */
static enum thaw_status read_legacy_block(struct token_cursor *cursor, struct token_input input,
                                          struct token_unit *unit)
{
    if (input.size >= WORD_BYTES ? lz4_recognises(input.bytes, WORD_BYTES) : input.size == 0 && input.ends)
        return token_end_frame(cursor, unit, 0);
    if (!token_unit_has(unit, 2 * WORD_BYTES, input.size) && !input.ends)
        return THAW_E_TRUNCATED;
    const uint32_t present = (uint32_t)min_u64(input.size, unit->size), zeros = count_zeros(input.bytes, present);
    if (zeros >= WORD_BYTES || is_frame_boundary(input, zeros))
        return pass_as_padding(cursor, unit, zeros);
    if (present < WORD_BYTES)
        return THAW_E_TRUNCATED;

    /* Only the content shows that it is the size, and not the start of a block that is cut short. */
    const uint32_t word = (uint32_t)read_le(input.bytes, WORD_BYTES);
    const bool may_be_size = is_frame_boundary(input, WORD_BYTES) ||
                             WORD_BYTES + count_zeros(input.bytes + WORD_BYTES, present - WORD_BYTES) == present;
    if (may_be_size && cursor->yield_is_bound) {
        *unit = (struct token_unit){ TOKEN_POSSIBLE_SIZE, .bound = word };
        return THAW_OK;
    }
    if (may_be_size && word == (uint32_t)cursor->yield)
        return pass_as_padding(cursor, unit, WORD_BYTES);
    if (word > LARGEST_LEGACY_PAYLOAD) /* then it has to be the next frame's magic number */
        return token_end_frame(cursor, unit, 0);
    return read_block(&cursor->frame, input, word, unit);
}

enum thaw_status lz4_read_block_header(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (cursor->phase == TOKEN_IN_LEGACY_FRAME)
        return read_legacy_block(cursor, input, unit);
    if (cursor->phase == TOKEN_IN_LEGACY_PADDING)
        return read_padding(cursor, input, unit);
    if (!token_unit_has(unit, WORD_BYTES, input.size))
        return THAW_E_TRUNCATED;
    const uint32_t word = (uint32_t)read_le(input.bytes, WORD_BYTES);
    if (word == 0)
        return read_end_mark(cursor, input, unit);
    return (word & ~STORED_BIT) <= cursor->frame.largest_block ? read_block(&cursor->frame, input, word, unit)
                                                               : THAW_E_BLOCK;
}
