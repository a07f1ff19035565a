#include "daemon/codecs/zstd.h"

#include "daemon/codecs/zstd_dictionary.h"

#include <stdlib.h>
#include <string.h>

/* libzstd follows an offset past a small window as long as it still has the bytes, and frames that rely on it exist.
 * A history takes a whole page anyway. */
#define LEAST_REACH ((uint64_t)1 << LZ_PAGE_BITS)
#define TABLE_BYTES_PER_BLOCK 384 /* its rows in every table, and its frame's and slice's */

static const struct transform decode_literals = { "literals", KERNEL_ZSTD_LITERALS, NULL };
static const struct transform decode_sequences = { "sequences", KERNEL_ZSTD_SEQUENCES, NULL };
static const struct transform place = { "place", KERNEL_ZSTD_PLACE, NULL };
static const struct transform verify = { "verify", KERNEL_ZSTD_VERIFY, NULL };

/* ---- A compressed block's section headers (RFC 8878, 3.1.1.3). */

enum literals_type {
    RAW_LITERALS,
    RLE_LITERALS,
    HUFFMAN_LITERALS,
    TREELESS_LITERALS
};

enum {
    FEWEST_FOR_FOUR_STREAMS = 6,
    JUMP_TABLE_AND_STREAMS = 10,
    LOW_BITS_OF_MODES = 0x54,

    /* A count of sequences takes one byte below the first of these, three from the second on, and else two. */
    TWO_BYTE_COUNT = 128,
    THREE_BYTE_COUNT = 255,
    LEAST_THREE_BYTE_COUNT = 0x7F00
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

struct sections {
    struct literals_header literals;
    struct sequences_header sequences;
};

/* What a block's sections depend on in its frame. */
struct surroundings {
    const struct table_in_force *tables;
    uint32_t largest_block;
    bool has_wide_offsets;
};

/* Splits the first bytes off. False if there are too few. */
static bool take_bytes(struct payload *rest, uint32_t size, struct payload *taken)
{
    if (size > rest->size)
        return false;
    *taken = (struct payload){ rest->host, rest->at, size };
    rest->host += size;
    rest->at += size;
    rest->size -= size;
    return true;
}

static bool skip_bytes(struct payload *rest, uint32_t size)
{
    return take_bytes(rest, size, &(struct payload){ 0 });
}

/* The header has the type, the format of the sizes, and then one or two sizes. Sets all but where the body is, and
 * returns the header's own size. */
static inline uint32_t unpack_literals_header(uint64_t word, struct literals_header *header)
{
    uint32_t size_format = word >> 2 & 3;
    header->type = (enum literals_type)(word & 3);
    if (header->type == RAW_LITERALS || header->type == RLE_LITERALS) {
        uint32_t size = size_format % 2 ? 2 + size_format / 2 : 1;
        header->count = (uint32_t)low_bits(word, 8 * size) >> (size == 1 ? 3 : 4);
        header->body.size = header->type == RAW_LITERALS ? header->count : 1;
        return size;
    }
    uint32_t size = size_format < 2 ? 3 : size_format + 2, size_bits = 4 * size - 2;
    header->count = (uint32_t)low_bits(word >> 4, size_bits);
    header->streams = size_format == 0 ? 1 : 4;
    header->body.size = (uint32_t)low_bits(word >> (4 + size_bits), size_bits);
    return size;
}

/* Splits the section off. */
static inline bool read_literals_header(struct payload *rest, struct literals_header *header)
{
    if (!skip_bytes(rest, unpack_literals_header(read_le_word(rest->host, rest->size), header)) ||
        !take_bytes(rest, header->body.size, &header->body))
        return false;
    return header->type < HUFFMAN_LITERALS || (header->streams == 1 ? header->body.size > 0
                                                                    : header->count >= FEWEST_FOR_FOUR_STREAMS &&
                                                                          header->body.size >= JUMP_TABLE_AND_STREAMS);
}

/* The sequences' header follows the literals. Nothing is checked, since a prefetch of a wrong address is harmless. */
__attribute__((flatten)) void zstd_prefetch_frame(const uint8_t *input, uint64_t size)
{
    if (size < ZSTD_LONGEST_FRAME_HEADER + ZSTD_BLOCK_HEADER_BYTES + sizeof(uint64_t))
        return;
    const uint8_t *section = input + zstd_frame_header_size(input[ZSTD_MAGIC_BYTES]) + ZSTD_BLOCK_HEADER_BYTES;
    struct literals_header literals;
    section += unpack_literals_header(read_le_word(section, sizeof(uint64_t)), &literals);
    __builtin_prefetch(section + literals.body.size);
    __builtin_prefetch(section + literals.body.size + sizeof(uint64_t) - 1);
}

static inline bool read_sequences_header(struct payload rest, struct sequences_header *header)
{
    uint64_t word = read_le_word(rest.host, rest.size);
    uint32_t first = (uint8_t)word, size = 1 + (first >= TWO_BYTE_COUNT) + (first == THREE_BYTE_COUNT);
    header->count = size == 1   ? first
                    : size == 2 ? ((first - TWO_BYTE_COUNT) << 8) + (uint8_t)(word >> 8)
                                : LEAST_THREE_BYTE_COUNT + (uint32_t)(uint16_t)(word >> 8);
    if (header->count == 0)
        return rest.size == size;
    header->modes = (uint8_t)(word >> 8 * size);
    if (!skip_bytes(&rest, size + 1))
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

/* That mode alone has both its bits set. */
static bool repeats_a_table(uint32_t modes)
{
    return modes & modes >> 1 & LOW_BITS_OF_MODES;
}

static bool repeats_a_missing_table(const struct sequences_header *sequences, const struct table_in_force *tables)
{
    for (uint32_t code = 0; repeats_a_table(sequences->modes) && code < ZSTD_CODES; code++)
        if (zstd_table_mode(sequences->modes, code) == ZSTD_REPEATED && !tables[code].host)
            return true;
    return false;
}

/* A raw or RLE block is taken as a section of literals. */
static enum thaw_status read_sections(const struct zstd_block_header *header, struct payload payload,
                                      struct surroundings frame, struct sections *sections)
{
    struct literals_header *literals = &sections->literals;
    struct sequences_header *sequences = &sections->sequences;
    *sections = (struct sections){ .literals = { header->type == ZSTD_BLOCK_RLE ? RLE_LITERALS : RAW_LITERALS,
                                                 header->output_bound, 0, payload } };
    if (header->type != ZSTD_BLOCK_COMPRESSED)
        return THAW_OK;
    if (!read_literals_header(&payload, literals) || literals->count > frame.largest_block ||
        (literals->type == TREELESS_LITERALS && !frame.tables[HUFFMAN_TABLE].host))
        return THAW_E_LITERALS;
    if (!read_sequences_header(payload, sequences) || repeats_a_missing_table(sequences, frame.tables) ||
        sequences->count * ZSTD_SHORTEST_MATCH > frame.largest_block - literals->count)
        return THAW_E_SEQUENCES;
    return THAW_OK;
}

static uint32_t scratch_of_literals(const struct literals_header *literals)
{
    return literals->type >= HUFFMAN_LITERALS ? (uint32_t)round_up(literals->count, QUAD_BYTES) : 0;
}

static uint32_t scratch_of_sequences(const struct sequences_header *sequences, struct surroundings frame)
{
    const uint64_t bytes_each = LZ_SEQUENCE_BYTES + (frame.has_wide_offsets ? LZ_WIDE_BYTES : 0);
    return (uint32_t)round_up(sequences->count * bytes_each, QUAD_BYTES);
}

/* What the block takes of the arena, besides its input and output. */
static uint32_t scratch_of(const struct sections *sections, struct surroundings frame)
{
    return scratch_of_literals(&sections->literals) + scratch_of_sequences(&sections->sequences, frame) +
           TABLE_BYTES_PER_BLOCK;
}

static void add_literals(struct zstd_codec *codec, const struct literals_header *literals, struct surroundings frame,
                         struct zstd_block *block)
{
    block->literal_count = literals->count;
    if (literals->type == RAW_LITERALS || literals->type == RLE_LITERALS) {
        block->literals = literals->body.at;
        block->flags = literals->type == RLE_LITERALS ? LZ_ONE_LITERAL : 0;
        return;
    }
    block->literals = codec->literal_bytes;
    block->literals_section = codec->literals_sections.count;
    codec->literal_bytes += scratch_of_literals(literals);
    VECTOR_NEXT(codec->literals_sections) = (struct zstd_literals_section){
        .at = literals->body.at,
        .size = literals->body.size,
        .count = literals->count,
        .out = block->literals,
        .streams = literals->streams,
        .code = literals->type == HUFFMAN_LITERALS ? described_at(literals->body, 0).description
                                                   : frame.tables[HUFFMAN_TABLE].description,
    };
}

static void add_sequences(struct zstd_codec *codec, const struct sequences_header *sequences, struct surroundings frame,
                          struct zstd_block *block)
{
    const struct zstd_description own = described_at(sequences->body, sequences->modes).description;
    block->flags |= frame.has_wide_offsets ? LZ_WIDE_OFFSETS : 0;
    block->sequences_section = codec->sequences_sections.count;
    struct zstd_sequences_section *section = &VECTOR_NEXT(codec->sequences_sections);
    *section = (struct zstd_sequences_section){ .at = sequences->body.at,
                                                .size = sequences->body.size,
                                                .count = sequences->count,
                                                .out = codec->sequence_bytes,
                                                .literal_count = block->literal_count,
                                                .largest_block = frame.largest_block,
                                                .modes = (uint16_t)sequences->modes,
                                                .wide = frame.has_wide_offsets,
                                                .tables = { own, own, own } };
    for (uint32_t code = 0; repeats_a_table(sequences->modes) && code < ZSTD_CODES; code++)
        if (zstd_table_mode(sequences->modes, code) == ZSTD_REPEATED)
            section->tables[code] = frame.tables[code].description;
    codec->sequence_bytes += scratch_of_sequences(sequences, frame);
}

static bool reserve_block(struct zstd_codec *codec)
{
    return VECTOR_RESERVE(codec->blocks, 1) && VECTOR_RESERVE(codec->literals_sections, 1) &&
           VECTOR_RESERVE(codec->sequences_sections, 1);
}

static void add_sections(struct zstd_codec *codec, const struct sections *sections, struct surroundings frame)
{
    struct zstd_block block = { .frame = codec->frames.count,
                                .literals_section = ZSTD_NO_SECTION,
                                .sequences_section = ZSTD_NO_SECTION };
    add_literals(codec, &sections->literals, frame, &block);
    if (sections->sequences.count > 0)
        add_sequences(codec, &sections->sequences, frame, &block);
    VECTOR_NEXT(codec->blocks) = block;
}

static uint32_t bound_of_block(const struct zstd_block_header *header, const struct sections *sections)
{
    return sections->sequences.count > 0 ? header->output_bound : sections->literals.count;
}

static void put_tables_in_force(struct table_in_force *tables, const struct sections *sections)
{
    const struct sequences_header *sequences = &sections->sequences;
    if (sections->literals.type == HUFFMAN_LITERALS)
        tables[HUFFMAN_TABLE] = described_at(sections->literals.body, 0);
    for (uint32_t code = 0; sequences->count > 0 && code < ZSTD_CODES; code++)
        if (zstd_table_mode(sequences->modes, code) != ZSTD_REPEATED)
            tables[code] = described_at(sequences->body, sequences->modes);
}

static bool needs_wide_offsets(uint32_t window, uint32_t dictionary_size)
{
    return (uint64_t)window + dictionary_size >= LZ_NARROW_LIMIT;
}

__attribute__((flatten)) enum thaw_status zstd_add_block(struct zstd_codec *codec,
                                                         const struct zstd_block_header *header, struct payload payload)
{
    const struct lz_frame *open = &VECTOR_LAST(codec->lz.frames);
    const struct surroundings frame = { codec->tables, codec->largest_block,
                                        needs_wide_offsets(open->window, open->dictionary.size) };
    struct sections sections;
    enum thaw_status status = read_sections(header, payload, frame, &sections);
    if (status != THAW_OK)
        return status;
    if (!reserve_block(codec))
        return THAW_E_NO_MEMORY;
    lz_add_block(&codec->lz, bound_of_block(header, &sections), 1, scratch_of(&sections, frame));
    add_sections(codec, &sections, frame);
    put_tables_in_force(codec->tables, &sections);
    return THAW_OK;
}

/* ---- Frames. */

enum thaw_status zstd_check_dictionary(const struct zstd_frame_header *header, struct memory *dictionary,
                                       uint64_t *detail)
{
    const struct zstd_dictionary *given = dictionary ? zstd_dictionary_of(dictionary) : NULL;
    if (dictionary && (!given || !given->valid))
        return given ? THAW_E_DICTIONARY_CORRUPT : THAW_E_NO_MEMORY;
    if (header->dictionary_id == 0 || (given && given->id == header->dictionary_id))
        return THAW_OK;
    *detail = header->dictionary_id;
    return given ? THAW_E_DICTIONARY_WRONG : THAW_E_DICTIONARY_NEEDED;
}

__attribute__((noinline)) static bool adopt_dictionary(struct zstd_codec *codec, struct memory *memory)
{
    const struct zstd_dictionary *dictionary = zstd_dictionary_of(memory);
    const uint32_t starts[TABLE_COUNT] = { [ZSTD_LITERAL_LENGTHS] = dictionary->literal_lengths_at,
                                           [ZSTD_OFFSETS] = dictionary->offsets_at,
                                           [ZSTD_MATCH_LENGTHS] = dictionary->match_lengths_at,
                                           [HUFFMAN_TABLE] = dictionary->huffman_at };
    struct payload header = { memory->base, 0, dictionary->content_at };
    if (!lz_upload(&codec->lz, &header, NULL, false))
        return false;
    struct zstd_start *start = &codec->dictionary_start;
    for (uint32_t i = 0; i < TABLE_COUNT; i++)
        start->tables[i] = (struct table_in_force){
            dictionary->trained ? header.host + starts[i] : NULL,
            { header.at + starts[i], (uint16_t)min_u64(header.size - starts[i], ZSTD_DESCRIPTION_BYTES),
              (uint16_t)(i < ZSTD_CODES ? ZSTD_DESCRIBED << zstd_mode_shift(i) : 0) },
        };
    memcpy(start->repeats, dictionary->repeats, sizeof start->repeats);
    start->content_at = dictionary->content_at;
    start->content_size = (uint32_t)memory->size - dictionary->content_at;
    codec->dictionary = memory;
    return true;
}

/* NULL without memory. */
static const struct zstd_start *start_with(struct zstd_codec *codec, struct memory *dictionary)
{
    static const struct zstd_start plain = { .repeats = ZSTD_INITIAL_REPEATS };
    if (!dictionary)
        return &plain;
    return codec->dictionary == dictionary || adopt_dictionary(codec, dictionary) ? &codec->dictionary_start : NULL;
}

static uint32_t reach_of(const struct zstd_frame_header *header)
{
    return (uint32_t)max_u64(header->window, LEAST_REACH);
}

static bool upload_carried_tables(struct zstd_codec *codec, const struct zstd_carried *earlier)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        struct table_in_force *table = &codec->tables[i];
        *table = earlier->tables[i];
        struct payload bytes = { table->host, 0, table->description.size };
        if (table->host && !lz_upload(&codec->lz, &bytes, NULL, true))
            return false;
        table->host = bytes.host;
        table->description.at = bytes.at;
    }
    return true;
}

bool zstd_open_frame(struct zstd_codec *codec, const struct zstd_frame_header *header, struct memory *dictionary,
                     const struct zstd_carried *earlier)
{
    const uint32_t content_at = dictionary ? zstd_dictionary_of(dictionary)->content_at : 0;
    if (!VECTOR_RESERVE(codec->frames, 1) || !lz_open_frame(&codec->lz, reach_of(header), dictionary, content_at))
        return false;
    struct zstd_frame *frame = &VECTOR_DRAFT(codec->frames);
    *frame = (struct zstd_frame){ .repeats = ZSTD_INITIAL_REPEATS };
    codec->largest_block = header->largest_block;
    if (earlier)
        return upload_carried_tables(codec, earlier);
    const struct zstd_start *start = start_with(codec, dictionary);
    if (!start)
        return false;
    memcpy(frame->repeats, start->repeats, sizeof frame->repeats);
    memcpy(codec->tables, start->tables, sizeof codec->tables);
    return true;
}

static void finish_frame(struct zstd_codec *codec, const uint32_t *checksum)
{
    struct zstd_frame *frame = &VECTOR_NEXT(codec->frames);
    frame->bound = codec->lz.frame_bound;
    frame->verify = checksum != NULL;
    frame->checksum = checksum ? *checksum : 0;
}

bool zstd_close_frame(struct zstd_codec *codec, const uint32_t *checksum, struct lz_history *history,
                      struct zstd_carried *later)
{
    bool closed = lz_close_frame(&codec->lz, history, later);
    if (codec->frames.count < codec->lz.frames.count)
        finish_frame(codec, checksum);
    for (size_t i = 0; later && i < TABLE_COUNT; i++) {
        struct table_in_force *table = &later->tables[i];
        *table = codec->tables[i];
        if (table->host)
            table->host = memcpy(later->descriptions[i], table->host, table->description.size);
    }
    return closed;
}

/* No later block needs its tables. Flattened, so that the sections stay in registers. */
__attribute__((flatten)) enum thaw_status
zstd_add_short_frame(struct zstd_codec *codec, const struct zstd_frame_header *header, struct memory *dictionary,
                     const struct zstd_block_header *block, const uint8_t *payload, struct memory *memory,
                     const uint32_t *checksum)
{
    const struct zstd_start *start = start_with(codec, dictionary);
    struct payload uploaded = { payload, 0, block->payload_size };
    if (!start || !VECTOR_RESERVE(codec->frames, 1) || !reserve_block(codec) ||
        !lz_upload(&codec->lz, &uploaded, memory, false))
        return THAW_E_NO_MEMORY;
    const struct surroundings frame = { start->tables, header->largest_block,
                                        needs_wide_offsets(reach_of(header), start->content_size) };
    struct sections sections;
    enum thaw_status status = read_sections(block, uploaded, frame, &sections);
    if (status != THAW_OK)
        return status;
    if (!lz_add_short_frame(&codec->lz, reach_of(header), dictionary, start->content_at,
                            bound_of_block(block, &sections), scratch_of(&sections, frame)))
        return THAW_E_NO_MEMORY;
    add_sections(codec, &sections, frame);
    memcpy(VECTOR_DRAFT(codec->frames).repeats, start->repeats, sizeof start->repeats);
    finish_frame(codec, checksum);
    return THAW_OK;
}

enum thaw_status zstd_add_frame(struct zstd_codec *codec, const struct zstd_frame_header *header,
                                struct memory *dictionary, struct payload blocks, bool verifies)
{
    struct zstd_block_header block = { .last = false };
    lz_open_part(&codec->lz, header->has_content_size ? header->content_size : UNKNOWN_SIZE);
    if (!zstd_open_frame(codec, header, dictionary, NULL))
        return THAW_E_NO_MEMORY;
    for (uint32_t count = 0; !block.last; count++) {
        struct payload whole;
        enum thaw_status status = count < LZ_MOST_SPANS
                                      ? zstd_read_block_header(blocks.host, blocks.size, header, &block)
                                      : THAW_E_LONG_BITSTREAM;
        if (status != THAW_OK || !take_bytes(&blocks, block.size, &whole))
            return status;
        __builtin_prefetch(blocks.host); /* the next header, so that it comes while this block's sections do */
        status = zstd_add_block(codec, &block,
                                (struct payload){ whole.host + ZSTD_BLOCK_HEADER_BYTES,
                                                  whole.at + ZSTD_BLOCK_HEADER_BYTES, block.payload_size });
        if (status != THAW_OK)
            return status;
    }
    uint32_t checksum = header->has_checksum ? zstd_checksum_before(blocks.host) : 0;
    if (!zstd_close_frame(codec, verifies && header->has_checksum ? &checksum : NULL, &(struct lz_history){ 0 }, NULL))
        return THAW_E_NO_MEMORY;
    return blocks.size == 0 ? THAW_OK : THAW_E_TRAILING_DATA;
}

/* ---- The batch. Each list of operands matches its kernel's row. */

void zstd_rewind(struct zstd_codec *codec, const struct zstd_codec *mark)
{
    lz_rewind(&codec->lz, &mark->lz);
    codec->literals_sections.count = mark->literals_sections.count;
    codec->sequences_sections.count = mark->sequences_sections.count;
    codec->blocks.count = mark->blocks.count;
    codec->frames.count = mark->frames.count;
    codec->literal_bytes = mark->literal_bytes;
    codec->sequence_bytes = mark->sequence_bytes;
    codec->dictionary = NULL;
}

void zstd_free(struct zstd_codec *codec)
{
    lz_free(&codec->lz);
    free(codec->literals_sections.at);
    free(codec->sequences_sections.at);
    free(codec->blocks.at);
    free(codec->frames.at);
    free(codec->results.at);
}

struct entropy_buffers {
    buffer_index sequences_sections, literal_verdicts, sequence_results;
};

static struct entropy_buffers add_entropy_runs(const struct zstd_codec *codec, struct plan *plan, struct lz_buffers *lz)
{
    uint32_t literals = codec->literals_sections.count, sequences = codec->sequences_sections.count;
    buffer_index literals_sections = PLAN_ADD_TABLE(plan, "literals sections", codec->literals_sections, false);
    struct entropy_buffers buffers;
    buffers.sequences_sections = PLAN_ADD_TABLE(plan, "sequences sections", codec->sequences_sections, false);
    buffers.literal_verdicts = plan_add_scratch(plan, "literals verdicts", shape_of_table(sizeof(uint32_t), literals));
    buffers.sequence_results =
        plan_add_scratch(plan, "sequences results", shape_of_table(sizeof(struct zstd_sequences_result), sequences));
    lz->literals = plan_add_scratch(plan, "literals", shape_of_bytes(codec->literal_bytes));
    lz->sequences = plan_add_scratch(plan, "sequences",
                                     shape_of_table(LZ_SEQUENCE_BYTES, codec->sequence_bytes / LZ_SEQUENCE_BYTES));

    plan_add_run(plan, (struct run){ .transform = &decode_literals, .elements = literals },
                 BUFFERS(literals_sections, lz->input), BUFFERS(lz->literals, buffers.literal_verdicts));
    plan_add_run(plan, (struct run){ .transform = &decode_sequences, .elements = sequences },
                 BUFFERS(buffers.sequences_sections, lz->input), BUFFERS(lz->sequences, buffers.sequence_results));
    return buffers;
}

static void add_verification(const struct zstd_codec *codec, struct plan *plan, buffer_index frames,
                             const struct lz_buffers *lz, buffer_index results)
{
    uint32_t count = codec->frames.count, longest = 1;
    for (const struct zstd_frame *frame = codec->frames.at; frame < codec->frames.at + count; frame++)
        longest = frame->verify && frame->bound > longest ? frame->bound : longest;
    buffer_index carried = plan_add_scratch(plan, "hash states",
                                            shape_of_table(ZSTD_HASH_STATE_BYTES, longest > ZSTD_HASH_LEG ? count : 0));
    for (uint32_t before = 0; before < longest; before += ZSTD_HASH_LEG)
        plan_add_run(
            plan,
            (struct run){ .transform = &verify, .elements = count, .parameter_count = 1, .parameters = { before } },
            BUFFERS(frames, lz->progress, lz->output, carried), BUFFERS(results, carried));
}

buffer_index zstd_add_runs(struct zstd_codec *codec, struct plan *plan, struct lz_buffers buffers)
{
    struct entropy_buffers entropy = add_entropy_runs(codec, plan, &buffers);
    buffer_index blocks = PLAN_ADD_TABLE(plan, "blocks", codec->blocks, false);
    buffer_index frames = PLAN_ADD_TABLE(plan, "zstd frames", codec->frames, true);
    lz_add_buffers(&codec->lz, plan, &buffers);
    buffer_index results = PLAN_ADD_REPORT(plan, "results", codec->results, codec->frames.count);
    plan_add_run(plan, (struct run){ .transform = &place, .elements = codec->lz.slices.count },
                 BUFFERS(buffers.slices, blocks, frames, buffers.frames, entropy.sequences_sections,
                         entropy.literal_verdicts, entropy.sequence_results, buffers.input, buffers.literals,
                         buffers.sequences),
                 BUFFERS(buffers.spans, buffers.progress, results, buffers.output));
    lz_add_runs(&codec->lz, plan, &buffers);
    add_verification(codec, plan, frames, &buffers, results);
    return results;
}

void zstd_resume_frame(struct zstd_codec *codec, uint32_t frame, const struct zstd_carried *earlier)
{
    memcpy(codec->frames.at[frame].repeats, earlier->repeats, sizeof earlier->repeats);
}

struct outcome zstd_outcome(const struct zstd_codec *codec, uint32_t frame, uint32_t generation,
                            struct zstd_carried *later)
{
    const struct zstd_frame_result *result = &codec->results.at[frame];
    enum thaw_status status = (enum thaw_status)verdict_status(result->verdict, generation);
    if (status == THAW_OK && result->size > codec->frames.at[frame].bound)
        status = THAW_E_DEVICE;
    if (status != THAW_OK) {
        uint32_t block = (uint32_t)max_u64(result->faulty_block, codec->lz.frames.at[frame].first_span);
        return (struct outcome){ status, .faulty_block = status == THAW_E_CHECKSUM ? NO_BLOCK : block };
    }
    if (later)
        memcpy(later->repeats, result->repeats, sizeof later->repeats);
    return (struct outcome){ .last_frame_size = result->size, .size = result->size };
}
