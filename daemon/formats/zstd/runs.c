/* The streams and runs that decode all the zstd blocks of a batch. Each operand list matches its kernel's row. */
#include "daemon/formats/zstd/planner.h"

#include "daemon/formats/streams.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

static const struct transform decode_literals = { "literals", KERNEL_ZSTD_LITERALS, NULL };
static const struct transform decode_sequences = { "sequences", KERNEL_ZSTD_SEQUENCES, NULL };
static const struct transform place = { "place", KERNEL_ZSTD_PLACE, NULL };
static const struct transform verify = { "verify", KERNEL_ZSTD_VERIFY, NULL };

static struct planner *create(void)
{
    struct zstd_planner *planner = calloc(1, sizeof *planner);
    return planner ? &planner->planner : NULL;
}

static void clear(struct planner *base)
{
    struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    uploads_clear(&planner->input);
    lz_clear(&planner->lz);
    planner->literals_sections.count = planner->sequences_sections.count = 0;
    planner->blocks.count = planner->slices.count = planner->frames.count = planner->parts.count = 0;
    planner->literal_bytes = planner->sequence_bytes = planner->output_bytes = 0;
    planner->dictionary = NULL;
}

static void destroy(struct planner *base)
{
    struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    lz_free(&planner->lz);
    uploads_free(&planner->input);
    free(planner->literals_sections.at);
    free(planner->sequences_sections.at);
    free(planner->blocks.at);
    free(planner->slices.at);
    free(planner->frames.at);
    free(planner->parts.at);
    free(planner->results.at);
    free(planner);
}

struct entropy_streams {
    buffer_index sequences_sections, literal_verdicts, sequence_results;
};

static struct entropy_streams add_entropy_runs(const struct zstd_planner *planner, struct plan *plan,
                                               struct lz_buffers *lz)
{
    uint32_t literals = planner->literals_sections.count, sequences = planner->sequences_sections.count;
    buffer_index literals_sections = ADD_TABLE(plan, "literals sections", planner->literals_sections, false);
    struct entropy_streams streams;
    streams.sequences_sections = ADD_TABLE(plan, "sequences sections", planner->sequences_sections, false);
    streams.literal_verdicts = add_scratch(plan, "literals verdicts", shape_of_table(sizeof(uint32_t), literals));
    streams.sequence_results =
        add_scratch(plan, "sequences results", shape_of_table(sizeof(struct zstd_sequences_result), sequences));
    lz->literals = add_scratch(plan, "literals", shape_of_bytes(planner->literal_bytes));
    lz->sequences =
        add_scratch(plan, "sequences", shape_of_table(LZ_SEQUENCE_BYTES, planner->sequence_bytes / LZ_SEQUENCE_BYTES));

    plan_add_run(plan, (struct run){ .transform = &decode_literals, .elements = literals },
                 BUFFERS(literals_sections, lz->input), BUFFERS(lz->literals, streams.literal_verdicts));
    plan_add_run(plan, (struct run){ .transform = &decode_sequences, .elements = sequences },
                 BUFFERS(streams.sequences_sections, lz->input), BUFFERS(lz->sequences, streams.sequence_results));
    return streams;
}

static void add_verification(const struct zstd_planner *planner, struct plan *plan, buffer_index frames,
                             const struct lz_buffers *lz, buffer_index results)
{
    uint32_t count = planner->frames.count, longest = 1;
    for (const struct zstd_frame *frame = planner->frames.at; frame < planner->frames.at + count; frame++)
        longest = frame->verify && frame->bound > longest ? frame->bound : longest;
    buffer_index carried =
        add_scratch(plan, "hash states", shape_of_table(ZSTD_HASH_STATE_BYTES, longest > ZSTD_HASH_LEG ? count : 0));
    for (uint32_t before = 0; before < longest; before += ZSTD_HASH_LEG)
        plan_add_run(
            plan,
            (struct run){ .transform = &verify, .elements = count, .parameter_count = 1, .parameters = { before } },
            BUFFERS(frames, lz->progress, lz->output, carried), BUFFERS(results, carried));
}

buffer_index zstd_add_runs(struct zstd_planner *planner, struct plan *plan, buffer_index input, buffer_index output)
{
    uint32_t frame_count = planner->frames.count;
    plan->incomplete |= !VECTOR_RESERVE(planner->results, frame_count);

    struct lz_buffers lz = { .input = input, .output = output };
    struct entropy_streams entropy = add_entropy_runs(planner, plan, &lz);
    buffer_index slices = ADD_TABLE(plan, "slices", planner->slices, false);
    buffer_index blocks = ADD_TABLE(plan, "blocks", planner->blocks, false);
    buffer_index frames = ADD_TABLE(plan, "zstd frames", planner->frames, true);
    lz_add_buffers(&planner->lz, plan, planner->blocks.count, &lz);
    buffer_index results =
        plan_add_buffer(plan, (struct buffer){ .name = "results",
                                               .kind = BUFFER_DESTINATION,
                                               .shape = shape_of_table(sizeof(struct zstd_frame_result), frame_count),
                                               .report = planner->results.at });

    plan_add_run(plan, (struct run){ .transform = &place, .elements = planner->slices.count },
                 BUFFERS(slices, blocks, frames, lz.frames, entropy.sequences_sections, entropy.literal_verdicts,
                         entropy.sequence_results, lz.input, lz.literals, lz.sequences),
                 BUFFERS(lz.spans, lz.progress, results, lz.output));
    lz_add_runs(&planner->lz, plan, &lz);
    add_verification(planner, plan, frames, &lz, results);
    return results;
}

static void seal(struct planner *base, struct plan *plan)
{
    struct zstd_planner *planner = CONTAINER_OF(base, struct zstd_planner, planner);
    if (planner->frames.count == 0)
        return;
    buffer_index input = uploads_add_buffer(&planner->input, plan);
    base->output = plan_deliver(
        plan, add_scratch(plan, "output", (struct shape){ THAW_OUTPUT_SERIAL, 1, planner->output_bytes, true }));
    zstd_add_runs(planner, plan, input, base->output);
}

const struct planner_class zstd_planner_class = {
    .create = create,
    .destroy = destroy,
    .clear = clear,
    .prefetch = zstd_prefetch_frame,
    .add = zstd_add_slice,
    .seal = seal,
    .resume = zstd_resume,
    .settle = zstd_settle,
    .check = zstd_check,
};
