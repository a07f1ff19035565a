/* The buffers and runs that all the chunks of a batch share. */
#include "daemon/formats/openzl/planner.h"

#include "daemon/formats/streams.h"

#include <stdlib.h>
#include <string.h>

static const struct transform verdicts = { "verdicts", KERNEL_OPENZL_VERDICTS, NULL };

static struct planner *create(void)
{
    struct openzl_planner *planner = calloc(1, sizeof *planner);
    if (planner && embedded_init(&planner->embedded))
        return &planner->planner;
    free(planner);
    return NULL;
}

static void clear(struct planner *base)
{
    struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    embedded_clear(&planner->embedded);
    planner->tables.count = planner->parts.count = planner->questions.count = 0;
    planner->chunk_count = planner->answer_bytes = 0;
    planner->has_buffers = false;
}

static void destroy(struct planner *base)
{
    struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    embedded_free(&planner->embedded);
    graph_free(&planner->graph);
    free(planner->tables.at);
    free(planner->parts.at);
    free(planner->questions.at);
    free(planner->faults.at);
    free(planner->verdicts.at);
    free(planner->answers.at);
    free(planner);
}

static void prefetch(const uint8_t *input, uint64_t size)
{
    __builtin_prefetch(input + size - 1); /* the checksums */
}

static buffer_index add_empty(struct plan *plan, const char *name, enum buffer_kind kind)
{
    return plan_add_buffer(plan, (struct buffer){ .name = name, .kind = kind, .shape = shape_of_bytes(0) });
}

bool openzl_open_buffers(struct openzl_planner *planner)
{
    struct plan *plan = planner->planner.plan;
    if (!planner->has_buffers) {
        planner->buffers.input = uploads_add_buffer(&planner->embedded.zstd->input, plan);
        planner->buffers.tables = add_empty(plan, "tables", BUFFER_STORED);
        planner->buffers.faults = add_empty(plan, "faults", BUFFER_STORED);
        planner->buffers.secret = plan_add_buffer(plan, (struct buffer){ .name = "secret",
                                                                         .kind = BUFFER_STORED,
                                                                         .shape = shape_of_bytes(sizeof XXH3_kSecret),
                                                                         .table = XXH3_kSecret });
        planner->buffers.answers = add_empty(plan, "answers", BUFFER_DESTINATION);
        planner->buffers.nothing = add_empty(plan, "nothing", BUFFER_DESTINATION);
        planner->embedded.output = add_empty(plan, "embedded output", BUFFER_SCRATCH);
    }
    planner->has_buffers = true;
    return !plan->incomplete;
}

static struct buffer *resize(struct plan *plan, buffer_index index, uint64_t bytes)
{
    plan_buffer(plan, index)->shape = shape_of_bytes(bytes);
    return plan_buffer(plan, index);
}

static void seal(struct planner *base, struct plan *plan)
{
    struct openzl_planner *planner = CONTAINER_OF(base, struct openzl_planner, planner);
    uint32_t chunks = planner->chunk_count;
    if (chunks == 0)
        return;
    plan->incomplete |= !VECTOR_RESERVE(planner->faults, chunks) || !VECTOR_RESERVE(planner->verdicts, chunks) ||
                        !VECTOR_RESERVE(planner->answers, planner->answer_bytes + 1);
    if (plan->incomplete)
        return;
    buffer_index faults = planner->buffers.faults;
    resize(plan, faults, chunks * sizeof(uint32_t))->table = memset(planner->faults.at, 0, chunks * sizeof(uint32_t));
    resize(plan, planner->buffers.tables, planner->tables.count)->table = planner->tables.at;
    resize(plan, planner->buffers.answers, planner->answer_bytes)->report = planner->answers.at;
    embedded_seal(&planner->embedded, plan, planner->buffers.input, faults);
    buffer_index reported =
        plan_add_buffer(plan, (struct buffer){ .name = "verdicts",
                                               .kind = BUFFER_DESTINATION,
                                               .shape = shape_of_table(sizeof(struct openzl_verdict), chunks),
                                               .report = planner->verdicts.at });
    plan_add_run(plan, (struct run){ .transform = &verdicts, .elements = chunks }, BUFFERS(faults),
                 BUFFERS(faults, reported));
}

const struct planner_class openzl_planner_class = {
    .create = create,
    .destroy = destroy,
    .clear = clear,
    .prefetch = prefetch,
    .add = openzl_add_slice,
    .seal = seal,
    .resume = openzl_resume,
    .settle = openzl_settle,
};
