/* The section headers of a compressed block (RFC 8878, 3.1.1.3). The rest of it is the kernels' to read. */
#include "daemon/formats/zstd/planner.h"

#include "daemon/formats/zstd.h"
#include "lib/base/bytes.h"

enum literals_type {
    RAW_LITERALS,
    RLE_LITERALS,
    HUFFMAN_LITERALS,
    TREELESS_LITERALS
};

enum {
    FEWEST_FOR_FOUR_STREAMS = 6,
    JUMP_TABLE_AND_STREAMS = 10
};

struct literals_header {
    enum literals_type type;
    uint32_t count, streams;
    struct payload body;
};

struct sequences_header {
    uint32_t count, modes;
    struct payload body;
};

/* Splits the first bytes off. False if there are too few. */
static bool take_bytes(struct payload *rest, uint32_t size, struct payload *taken)
{
    if (size > rest->size)
        return false;
    *taken = (struct payload){ rest->host, rest->at, size };
    *rest = (struct payload){ rest->host + size, rest->at + size, rest->size - size };
    return true;
}

static bool take_number(struct payload *rest, uint32_t size, uint32_t *number)
{
    struct payload field;
    if (!take_bytes(rest, size, &field))
        return false;
    *number = (uint32_t)read_le(field.host, size);
    return true;
}

static bool read_literals_header(struct payload *rest, struct literals_header *header)
{
    uint32_t first, more;
    if (!take_number(rest, 1, &first))
        return false;
    uint32_t size_format = first >> 2 & 3;
    header->type = (enum literals_type)(first & 3);
    if (header->type == RAW_LITERALS || header->type == RLE_LITERALS) {
        if (!take_number(rest, size_format % 2 ? 1 + size_format / 2 : 0, &more))
            return false;
        header->count = size_format % 2 ? first >> 4 | more << 4 : first >> 3;
        return take_bytes(rest, header->type == RAW_LITERALS ? header->count : 1, &header->body);
    }

    uint32_t more_bytes = size_format < 2 ? 2 : size_format + 1, size_bits = 4 * more_bytes + 2;
    if (!take_number(rest, more_bytes, &more))
        return false;
    uint64_t sizes = first >> 4 | (uint64_t)more << 4;
    header->count = (uint32_t)sizes & ((1u << size_bits) - 1);
    header->streams = size_format == 0 ? 1 : 4;
    return take_bytes(rest, (uint32_t)(sizes >> size_bits), &header->body) && header->body.size > 0 &&
           (header->streams == 1 ||
            (header->count >= FEWEST_FOR_FOUR_STREAMS && header->body.size >= JUMP_TABLE_AND_STREAMS));
}

void zstd_prefetch_frame(const uint8_t *input, uint64_t size)
{
    struct zstd_frame_header frame;
    struct literals_header literals;
    if (zstd_read_frame_header(input, size, &frame) != THAW_OK || size - frame.size < ZSTD_BLOCK_HEADER_BYTES)
        return;
    uint32_t skipped = frame.size + ZSTD_BLOCK_HEADER_BYTES;
    struct payload rest = { input + skipped, 0, (uint32_t)min_u64(size - skipped, ZSTD_LARGEST_BLOCK) };
    if (read_literals_header(&rest, &literals))
        __builtin_prefetch(rest.host);
}

static bool read_sequences_header(struct payload rest, struct sequences_header *header)
{
    uint32_t first, more;
    if (!take_number(&rest, 1, &first) || !take_number(&rest, (first >= 128) + (first == 255), &more))
        return false;
    header->count = first < 128 ? first : first < 255 ? ((first - 128) << 8) + more : more + 0x7F00;
    if (header->count == 0)
        return rest.size == 0;
    if (!take_number(&rest, 1, &header->modes))
        return false;
    header->body = rest;
    return (header->modes & 3) == 0;
}

bool zstd_find_sequences(const uint8_t *block, uint32_t size, struct zstd_sequences *sequences)
{
    struct payload rest = { block, 0, size };
    struct literals_header literals;
    struct sequences_header header = { 0 };
    if (!read_literals_header(&rest, &literals) || !read_sequences_header(rest, &header))
        return false;
    *sequences = (struct zstd_sequences){ header.body.host, header.body.size, header.count, header.modes };
    return true;
}

static struct table_in_force described_at(struct payload body, uint32_t modes)
{
    return (struct table_in_force){
        body.host, { body.at, (uint16_t)min_u64(body.size, ZSTD_DESCRIPTION_BYTES), (uint16_t)modes }
    };
}

static bool repeats_a_missing_table(const struct sequences_header *sequences, const struct table_in_force *tables)
{
    for (uint32_t code = 0; code < ZSTD_CODES; code++)
        if (zstd_table_mode(sequences->modes, code) == ZSTD_REPEATED && !tables[code].host)
            return true;
    return false;
}

static void add_literals(struct zstd_planner *planner, const struct literals_header *literals,
                         struct table_in_force *tables, struct zstd_block *block)
{
    block->literal_count = literals->count;
    if (literals->type == RAW_LITERALS || literals->type == RLE_LITERALS) {
        block->literals = literals->body.at;
        block->flags = literals->type == RLE_LITERALS ? LZ_ONE_LITERAL : 0;
        return;
    }
    if (literals->type == HUFFMAN_LITERALS)
        tables[HUFFMAN_TABLE] = described_at(literals->body, 0);
    block->literals = planner->literal_bytes;
    block->literals_section = planner->literals_sections.count;
    VECTOR_NEXT(planner->literals_sections) = (struct zstd_literals_section){
        .at = literals->body.at,
        .size = literals->body.size,
        .count = literals->count,
        .out = planner->literal_bytes,
        .streams = literals->streams,
        .code = tables[HUFFMAN_TABLE].description,
    };
    planner->literal_bytes += (uint32_t)round_up(literals->count, QUAD_BYTES);
}

static void add_sequences(struct zstd_planner *planner, const struct sequences_header *sequences,
                          uint32_t largest_block, struct table_in_force *tables, struct zstd_block *block)
{
    const struct lz_frame *frame = &VECTOR_LAST(planner->lz.frames);
    bool wide = (uint64_t)frame->window + frame->dictionary.size >= LZ_NARROW_LIMIT;
    block->flags |= wide ? LZ_WIDE_OFFSETS : 0;
    block->sequences_section = planner->sequences_sections.count;
    struct zstd_sequences_section *section = &VECTOR_NEXT(planner->sequences_sections);
    *section = (struct zstd_sequences_section){ .at = sequences->body.at,
                                                .size = sequences->body.size,
                                                .count = sequences->count,
                                                .out = planner->sequence_bytes,
                                                .literal_count = block->literal_count,
                                                .largest_block = largest_block,
                                                .modes = (uint16_t)sequences->modes,
                                                .wide = wide };
    for (uint32_t code = 0; code < ZSTD_CODES; code++) {
        if (zstd_table_mode(sequences->modes, code) != ZSTD_REPEATED)
            tables[code] = described_at(sequences->body, sequences->modes);
        section->tables[code] = tables[code].description;
    }
    uint64_t bytes_each = LZ_SEQUENCE_BYTES + (wide ? LZ_WIDE_BYTES : 0);
    planner->sequence_bytes += (uint32_t)round_up(sequences->count * bytes_each, QUAD_BYTES);
}

enum thaw_status zstd_add_block(struct zstd_planner *planner, const struct zstd_block_header *header,
                                struct payload payload, uint32_t largest_block, struct table_in_force *tables,
                                uint32_t *bound)
{
    struct literals_header literals = { header->type == ZSTD_BLOCK_RLE ? RLE_LITERALS : RAW_LITERALS,
                                        header->output_bound, 0, payload };
    struct sequences_header sequences = { 0 };
    if (header->type == ZSTD_BLOCK_COMPRESSED) {
        if (!read_literals_header(&payload, &literals) || literals.count > largest_block ||
            (literals.type == TREELESS_LITERALS && !tables[HUFFMAN_TABLE].host))
            return THAW_E_LITERALS;
        if (!read_sequences_header(payload, &sequences) || repeats_a_missing_table(&sequences, tables) ||
            sequences.count * ZSTD_SHORTEST_MATCH > largest_block - literals.count)
            return THAW_E_SEQUENCES;
    }

    struct zstd_block *block = &VECTOR_NEXT(planner->blocks);
    *block = (struct zstd_block){ .frame = planner->frames.count - 1,
                                  .literals_section = ZSTD_NO_SECTION,
                                  .sequences_section = ZSTD_NO_SECTION };
    add_literals(planner, &literals, tables, block);
    if (sequences.count > 0)
        add_sequences(planner, &sequences, largest_block, tables, block);
    else
        *bound = literals.count;
    return THAW_OK;
}
