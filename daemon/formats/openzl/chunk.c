#include "daemon/formats/openzl/chunk.h"

#include "daemon/formats/openzl/answers.h"

#define ROW_BYTES 64

void shared_rewind(struct shared *shared, const struct shared *mark)
{
    zstd_rewind(&shared->zstd, &mark->zstd);
    shared->zstd_frames.count = mark->zstd_frames.count;
    shared->tables.count = mark->tables.count;
    shared->questions.count = mark->questions.count;
    shared->chunk_count = mark->chunk_count;
    shared->answer_bytes = mark->answer_bytes;
}

void chunk_rewind(const struct chunk *chunk, const struct chunk_mark *mark)
{
    plan_rewind(chunk->plan, &mark->plan);
    shared_rewind(chunk->shared, &mark->shared);
}

uint64_t memory_since(const struct chunk *chunk, const struct chunk_mark *mark)
{
    const struct plan *plan = chunk->plan;
    return (uint64_t)(plan->buffers.count - mark->plan.buffers.count) * BUFFER_ALIGNMENT +
           (uint64_t)(plan->runs.count - mark->plan.runs.count) * ROW_BYTES +
           (uint64_t)(plan->operands.count - mark->plan.operands.count) * sizeof(struct listed_buffer) +
           (chunk->shared->tables.count - mark->shared.tables.count) +
           (lz_input_size(&chunk->shared->zstd.lz) - lz_input_size(&mark->shared.zstd.lz));
}

/* A stored edge joins the plan only when something needs it. */
static const struct value *value_of(struct chunk *chunk, struct graph_edge *edge)
{
    if (edge->producer == STORED && !edge->value.known) {
        struct node node = whole_chunk(chunk, "stored");
        buffer_index input = chunk->shared->buffers.input;
        edge->value = (struct value){ .type = THAW_OUTPUT_SERIAL,
                                      .width = 1,
                                      .count = edge->size,
                                      .size = edge->size,
                                      .bytes = part_of(&node, input, chunk->input_at + edge->at, edge->size),
                                      .root = input,
                                      .known = true,
                                      .host = chunk->bytes + edge->at,
                                      .input_at = chunk->input_at + edge->at,
                                      .stored = true };
    }
    return &edge->value;
}

static struct input_rule rule_for(const struct codec *codec, uint32_t input)
{
    return input < MOST_FIXED_INPUTS && codec->fixed[input].exists ? codec->fixed[input] : codec->variable;
}

/* False if the node cannot be planned yet. It asks for what the host has to read even while other inputs wait. */
static bool take_inputs(struct node *node, const struct graph_node *source, struct value *inputs)
{
    bool ready = true;
    for (uint32_t i = 0; i < node->input_count; i++) {
        struct input_rule rule = rule_for(source->codec, i);
        struct value *input = &inputs[i];
        *input = *value_of(node->chunk, graph_input(node->chunk->graph, source, i));
        ready &= input->known;
        if (!input->known ||
            !require_shape(node, input->type == rule.type && (rule.width == ANY_NUMBER || input->width == rule.width)))
            continue;
        if (rule.on_host && !input->host)
            input->host = answer_to(node, ASK_INPUT, input->size);
        if (rule.on_host && !input->host)
            tell(node, input->bytes, input->size, ask(node, ASK_INPUT, input->size));
    }
    return ready && !node->waits && node->chunk->status == THAW_OK;
}

static void plan_node(struct chunk *chunk, uint32_t index)
{
    struct graph *graph = chunk->graph;
    const struct graph_node *source = &graph->nodes.at[index];
    struct node node = { .chunk = chunk,
                         .name = source->codec->name,
                         .id = source->id,
                         .index = index,
                         .header = { .bytes = chunk->bytes + source->header_at, .size = source->header_size },
                         .in = graph->values.at,
                         .out = graph->values.at + source->input_count,
                         .input_count = source->input_count,
                         .output_count = source->output_count,
                         .dictionary = source->dictionary,
                         .joined = source->joined };
    uint32_t runs_before = chunk->plan->runs.count, depth = 0;
    if (!take_inputs(&node, source, graph->values.at))
        return;
    source->codec->plan(&node);
    for (uint32_t i = 0; i < node.input_count; i++)
        depth = (uint32_t)max_u64(depth, node.in[i].depth);
    bool launches = chunk->plan->runs.count > runs_before;
    if (node.waits || !require(&node, depth + launches <= OPENZL_DEEPEST_GRAPH, THAW_E_TOO_DEEP))
        return;
    if (!launches)
        add_aliasing_run(&node);
    for (uint32_t i = 0; i < node.output_count; i++) {
        node.out[i].known = true;
        node.out[i].depth = (uint16_t)(depth + launches);
        graph->edges.at[graph->targets.at[source->first_target + i]].value = node.out[i];
    }
}

/* An alias follows its parent, so a edge that others will be moved into is made first, the outermost first of all. */
static void plan_wanted_nodes(struct chunk *chunk)
{
    struct graph *graph = chunk->graph;
    for (uint32_t i = 0; i < graph->edges.count; i++)
        graph->edges.at[i].value.known = false;
    for (uint32_t index = graph->nodes.count; index-- > 0;) {
        struct graph_node *source = &graph->nodes.at[index];
        struct node node = whole_chunk(chunk, source->codec->name);
        if (source->wanted && source->codec->joins)
            source->joined = new_scratch(&node, 1, 0);
    }
    for (uint32_t index = 0; index < graph->nodes.count && chunk->status == THAW_OK; index++)
        if (graph->nodes.at[index].wanted)
            plan_node(chunk, index);
}

static void want_producers(struct graph *graph, const struct graph_node *node, bool only_for_host)
{
    for (uint32_t i = 0; i < node->input_count; i++) {
        uint32_t producer = graph_input(graph, node, i)->producer;
        if (producer != STORED && (!only_for_host || rule_for(node->codec, i).on_host))
            graph->nodes.at[producer].wanted = true;
    }
}

/* Narrows the wanted nodes to those that ask, and all that their questions depend on. */
static void want_only_answers(struct graph *graph, const struct shared *shared, uint32_t first_question)
{
    const struct question *first = shared->questions.at + first_question,
                          *question = shared->questions.at + shared->questions.count;
    for (uint32_t index = 0; index < graph->nodes.count; index++)
        graph->nodes.at[index].wanted = false;
    for (uint32_t index = graph->nodes.count; index-- > 0;) {
        struct graph_node *node = &graph->nodes.at[index];
        bool asks = question > first && question[-1].node == index;
        question -= asks;
        node->wanted |= asks;
        if (node->wanted)
            want_producers(graph, node, asks && question->kind == ASK_INPUT);
    }
}

void plan_chunk(struct chunk *chunk)
{
    struct shared *shared = chunk->shared;
    struct node node = whole_chunk(chunk, "fault");
    if (!graph_read(chunk->graph, chunk))
        return;
    chunk->owner = plan_add_owner(chunk->plan);
    chunk->index = shared->chunk_count++;
    chunk->fault = part_of(&node, shared->buffers.faults, chunk->index * sizeof(uint32_t), sizeof(uint32_t));
    struct payload bytes = { chunk->bytes, 0, (uint32_t)chunk->header.size };
    struct uploads *input = &shared->zstd.lz.input;
    bool uploaded = chunk->is_kept ? upload_a_copy(input, &bytes) : upload(input, chunk->item->input_memory, &bytes);
    chunk->input_at = bytes.at;
    if (!require(&node, uploaded, THAW_E_NO_MEMORY))
        return;

    struct chunk_mark mark = { *chunk->plan, *shared };
    plan_wanted_nodes(chunk);
    if (chunk->waits && chunk->status == THAW_OK) {
        want_only_answers(chunk->graph, shared, mark.shared.questions.count);
        chunk_rewind(chunk, &mark);
        chunk->scratch = 0;
        plan_wanted_nodes(chunk);
    }
    for (uint32_t i = 0; i < chunk->frame->output_count; i++)
        value_of(chunk, &chunk->graph->edges.at[chunk->graph->edges.count - 1 - i]);
    require(&node, true, THAW_OK);
}
