#include "daemon/codecs/tokens.h"

#include <stdlib.h>

#define SHORT_ROUND (64 * KIB)    /* a thousand turns for each of the smallest tiles */
#define ALWAYS_FITS (3 * MIB / 2) /* of memory: a batch leaves more than this for its last block */
#define TABLE_BYTES_PER_BLOCK 320 /* its rows in every table but the spans, and its frame's and slice's */

static const struct {
    struct transform parse, place, check;
    uint32_t shortest_token;
} kinds[] = {
    [LZ4_TOKENS] = { { "parse", KERNEL_LZ4_PARSE, NULL },
                     { "place", KERNEL_LZ4_PLACE, NULL },
                     { "check", KERNEL_LZ4_CHECK, NULL },
                     3 },
    [SNAPPY_TOKENS] = { { "parse", KERNEL_SNAPPY_PARSE, NULL },
                        { "place", KERNEL_SNAPPY_PLACE, NULL },
                        { "check", KERNEL_SNAPPY_CHECK, NULL },
                        2 },
    [BLOSCLZ_TOKENS] = { { "parse", KERNEL_BLOSCLZ_PARSE, NULL },
                         { "place", KERNEL_BLOSCLZ_PLACE, NULL },
                         .shortest_token = 2 },
};

void token_rewind(struct token_codec *codec, const struct token_codec *mark)
{
    lz_rewind(&codec->lz, &mark->lz);
    codec->blocks.count = mark->blocks.count;
    codec->checks.count = mark->checks.count;
    codec->records = mark->records;
    codec->rounds = mark->rounds;
    codec->reports_blocks = mark->reports_blocks;
}

void token_free(struct token_codec *codec)
{
    lz_free(&codec->lz);
    free(codec->blocks.at);
    free(codec->checks.at);
    free(codec->results.at);
    free(codec->progress.at);
    free(codec->verdicts.at);
}

/* The times that a count fills the unit and still goes on. */
static uint32_t times_past(uint32_t count, uint32_t unit)
{
    return count > unit ? (count - 1) / unit : 0;
}

/* A round ends at its limit of input or of output. So does a span, and also with its round. */
uint32_t token_set_quotas(enum token_kind kind, const struct budget *budget, struct token_block *block)
{
    block->round_size = budget->short_loops ? SHORT_ROUND : TOKEN_LONGEST_ROUND;
    uint32_t rounds = 1 + times_past(block->size, block->round_size) + times_past(block->bound, block->round_size);
    block->span_quota =
        times_past(block->bound, 1u << LZ_SPAN_BITS) + times_past(block->size, TOKEN_SPAN_INPUT) + rounds;

    /* A token between tiles may take two records, and so may one that a span's end cuts. */
    uint32_t shortest_token = block->flags & TOKEN_STORED ? LZ_MOST_SCATTERED : kinds[kind].shortest_token;
    uint32_t records = block->size / shortest_token + block->size / TOKEN_SMALLEST_TILE + 4 * (block->span_quota + 1);
    block->record_quota = (uint32_t)min_u64(records, block->bound);
    return rounds;
}

static uint64_t scratch_of(const struct token_block *block)
{
    return (uint64_t)block->record_quota * LZ_SEQUENCE_BYTES + block->span_quota * sizeof(struct lz_span) +
           TABLE_BYTES_PER_BLOCK;
}

bool token_block_fits(const struct token_codec *codec, struct token_block block)
{
    token_set_quotas(codec->kind, codec->lz.budget, &block);
    uint64_t memory = block.size + scratch_of(&block) + ((uint64_t)block.bound + LZ_CHASE_TILE) * (1 + LZ_CELL_BYTES);
    return memory <= ALWAYS_FITS || memory <= budget_memory_left(codec->lz.budget);
}

bool token_add_block(struct token_codec *codec, struct token_block block)
{
    struct lz_tables *lz = &codec->lz;
    if (!VECTOR_RESERVE(codec->blocks, 1))
        return false;
    codec->rounds = (uint32_t)max_u64(codec->rounds, token_set_quotas(codec->kind, lz->budget, &block));
    block.first_record = codec->records;
    block.first_span = lz->span_count;
    block.frame = lz->frames.count - 1;
    codec->records += block.record_quota;
    lz_add_block(lz, block.bound, block.span_quota, scratch_of(&block));
    block.frame_bound = lz->frame_bound;
    VECTOR_NEXT(codec->blocks) = block;
    return true;
}

static bool add_check(struct token_codec *codec, struct token_check check)
{
    if (!VECTOR_RESERVE(codec->checks, 1))
        return false;
    VECTOR_NEXT(codec->checks) = check;
    return true;
}

bool token_check_block(struct token_codec *codec, uint32_t expected)
{
    const struct token_block *block = &VECTOR_LAST(codec->blocks);
    return add_check(codec, (struct token_check){ true, false, block->at, block->at + block->size, expected });
}

bool token_check_output(struct token_codec *codec, uint32_t first, uint32_t expected)
{
    return add_check(codec, (struct token_check){ false, false, first, codec->lz.frames.count, expected });
}

bool token_check_as_lz4_java(struct token_codec *codec, uint32_t first, uint32_t expected)
{
    return add_check(codec, (struct token_check){ false, true, first, codec->lz.frames.count, expected });
}

uint32_t token_ask_for_result(struct token_codec *codec)
{
    codec->reports_blocks = true;
    return codec->blocks.count - 1;
}

void token_add_parsing(struct plan *plan, owner_index owner, const struct token_parsing *parsing)
{
    for (uint32_t round = 0; round < parsing->rounds; round++)
        plan_add_run(
            plan, (struct run){ &kinds[parsing->kind].parse, owner, parsing->block_count, 1, .parameters = { round } },
            BUFFERS(parsing->blocks, parsing->input, parsing->results),
            BUFFERS(parsing->results, parsing->spans, parsing->records));
}

/* Each list of operands matches its kernel's row. */
void token_add_runs(struct token_codec *codec, struct plan *plan, struct lz_buffers buffers)
{
    uint32_t block_count = codec->blocks.count, check_count = codec->checks.count;
    struct token_parsing parsing = { codec->kind, block_count, codec->rounds, .input = buffers.input };
    parsing.blocks = PLAN_ADD_TABLE(plan, "blocks", codec->blocks, false);
    parsing.results = plan_add_scratch(plan, "parsed blocks", shape_of_table(sizeof(struct token_result), block_count));
    parsing.records = buffers.sequences =
        plan_add_scratch(plan, "sequences", bound_of(THAW_OUTPUT_STRUCT, LZ_SEQUENCE_BYTES, codec->records));
    buffers.literals = buffers.input;
    lz_add_buffers(&codec->lz, plan, &buffers);
    parsing.spans = buffers.spans;
    PLAN_REPORT(plan, buffers.progress, codec->progress);
    if (codec->reports_blocks)
        PLAN_REPORT(plan, parsing.results, codec->results);

    token_add_parsing(plan, WHOLE_BATCH, &parsing);
    plan_add_run(plan, (struct run){ .transform = &kinds[codec->kind].place, .elements = codec->lz.slices.count },
                 BUFFERS(buffers.slices, parsing.blocks, buffers.frames, parsing.results, buffers.spans),
                 BUFFERS(buffers.spans, buffers.progress, buffers.output));
    lz_add_runs(&codec->lz, plan, &buffers);
    if (check_count == 0)
        return;
    buffer_index checks = PLAN_ADD_TABLE(plan, "checks", codec->checks, false);
    buffer_index verdicts = PLAN_ADD_REPORT(plan, "verdicts", codec->verdicts, check_count);
    plan_add_run(plan, (struct run){ .transform = &kinds[codec->kind].check, .elements = check_count },
                 BUFFERS(checks, buffers.input, buffers.progress, buffers.output), BUFFERS(verdicts));
}

/* The fault lies in the range's first block that is in this frame and starts at this place in the input, or later. */
static struct outcome fault_from(const struct token_codec *codec, struct token_range range, uint32_t status,
                                 uint32_t frame, uint32_t at)
{
    uint32_t block = range.first_block;
    while (codec->blocks.at[block].frame < frame || codec->blocks.at[block].at < at)
        block++;
    return (struct outcome){ (enum thaw_status)status, .faulty_block = block };
}

static struct outcome outcome_of_checks(const struct token_codec *codec, struct token_range range, bool of_input,
                                        uint32_t generation)
{
    for (uint32_t i = range.first_check; i < range.first_check + range.check_count; i++) {
        const struct token_check *check = &codec->checks.at[i];
        uint32_t status = check->of_input == of_input ? verdict_status(codec->verdicts.at[i], generation) : THAW_OK;
        if (status != THAW_OK)
            return fault_from(codec, range, status, of_input ? 0 : check->first, of_input ? check->first : 0);
    }
    return (struct outcome){ .status = THAW_OK };
}

/* A damaged block is best named by its checksum, and damaged output by whatever damaged it. */
struct outcome token_outcome(const struct token_codec *codec, struct token_range range, uint32_t generation)
{
    struct outcome outcome = outcome_of_checks(codec, range, true, generation);
    for (uint32_t i = range.first_frame; i < range.first_frame + range.frame_count && outcome.status == THAW_OK; i++) {
        uint32_t status = lz_status_after_execution(codec->progress.at[i], generation);
        if (status != THAW_OK)
            return fault_from(codec, range, status, i, 0);
        outcome.last_frame_size = codec->progress.at[i].size;
        outcome.size += outcome.last_frame_size;
    }
    struct outcome checked = outcome.status == THAW_OK ? outcome_of_checks(codec, range, false, generation) : outcome;
    return checked.status == THAW_OK ? outcome : checked;
}

bool token_block_result(const struct token_codec *codec, uint32_t index, struct token_result *result)
{
    *result = codec->results.at[index];
    bool stands_still = result->consumed == 0 && result->size == 0 && (result->state.literals || result->state.match);
    return !stands_still && result->consumed <= codec->blocks.at[index].size;
}
