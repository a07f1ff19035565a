/* The streams and runs that decode a batch's members. Each operand list matches its kernel's row. */
#include "daemon/formats/deflate/planner.h"

#include "daemon/formats/streams.h"

#include <stdlib.h>

static const struct transform parse = { "parse", KERNEL_DEFLATE_PARSE, NULL };
static const struct transform sum = { "sum", KERNEL_DEFLATE_SUM, NULL };

static struct planner *create(void)
{
    struct deflate_planner *planner = calloc(1, sizeof *planner);
    return planner ? &planner->planner : NULL;
}

static void clear(struct planner *base)
{
    struct deflate_planner *planner = CONTAINER_OF(base, struct deflate_planner, planner);
    uploads_clear(&planner->uploads);
    lz_clear(&planner->lz);
    planner->parts.count = planner->members.count = planner->checkpoints.count = 0;
    planner->literal_bytes = planner->sequence_bytes = planner->output_bytes = planner->span_count = 0;
}

static void destroy(struct planner *base)
{
    struct deflate_planner *planner = CONTAINER_OF(base, struct deflate_planner, planner);
    uploads_free(&planner->uploads);
    lz_free(&planner->lz);
    free(planner->checkpoints.at);
    free(planner->next_checkpoints.at);
    free(planner->sums.at);
    free(planner->parts.at);
    free(planner->members.at);
    free(planner->results.at);
    free(planner);
}

static void prefetch_trailer(const uint8_t *input, uint64_t size)
{
    __builtin_prefetch(input + size - 1);
}

/* The report is read into the vector, whose own count stays 0. */
#define ADD_REPORT(plan, report_name, vector, entries)                                                                 \
    ((plan)->incomplete |= !VECTOR_RESERVE(vector, entries),                                                           \
     plan_add_buffer(plan, (struct buffer){ .name = (report_name),                                                     \
                                            .kind = BUFFER_DESTINATION,                                                \
                                            .shape = shape_of_table(sizeof *(vector).at, entries),                     \
                                            .report = (vector).at }))

static void seal(struct planner *base, struct plan *plan)
{
    struct deflate_planner *planner = CONTAINER_OF(base, struct deflate_planner, planner);
    uint32_t part_count = planner->parts.count;
    if (part_count == 0)
        return;
    struct lz_buffers lz;
    lz.input = uploads_add_buffer(&planner->uploads, plan);
    buffer_index parts = ADD_TABLE(plan, "deflate parts", planner->parts, true);
    buffer_index checkpoints = ADD_TABLE(plan, "checkpoints", planner->checkpoints, false);
    lz.literals = add_scratch(plan, "literals", (struct shape){ THAW_OUTPUT_SERIAL, 1, planner->literal_bytes, true });
    lz.sequences = add_scratch(
        plan, "sequences",
        (struct shape){ THAW_OUTPUT_STRUCT, LZ_SEQUENCE_BYTES, planner->sequence_bytes / LZ_SEQUENCE_BYTES, true });
    lz_add_buffers(&planner->lz, plan, planner->span_count, &lz);
    lz.output = base->output = plan_deliver(
        plan, add_scratch(plan, "output", (struct shape){ THAW_OUTPUT_SERIAL, 1, planner->output_bytes, true }));
    buffer_index results = ADD_REPORT(plan, "results", planner->results, part_count);
    buffer_index next = ADD_REPORT(plan, "next checkpoints", planner->next_checkpoints, planner->checkpoints.count);
    buffer_index sums = ADD_REPORT(plan, "sums", planner->sums, planner->span_count);

    plan_add_run(plan, (struct run){ .transform = &parse, .elements = part_count },
                 BUFFERS(parts, lz.frames, checkpoints, lz.input),
                 BUFFERS(lz.literals, lz.sequences, lz.spans, lz.progress, results, next, lz.output));
    lz_add_runs(&planner->lz, plan, &lz);
    plan_add_run(plan, (struct run){ &sum, WHOLE_BATCH, planner->span_count, 1, .parameters = { part_count } },
                 BUFFERS(parts, lz.frames, lz.spans, lz.progress, lz.output), BUFFERS(sums));
}

const struct planner_class deflate_planner_class = {
    .create = create,
    .destroy = destroy,
    .clear = clear,
    .prefetch = prefetch_trailer,
    .add = deflate_add_slice,
    .seal = seal,
    .resume = deflate_resume,
    .settle = deflate_settle,
};
