#include "lib/framing/snappy_headers.h"

#include "lib/base/bytes.h"

enum chunk_type {
    COMPRESSED = 0x00,
    STORED = 0x01,
    FIRST_SKIPPABLE = 0x80,
    IDENTIFIER = 0xFF
};

enum {
    LARGEST_CHUNK_BODY =
        SNAPPY_CHECKSUM_BYTES + SNAPPY_LONGEST_PREAMBLE + SNAPPY_MOST_BYTES_PER_BYTE * SNAPPY_LARGEST_CHUNK
};

bool snappy_recognises(const uint8_t *bytes, uint64_t size)
{
    return may_begin_with(bytes, size, SNAPPY_IDENTIFIER, SNAPPY_IDENTIFIER_BYTES);
}

enum thaw_status snappy_read_varint(const uint8_t *bytes, uint64_t size, uint32_t *value, uint32_t *length)
{
    uint64_t sum = 0;
    for (*length = 1; *length <= SNAPPY_LONGEST_PREAMBLE; ++*length) {
        if (*length > size)
            return THAW_E_TRUNCATED;
        uint64_t byte = read_le(bytes + *length - 1, 1);
        sum |= (byte & 0x7F) << (7 * (*length - 1));
        *value = (uint32_t)sum;
        if (byte < 0x80)
            return sum <= UINT32_MAX ? THAW_OK : THAW_E_FRAME_HEADER;
    }
    return THAW_E_FRAME_HEADER;
}

enum thaw_status snappy_read_preamble(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    uint32_t content_size;
    enum thaw_status status = snappy_read_varint(input.bytes, input.size, &content_size, &unit->size);
    if (status != THAW_OK)
        return status;
    return token_start_frame(cursor, unit, TOKEN_IN_RAW_BLOCK,
                             (struct token_frame){ .content_size = content_size, .has_content_size = true });
}

enum thaw_status snappy_read_identifier(struct token_cursor *cursor, struct token_input input, struct token_unit *unit)
{
    if (!snappy_recognises(input.bytes, input.size))
        return THAW_E_UNKNOWN_FORMAT;
    if (!token_unit_has(unit, SNAPPY_IDENTIFIER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    return token_start_frame(
        cursor, unit, TOKEN_IN_FRAME,
        (struct token_frame){ .largest_block = SNAPPY_LARGEST_CHUNK, .has_block_checksums = true });
}

static enum thaw_status read_data_chunk(const uint8_t *bytes, struct token_unit *unit)
{
    unit->kind = TOKEN_BLOCK;
    unit->exact = true;
    unit->checksum = (uint32_t)read_le(bytes + SNAPPY_CHUNK_HEADER_BYTES, SNAPPY_CHECKSUM_BYTES);
    unit->payload_at = SNAPPY_CHUNK_HEADER_BYTES + SNAPPY_CHECKSUM_BYTES;
    unit->bound = unit->size - unit->payload_at;
    uint32_t preamble = 0;
    if (!unit->stored && snappy_read_varint(bytes + unit->payload_at, unit->bound, &unit->bound, &preamble) != THAW_OK)
        return THAW_E_BLOCK;
    unit->payload_at += preamble;
    unit->payload_size = unit->size - unit->payload_at;
    if (unit->bound > SNAPPY_LARGEST_CHUNK)
        return THAW_E_BLOCK;
    return unit->bound <= token_output_bound(THAW_FORMAT_SNAPPY, unit->payload_size) ? THAW_OK : THAW_E_CONTENT_SIZE;
}

/* A reserved type that may not be skipped cannot be told from data after the frame, so it ends the frame too. */
enum thaw_status snappy_read_chunk_header(struct token_cursor *cursor, struct token_input input,
                                          struct token_unit *unit)
{
    uint32_t header = (uint32_t)read_le(input.bytes, (unsigned)min_u64(input.size, SNAPPY_CHUNK_HEADER_BYTES));
    uint32_t type = header & 0xFF, body = header >> 8;
    if ((input.size == 0 && input.ends) || type == IDENTIFIER || (type > STORED && type < FIRST_SKIPPABLE))
        return token_end_frame(cursor, unit, 0);
    if (!token_unit_has(unit, SNAPPY_CHUNK_HEADER_BYTES, input.size))
        return THAW_E_TRUNCATED;
    if (type >= FIRST_SKIPPABLE) {
        unit->kind = TOKEN_SKIPPABLE;
        unit->skipped = body;
        return THAW_OK;
    }
    if (body < SNAPPY_CHECKSUM_BYTES || body > LARGEST_CHUNK_BODY)
        return THAW_E_BLOCK;
    unit->stored = type != COMPRESSED;
    return token_unit_has(unit, SNAPPY_CHUNK_HEADER_BYTES + body, input.size) ? read_data_chunk(input.bytes, unit)
                                                                              : THAW_E_TRUNCATED;
}
