/* Blosc, and HDF5's two filters. Each coded split is a frame of its codec. One more kernel puts the splits end to end,
 * from those codecs' outputs or straight from the input, and the output stage's kernels then filter the blocks. */
#include "daemon/codecs/deflate.h"
#include "daemon/codecs/filter_runs.h"
#include "daemon/codecs/tokens.h"
#include "daemon/codecs/zstd.h"
#include "daemon/formats/chunk_reader.h"
#include "daemon/formats/deflate_wrapper.h"
#include "daemon/formats/slice.h"
#include "lib/framing/snappy_headers.h"
#include "lib/framing/zlib_headers.h"

#include <blosc.h>
#include <string.h>

#define BYTES_PER_SPLIT 64 /* its row, and its padding in a codec's output */
#define LARGEST_ZLIB_SPLIT (128 * MIB)

/* A zlib split cannot pause, and one lane parses a long run of one byte. So its quota is a step for each byte of its
 * output, as far as that keeps a dispatch short. A device with short loops allows only a section's quota. */
#define ZLIB_FREE_STEPS 4096
#define MOST_ZLIB_STEPS (1 << 18)

/* Blosc's blocks may lie in any order, so a chunk is uploaded in one piece if this many of it would fit a batch. */
#define WHOLE_UPLOADS_PER_BATCH 16

enum {
    TOKEN_CODECS = CHUNK_SNAPPY + 1 /* the first in enum chunk_codec */
};

/* A part's own fields. */
enum {
    FIRST_SPLIT,
    PART_SIZE
};

static const struct transform join = { "join splits", KERNEL_STAGE_JOIN_SPLITS, NULL };

struct coded_split {
    uint32_t block, bytes_before; /* the planner's block that it is in, and the part's output before that */
    enum chunk_codec codec;
    uint32_t frame, size;
    uint32_t checksum; /* zlib's */
};

/* Consecutive blocks with the same filters. Only the last may be shorter than the filters' block size. */
struct filtered_range {
    uint32_t from, to, size;
    uint32_t filter_count;
    struct filter filters[BLOSC_MOST_FILTERS];
};

struct joined_splits {
    VECTOR(struct joined_split) rows;
    uint32_t tiles;
};

struct chunk_carry {
    struct carry carry;
    struct chunk_reader reader;
};

struct chunk_planner {
    struct planner planner;
    struct lz_tables lz; /* for the input that the codecs share, and for the slices' places in the output */
    struct token_codec tokens[TOKEN_CODECS];
    struct deflate_codec deflate;
    struct zstd_codec zstd;
    struct joined_splits joined[NO_CODEC + 1];
    VECTOR(struct coded_split) splits;
    VECTOR(struct filtered_range) ranges;
    uint32_t unfiltered_size;
    struct payload whole_chunk; /* the open part's, if it has been uploaded in one piece */
    struct filter_runs runs;
};

/* The planner before a block was added, for rewinding if it does not fit. */
struct mark {
    union {
        struct token_codec tokens;
        struct deflate_codec deflate;
        struct zstd_codec zstd;
    };
    struct uploads input;
    struct joined_splits coded, plain;
    uint32_t split_count;
};

static struct chunk_planner *own(struct planner *planner)
{
    return CONTAINER_OF(planner, struct chunk_planner, planner);
}

static struct chunk_reader *reader_of(const struct walk *walk)
{
    return &CONTAINER_OF(walk->carry, struct chunk_carry, carry)->reader;
}

static struct lz_tables *tables_of(struct chunk_planner *planner, enum chunk_codec codec)
{
    return codec == CHUNK_ZSTD   ? &planner->zstd.lz
           : codec == CHUNK_ZLIB ? &planner->deflate.lz
                                 : &planner->tokens[codec].lz;
}

static void set_mark(const struct chunk_planner *planner, enum chunk_codec codec, struct mark *mark)
{
    if (codec == CHUNK_ZSTD)
        mark->zstd = planner->zstd;
    else if (codec == CHUNK_ZLIB)
        mark->deflate = planner->deflate;
    else if (codec != NO_CODEC)
        mark->tokens = planner->tokens[codec];
    mark->input = planner->lz.input;
    mark->coded = planner->joined[codec];
    mark->plain = planner->joined[NO_CODEC];
    mark->split_count = planner->splits.count;
}

static void rewind_joined(struct joined_splits *joined, const struct joined_splits *mark)
{
    joined->rows.count = mark->rows.count;
    joined->tiles = mark->tiles;
}

static void rewind_to(struct chunk_planner *planner, enum chunk_codec codec, const struct mark *mark)
{
    if (codec == CHUNK_ZSTD)
        zstd_rewind(&planner->zstd, &mark->zstd);
    else if (codec == CHUNK_ZLIB)
        deflate_rewind(&planner->deflate, &mark->deflate);
    else if (codec != NO_CODEC)
        token_rewind(&planner->tokens[codec], &mark->tokens);
    uploads_rewind(&planner->lz.input, &mark->input);
    rewind_joined(&planner->joined[codec], &mark->coded);
    rewind_joined(&planner->joined[NO_CODEC], &mark->plain);
    planner->splits.count = mark->split_count;
}

/* ---- Each codec's splits. */

static struct payload skip(struct payload payload, uint32_t size)
{
    return (struct payload){ payload.host + size, payload.at + size, payload.size - size };
}

static enum thaw_status close_frame(struct lz_tables *lz, bool is_added)
{
    return is_added && lz_close_frame(lz, &(struct lz_history){ 0 }, false) ? THAW_OK : THAW_E_NO_MEMORY;
}

static enum thaw_status add_tokens(struct token_codec *codec, struct payload payload, uint32_t size)
{
    if (codec->kind == SNAPPY_TOKENS) {
        uint32_t stated, preamble_size;
        if (snappy_read_varint(payload.host, payload.size, &stated, &preamble_size) != THAW_OK || stated != size)
            return THAW_E_CONTENT_SIZE;
        payload = skip(payload, preamble_size);
    }
    struct token_block block = { .at = payload.at,
                                 .size = payload.size,
                                 .bound = size,
                                 .flags = TOKEN_EXACT,
                                 .if_full = THAW_E_CONTENT_SIZE,
                                 .if_cut = THAW_E_SEQUENCES };
    return close_frame(&codec->lz, lz_open_frame(&codec->lz, size, NULL, 0) && token_add_block(codec, block));
}

/* The size of the Deflate stream inside a zlib stream. 0 if its header is wrong. */
static uint32_t zlib_body_size(const uint8_t *bytes, uint32_t size)
{
    uint32_t around = ZLIB_HEADER_BYTES + trailer_size(THAW_FORMAT_ZLIB);
    return size > around && zlib_recognises(bytes, size) && !(bytes[1] & ZLIB_HAS_DICTIONARY) ? size - around : 0;
}

static enum thaw_status add_zlib(struct deflate_codec *codec, struct payload payload, struct coded_split *split,
                                 bool verifies)
{
    uint32_t most_steps = codec->lz.budget->short_loops ? DEFLATE_SECTION_STEPS : MOST_ZLIB_STEPS;
    struct deflate_part part = { .in = payload.at + ZLIB_HEADER_BYTES,
                                 .in_size = zlib_body_size(payload.host, payload.size),
                                 .capacity = split->size,
                                 .least_steps = (uint32_t)min_u64(split->size + ZLIB_FREE_STEPS, most_steps),
                                 .checksum = verifies ? DEFLATE_ADLER32 : DEFLATE_NO_CHECKSUM };
    if (part.in_size == 0)
        return THAW_E_CORRUPT;
    if (max_u64(part.in_size, part.capacity) > LARGEST_ZLIB_SPLIT)
        return THAW_E_DEVICE_MEMORY;
    deflate_size_uncut_part(&part);
    split->checksum = trailer_at(THAW_FORMAT_ZLIB, payload.host + ZLIB_HEADER_BYTES + part.in_size).checksum;
    return close_frame(&codec->lz,
                       lz_open_frame(&codec->lz, DEFLATE_WINDOW, NULL, 0) && deflate_add_part(codec, &part, NULL));
}

static enum thaw_status add_zstd(struct zstd_codec *codec, struct payload payload, uint32_t size, bool verifies)
{
    struct zstd_frame_header header;
    if (zstd_read_frame_header(payload.host, payload.size, &header) != THAW_OK || header.skippable ||
        header.dictionary_id != 0)
        return THAW_E_CORRUPT;
    if (header.has_content_size && header.content_size != size)
        return THAW_E_CONTENT_SIZE;
    header.window = min_u64(header.window, size);
    enum thaw_status status = zstd_add_frame(codec, &header, NULL, skip(payload, header.size), verifies);
    return status == THAW_E_TRUNCATED || status == THAW_E_TRAILING_DATA ? THAW_E_CORRUPT : status;
}

static enum thaw_status add_coded(struct walk *walk, struct coded_split *split, struct payload payload,
                                  struct budget *cost)
{
    struct chunk_planner *planner = own(walk->planner);
    struct lz_tables *lz = tables_of(planner, split->codec);
    bool verifies = !(walk->item->flags & THAW_NO_CHECK);
    split->frame = lz->frames.count;
    lz_open_slice(lz, cost, split->size);
    lz_open_part(lz, split->size);
    enum thaw_status status = split->codec == CHUNK_ZSTD ? add_zstd(&planner->zstd, payload, split->size, verifies)
                              : split->codec == CHUNK_ZLIB
                                  ? add_zlib(&planner->deflate, payload, split, verifies)
                                  : add_tokens(&planner->tokens[split->codec], payload, split->size);
    lz_close_slice(lz, BUFFER_ALIGNMENT);
    return status;
}

/* ---- Blocks. */

/* Bytes that the cursor has kept would not last until the batch runs, so they are copied. */
static bool upload_from_view(struct walk *walk, struct payload *payload)
{
    struct uploads *input = &walk->planner->lz->input;
    struct payload copy = *payload;
    bool is_uploaded = cursor_view(walk->cursor).is_kept ? upload_a_copy(input, &copy)
                                                         : upload(input, walk->item->input_memory, &copy);
    payload->at = copy.at;
    return is_uploaded;
}

static bool upload_split(struct walk *walk, const struct chunk_unit *block, struct payload *payload)
{
    struct chunk_planner *planner = own(walk->planner);
    struct payload whole = planner->whole_chunk;
    if (!block->is_in_view)
        return upload(&planner->lz.input, NULL, payload);
    if (whole.size == 0)
        return upload_from_view(walk, payload);
    payload->at = whole.at + (uint32_t)(payload->host - whole.host);
    return true;
}

static enum thaw_status add_split(struct walk *walk, const struct chunk_unit *block, uint32_t index,
                                  struct budget *cost)
{
    struct chunk_planner *planner = own(walk->planner);
    struct chunk_split split = block->splits[index];
    struct joined_splits *joined = &planner->joined[split.kind == SPLIT_CODED ? block->codec : NO_CODEC];
    struct payload payload = { split.bytes, 0, split.size };
    if (!VECTOR_RESERVE(joined->rows, 1) || !VECTOR_RESERVE(planner->splits, 1) ||
        (split.kind != SPLIT_FILLED && !upload_split(walk, block, &payload)))
        return THAW_E_NO_MEMORY;
    uint32_t start =
        block->filter_count > 0 ? planner->unfiltered_size : planner->lz.slice.out + planner->lz.slice.capacity;
    struct joined_split *row = &VECTOR_NEXT(joined->rows);
    *row = (struct joined_split){ .first_tile = joined->tiles,
                                  .to = start + index * block->split_size,
                                  .size = block->split_size,
                                  .from = split.kind == SPLIT_FILLED ? split.byte : payload.at,
                                  .period = split.size,
                                  .source = split.kind == SPLIT_FILLED ? SPLIT_FROM_BYTE : SPLIT_FROM_INPUT,
                                  .is_filtered = block->filter_count > 0 };
    joined->tiles += (uint32_t)divide_up(row->size, COPY_TILE);
    cost->used.memory += BYTES_PER_SPLIT;
    if (split.kind != SPLIT_CODED)
        return THAW_OK;
    struct coded_split *coded = &VECTOR_NEXT(planner->splits);
    *coded = (struct coded_split){ planner->planner.block_starts.count, walk->part->own[PART_SIZE], block->codec,
                                   .size = row->size };
    enum thaw_status status = add_coded(walk, coded, payload, cost);
    row->source = SPLIT_FROM_FRAME;
    row->from = coded->frame;
    return status;
}

static bool can_extend(const struct filtered_range *range, const struct chunk_unit *block, uint32_t to)
{
    uint32_t block_size = range->filters->block_size;
    bool is_alike = range->filter_count == block->filter_count && range->to + range->size == to &&
                    range->size % block_size == 0 && block->size <= block_size;
    for (uint32_t i = 0; is_alike && i < block->filter_count; i++)
        is_alike =
            range->filters[i].kind == block->filters[i].kind && range->filters[i].width == block->filters[i].width;
    return is_alike;
}

static void add_to_output(struct chunk_planner *planner, const struct chunk_unit *block)
{
    uint32_t to = planner->lz.slice.out + planner->lz.slice.capacity;
    planner->lz.slice.capacity += block->size;
    if (block->filter_count == 0)
        return;
    if (planner->ranges.count == 0 || !can_extend(&VECTOR_LAST(planner->ranges), block, to)) {
        struct filtered_range *range = &VECTOR_NEXT(planner->ranges);
        *range = (struct filtered_range){ planner->unfiltered_size, to, .filter_count = block->filter_count };
        memcpy(range->filters, block->filters, block->filter_count * sizeof *block->filters);
    }
    VECTOR_LAST(planner->ranges).size += block->size;
    planner->unfiltered_size += block->size;
}

/* A block cannot be cut. One that no ordinary batch holds may have the largest arena. */
static struct step admit(const struct budget *budget, uint64_t memory)
{
    if (memory + budget->limit.memory / WHOLE_UPLOADS_PER_BATCH > budget->largest_memory)
        return step_with(THAW_E_DEVICE_MEMORY);
    bool fits =
        memory <= budget_memory_left(budget) || (memory > budget->limit.memory && budget_surely_holds(budget, memory));
    return fits ? step_with(THAW_OK) : step_of(STEP_BATCH_FULL, 0);
}

static bool open_part(struct walk *walk)
{
    if (!walk_open_part(walk))
        return false;
    walk->part->own[FIRST_SPLIT] = own(walk->planner)->splits.count;
    own(walk->planner)->whole_chunk.size = 0;
    return true;
}

static bool upload_whole_chunk(struct walk *walk)
{
    const struct chunk_reader *reader = reader_of(walk);
    uint64_t size = reader->blosc.chunk_size, before = lz_input_size(walk->planner->lz);
    if (reader->format != THAW_FORMAT_BLOSC || reader->blocks_done > 0 ||
        size > min_u64(walk->budget->limit.memory / WHOLE_UPLOADS_PER_BATCH, budget_memory_left(walk->budget)))
        return true;
    struct payload *whole = &own(walk->planner)->whole_chunk;
    *whole = (struct payload){ cursor_view(walk->cursor).bytes, 0, (uint32_t)size };
    bool is_uploaded = upload_from_view(walk, whole);
    walk->budget->used.memory += lz_input_size(walk->planner->lz) - before;
    return is_uploaded;
}

/* Only the codecs know what their splits take, so those are added to a budget of their own, and may be taken back. */
static struct step try_splits(struct walk *walk, const struct chunk_unit *block, struct budget *cost)
{
    struct chunk_planner *planner = own(walk->planner);
    struct mark mark;
    set_mark(planner, block->codec, &mark);
    enum thaw_status status = THAW_OK;
    for (uint32_t i = 0; i < block->split_count && status == THAW_OK; i++)
        status = add_split(walk, block, i, cost);
    cost->used.memory += lz_input_size(&planner->lz) - mark.input.ranges.end;
    struct step step = status == THAW_OK ? admit(walk->budget, cost->used.memory) : step_with(status);
    if (step.answer != STEP_GOES_ON)
        rewind_to(planner, block->codec, &mark);
    return step;
}

static struct step add_block(struct walk *walk, const struct chunk_unit *block)
{
    struct chunk_planner *planner = own(walk->planner);
    if (walk_lacks_room(walk, block->size))
        return step_of(STEP_NEEDS_ROOM, block->size);
    struct budget *budget = walk->budget, cost = *budget;
    cost.limit = (struct load){ 2 * LARGEST_BUFFER, 2 * LARGEST_BUFFER, UINT32_MAX };
    cost.used = (struct load){ .memory = block->size };
    for (uint32_t i = 0; i < block->filter_count; i++)
        cost.used.memory += filter_memory(&block->filters[i], block->size);

    /* Asking once before the splits are added keeps their offsets within 32 bits. */
    struct step step = admit(budget, cost.used.memory);
    if (step.answer != STEP_GOES_ON)
        return step;
    bool has_part = walk->part || (open_part(walk) && upload_whole_chunk(walk));
    if (!has_part || !walk_reserve_block(walk) || !VECTOR_RESERVE(planner->ranges, 1))
        return step_with(THAW_E_NO_MEMORY);
    step = try_splits(walk, block, &cost);
    if (step.answer != STEP_GOES_ON)
        return step;
    budget->used.memory += cost.used.memory;
    budget->used.output += max_u64(block->size, cost.used.output);
    budget->used.blocks += max_u64(block->split_count, cost.used.blocks);
    add_to_output(planner, block);
    planner->lz.part_bound += block->size;
    walk->part->own[PART_SIZE] += block->size;
    walk_note_block(walk);
    chunk_reader_pass(reader_of(walk), walk->cursor, block);
    return step;
}

static struct step step(struct walk *walk)
{
    struct chunk_reader *reader = reader_of(walk);
    struct chunk_unit unit;
    reader->format = walk->planner->format;
    enum thaw_status status = chunk_reader_next(reader, walk->cursor, &unit);
    if (status != THAW_OK)
        return step_with(status);
    switch (unit.kind) {
    case CHUNK_START:
        return step_with(walk_begin_frame(walk, facts_of(true, reader->content_size, false)));
    case CHUNK_BLOCK:
        return add_block(walk, &unit);
    case CHUNK_END:
        return step_with((walk->part || open_part(walk)) && walk_end_frame(walk, 0) ? THAW_OK : THAW_E_NO_MEMORY);
    case CHUNK_PADDING:
        walk->budget->used.blocks++;
        return step_with(THAW_OK);
    default:
        return step_of(STEP_DONE, 0);
    }
}

/* ---- The batch. Each list of operands matches its kernel's row. */

/* Returns the buffer of its output. */
static buffer_index add_codec_runs(struct chunk_planner *planner, enum chunk_codec codec, buffer_index input)
{
    struct plan *plan = planner->planner.plan;
    struct shape shape = bound_of(THAW_OUTPUT_SERIAL, 1, lz_output_size(tables_of(planner, codec)));
    struct lz_buffers buffers = { .input = input, .output = plan_add_scratch(plan, "splits", shape) };
    if (codec == CHUNK_ZSTD)
        zstd_add_runs(&planner->zstd, plan, buffers);
    else if (codec == CHUNK_ZLIB)
        deflate_add_runs(&planner->deflate, plan, buffers);
    else
        token_add_runs(&planner->tokens[codec], plan, buffers);
    return buffers.output;
}

static void add_filters(struct chunk_planner *planner, const struct filtered_range *range, buffer_index unfiltered)
{
    struct plan *plan = planner->planner.plan;
    buffer_index from = plan_add_alias(plan, "blocks", unfiltered, range->from, range->size);
    for (uint32_t i = 0; i < range->filter_count; i++) {
        buffer_index to = i + 1 < range->filter_count
                              ? plan_add_scratch(plan, "filtered", shape_of_bytes(range->size))
                              : plan_add_alias(plan, "filtered", planner->planner.output, range->to, range->size);
        filter_runs_add_filter(&planner->runs, &range->filters[i], from, range->size, to);
        from = to;
    }
}

static void seal(struct planner *base)
{
    struct chunk_planner *planner = own(base);
    if (base->block_starts.count == 0)
        return;
    buffer_index input = planner_add_input_and_output(base).input;
    buffer_index unfiltered = plan_add_scratch(base->plan, "unfiltered", shape_of_bytes(planner->unfiltered_size));
    filter_runs_begin(&planner->runs, base->plan);
    for (enum chunk_codec codec = 0; codec <= NO_CODEC; codec++) {
        const struct joined_splits *joined = &planner->joined[codec];
        if (joined->rows.count == 0)
            continue;
        buffer_index rows = PLAN_ADD_TABLE(base->plan, "joined splits", joined->rows, false);
        buffer_index source = codec != NO_CODEC ? add_codec_runs(planner, codec, input) : input;
        buffer_index progress = codec != NO_CODEC ? tables_of(planner, codec)->progress : rows; /* which is not read */
        filter_runs_add(&planner->runs, &join, joined->tiles, BUFFERS(rows, progress, source),
                        BUFFERS(unfiltered, base->output), RUN_PARAMETERS(joined->rows.count));
    }
    for (uint32_t i = 0; i < planner->ranges.count; i++)
        add_filters(planner, &planner->ranges.at[i], unfiltered);
    filter_runs_end(&planner->runs);
}

/* A split cannot pause, so one that the kernels do not finish in their time is refused. */
static struct outcome outcome_of_zlib(const struct deflate_codec *codec, const struct item *item,
                                      const struct coded_split *split, uint32_t generation)
{
    struct member_sum sum = { 0 };
    struct deflate_result result;
    enum thaw_status stop = deflate_result_of(codec, split->frame, generation, &result), status = THAW_OK;
    for (uint32_t span = 0; span < result.spans && status == THAW_OK; span++)
        status = deflate_join_span(codec, split->frame, span, generation, &sum);
    if (status == THAW_OK)
        status = stop == THAW_E_AGAIN ? THAW_E_LONG_BITSTREAM : stop;
    if (status == THAW_E_TRUNCATED ||
        (status == THAW_OK && divide_up(result.end_bit, 8) != codec->parts.at[split->frame].in_size))
        status = THAW_E_CORRUPT;
    if (status == THAW_OK)
        status = check_trailer(THAW_FORMAT_ZLIB, item, (struct trailer){ .checksum = split->checksum }, sum);
    return (struct outcome){ status, .size = sum.size };
}

static enum thaw_status status_of_split(const struct chunk_planner *planner, const struct item *item,
                                        const struct coded_split *split, uint32_t generation)
{
    struct outcome outcome;
    if (split->codec == CHUNK_ZSTD)
        outcome = zstd_outcome(&planner->zstd, split->frame, generation, NULL);
    else if (split->codec == CHUNK_ZLIB)
        outcome = outcome_of_zlib(&planner->deflate, item, split, generation);
    else
        outcome = token_outcome(&planner->tokens[split->codec],
                                (struct token_range){ split->frame, 1, .first_block = split->frame }, generation);
    bool has_other_size = outcome.status == THAW_OK ? outcome.size != split->size : outcome.status == THAW_E_NO_ROOM;
    return has_other_size ? THAW_E_CONTENT_SIZE : outcome.status;
}

static struct outcome settle(struct planner *base, struct slice *slice, const struct part *part, uint32_t generation)
{
    struct chunk_planner *planner = own(base);
    if (part->block_count > 0 && filter_runs_status(&planner->runs, generation) != THAW_OK)
        return (struct outcome){ THAW_E_DEVICE, .faulty_block = NO_BLOCK };
    for (uint32_t i = part->own[FIRST_SPLIT]; i < planner->splits.count; i++) {
        const struct coded_split *split = &planner->splits.at[i];
        if (split->block >= part->first_block + part->block_count)
            break;
        enum thaw_status status = status_of_split(planner, slice->item, split, generation);
        if (status != THAW_OK)
            return (struct outcome){ status, split->block, .size = split->bytes_before };
    }
    return (struct outcome){ .size = part->own[PART_SIZE] };
}

static void clear(struct planner *base)
{
    static const enum token_kind kinds[] = {
        [CHUNK_BLOSCLZ] = BLOSCLZ_TOKENS, [CHUNK_LZ4] = LZ4_TOKENS, [CHUNK_SNAPPY] = SNAPPY_TOKENS
    };
    static const struct mark empty;
    static const struct lz_tables no_tables;
    struct chunk_planner *planner = own(base);
    for (enum chunk_codec codec = 0; codec < CHUNK_CODECS; codec++)
        rewind_to(planner, codec, &empty);
    for (size_t i = 0; i < TOKEN_CODECS; i++)
        planner->tokens[i].kind = kinds[i];
    lz_rewind(&planner->lz, &no_tables);
    planner->ranges.count = planner->unfiltered_size = 0;
}

static void free_codecs(struct planner *base)
{
    struct chunk_planner *planner = own(base);
    lz_free(&planner->lz);
    for (size_t i = 0; i < TOKEN_CODECS; i++)
        token_free(&planner->tokens[i]);
    deflate_free(&planner->deflate);
    zstd_free(&planner->zstd);
    for (size_t i = 0; i < COUNT_OF(planner->joined); i++)
        free(planner->joined[i].rows.at);
    free(planner->splits.at);
    free(planner->ranges.at);
    filter_runs_free(&planner->runs);
}

static const struct planner_class planner_class = {
    .planner_size = sizeof(struct chunk_planner),
    .lz_offset = offsetof(struct chunk_planner, lz),
    .carry_size = sizeof(struct chunk_carry),
    .carry_zeroed_size = sizeof(struct chunk_carry),
    .clear = clear,
    .free = free_codecs,
    .step = step,
    .seal = seal,
    .settle = settle,
};

/* For BloscLZ's known-answer test. The other codecs are tried with their own formats. */
static size_t encode_blosclz(const uint8_t *plain, size_t size, uint8_t *chunk, size_t room)
{
    int encoded = blosc_compress_ctx(9, BLOSC_NOSHUFFLE, 1, size, plain, chunk, room, BLOSC_BLOSCLZ_COMPNAME, 0, 1);
    return encoded > 0 ? (size_t)encoded : 0;
}

const struct format blosc_format = { THAW_FORMAT_BLOSC, &planner_class, chunk_peek, .encode = encode_blosclz };
const struct format hdf5_lz4_format = { THAW_FORMAT_HDF5_LZ4, &planner_class, chunk_peek, .encode = NULL };
const struct format hdf5_bitshuffle_format = { THAW_FORMAT_HDF5_BITSHUFFLE, &planner_class, chunk_peek,
                                               .encode = NULL };
