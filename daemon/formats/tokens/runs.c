/* The streams and runs that decode all of a batch's blocks in one format. Each operand list matches its kernel's row.
 */
#include "daemon/formats/tokens/planner.h"

#include "daemon/formats/streams.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

struct transforms {
    struct transform place, check;
};

static const struct transforms *transforms_of(enum thaw_format format)
{
    static const struct transforms lz4 = { { "place", KERNEL_LZ4_PLACE, NULL }, { "check", KERNEL_LZ4_CHECK, NULL } };
    static const struct transforms snappy = { { "place", KERNEL_SNAPPY_PLACE, NULL },
                                              { "check", KERNEL_SNAPPY_CHECK, NULL } };
    return token_format_is_lz4(format) ? &lz4 : &snappy;
}

static struct planner *create(void)
{
    struct token_planner *planner = calloc(1, sizeof *planner);
    return planner ? &planner->planner : NULL;
}

static void clear(struct planner *base)
{
    struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    uploads_clear(&planner->input);
    lz_clear(&planner->lz);
    planner->blocks.count = planner->slices.count = planner->checks.count = planner->parts.count = 0;
    planner->records = planner->spans = planner->rounds = planner->output_bytes = 0;
    planner->has_pieces = false;
}

static void destroy(struct planner *base)
{
    struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    uploads_free(&planner->input);
    lz_free(&planner->lz);
    free(planner->blocks.at);
    free(planner->slices.at);
    free(planner->checks.at);
    free(planner->parts.at);
    free(planner->results.at);
    free(planner->progress.at);
    free(planner->verdicts.at);
    free(planner);
}

/* No header lies deeper than a block's length tells. */
static void prefetch(const uint8_t *input, uint64_t size)
{
    (void)input;
    (void)size;
}

static void report(struct plan *plan, buffer_index stream, void *into)
{
    if (plan->incomplete)
        return;
    plan_buffer(plan, stream)->kind = BUFFER_DESTINATION;
    plan_buffer(plan, stream)->report = into;
}

static void add_checks(struct token_planner *planner, struct plan *plan, const struct lz_buffers *lz)
{
    uint32_t count = planner->checks.count;
    buffer_index checks = ADD_TABLE(plan, "checks", planner->checks, false);
    buffer_index verdicts = add_scratch(plan, "verdicts", shape_of_table(sizeof(uint32_t), count));
    report(plan, verdicts, planner->verdicts.at);
    plan_add_run(plan, (struct run){ .transform = &transforms_of(planner->format)->check, .elements = count },
                 BUFFERS(checks, lz->input, lz->progress, lz->output), BUFFERS(verdicts));
}

static void seal(struct planner *base, struct plan *plan)
{
    struct token_planner *planner = CONTAINER_OF(base, struct token_planner, planner);
    uint32_t block_count = planner->blocks.count;
    if (block_count == 0)
        return;
    plan->incomplete |= !VECTOR_RESERVE(planner->results, planner->has_pieces ? block_count : 0) ||
                        !VECTOR_RESERVE(planner->progress, planner->lz.frames.count) ||
                        !VECTOR_RESERVE(planner->verdicts, planner->checks.count);

    struct lz_buffers lz;
    struct token_parsing parsing = { planner->format, block_count, .rounds = planner->rounds };
    parsing.input = lz.input = lz.literals = uploads_add_buffer(&planner->input, plan);
    parsing.blocks = ADD_TABLE(plan, "blocks", planner->blocks, false);
    parsing.results = add_scratch(plan, "parsed blocks", shape_of_table(sizeof(struct token_result), block_count));
    parsing.records = lz.sequences =
        add_scratch(plan, "sequences", (struct shape){ THAW_OUTPUT_STRUCT, LZ_SEQUENCE_BYTES, planner->records, true });
    lz_add_buffers(&planner->lz, plan, planner->spans, &lz);
    parsing.spans = lz.spans;
    lz.output = base->output = plan_deliver(
        plan, add_scratch(plan, "output", (struct shape){ THAW_OUTPUT_SERIAL, 1, planner->output_bytes, true }));
    report(plan, lz.progress, planner->progress.at);
    if (planner->has_pieces)
        report(plan, parsing.results, planner->results.at);

    token_add_parsing(plan, WHOLE_BATCH, &parsing);
    buffer_index slices = ADD_TABLE(plan, "slices", planner->slices, true);
    plan_add_run(plan,
                 (struct run){ .transform = &transforms_of(planner->format)->place, .elements = planner->slices.count },
                 BUFFERS(slices, parsing.blocks, lz.frames, parsing.results, lz.spans),
                 BUFFERS(lz.spans, lz.progress, lz.output));
    lz_add_runs(&planner->lz, plan, &lz);
    if (planner->checks.count > 0)
        add_checks(planner, plan, &lz);
}

const struct planner_class token_planner_class = {
    .create = create,
    .destroy = destroy,
    .clear = clear,
    .prefetch = prefetch,
    .add = token_add_slice,
    .seal = seal,
    .resume = token_resume,
    .settle = token_settle,
    .check = token_verify,
};
