/* The header's extent was found by an earlier reading, and the client may have rewritten it since. So this trusts the
 * offsets from then, and none of the values. */
#include "daemon/formats/openzl/graph.h"

#include <stdlib.h>

struct column_reader {
    const uint8_t *flags;
    struct openzl_reader values;
};

struct reading {
    struct graph *graph;
    struct chunk *chunk;
    struct column_reader header_sizes, variable_inputs, output_counts;
    uint64_t header_at;
    uint32_t consumed, dictionaries;
};

static struct openzl_reader header_from(const struct chunk *chunk, uint64_t at)
{
    return (struct openzl_reader){ .bytes = chunk->bytes, .size = chunk->header.codec_headers, .at = at };
}

static struct column_reader open_column(const struct chunk *chunk, struct openzl_column column)
{
    return (struct column_reader){ chunk->bytes + column.flags, header_from(chunk, column.values) };
}

static uint64_t read_column(struct column_reader *column, uint32_t node)
{
    return packed_field(column->flags, node, 1) ? min_u64(reader_varint(&column->values), UINT32_MAX) + 1 : 0;
}

static bool read_dictionary(struct reading *reading, uint32_t index, struct graph_node *node)
{
    const struct chunk *chunk = reading->chunk;
    const struct openzl_chunk_header *header = &chunk->header;
    node->dictionary = NO_DICTIONARY;
    if (!chunk->frame->has_bundle || !packed_field(chunk->bytes + header->dictionaries.flags, index, 1))
        return true;
    if (header->dictionaries.values + packed_bytes(reading->dictionaries + 1, header->dictionary_bits) >
        header->distances)
        return false;
    node->dictionary =
        packed_field(chunk->bytes + header->dictionaries.values, reading->dictionaries++, header->dictionary_bits);
    return true;
}

/* Outputs land past all that has been consumed, so a cycle shows as a target out of range or taken. */
static bool connect_outputs(struct reading *reading, uint32_t index, const struct graph_node *node)
{
    struct graph *graph = reading->graph;
    const struct chunk *chunk = reading->chunk;
    for (uint32_t i = 0; i < node->output_count; i++) {
        uint32_t target = reading->consumed + packed_field(chunk->bytes + chunk->header.distances, graph->targets.count,
                                                           chunk->header.distance_bits);
        if (target >= graph->edges.count || graph->edges.at[target].producer != STORED)
            return false;
        graph->edges.at[target].producer = index;
        VECTOR_NEXT(graph->targets) = target;
    }
    return true;
}

static enum thaw_status read_node(struct reading *reading, uint32_t index)
{
    struct graph *graph = reading->graph;
    struct chunk *chunk = reading->chunk;
    const struct openzl_chunk_header *header = &chunk->header;
    struct graph_node *node = &VECTOR_NEXT(graph->nodes);
    node->id = packed_field(chunk->bytes + header->ids, index, header->id_bits);
    node->codec = codec_of(node->id, chunk->frame->version);
    chunk->detail = node->id;
    if (!node->codec)
        return THAW_E_UNKNOWN_CODEC;

    uint64_t header_size = read_column(&reading->header_sizes, index),
             variable = read_column(&reading->variable_inputs, index);
    uint64_t inputs = codec_fixed_inputs(node->codec) + variable,
             extra_outputs = read_column(&reading->output_counts, index);
    if (header_size > header->stored - reading->header_at || (variable > 0 && !node->codec->variable.exists) ||
        inputs > graph->edges.count - reading->consumed || extra_outputs >= OPENZL_MOST_OUTPUTS ||
        (node->codec->extra_outputs != ANY_OUTPUTS && extra_outputs != node->codec->extra_outputs) ||
        graph->targets.count + 1 + extra_outputs > header->stream_count - header->stored_count ||
        !read_dictionary(reading, index, node))
        return THAW_E_GRAPH;
    node->header_at = (uint32_t)reading->header_at;
    node->header_size = (uint32_t)header_size;
    node->first_input = reading->consumed;
    node->input_count = (uint32_t)inputs;
    node->first_target = graph->targets.count;
    node->output_count = 1 + (uint32_t)extra_outputs;
    node->wanted = true;
    reading->header_at += header_size;
    reading->consumed += node->input_count;
    return connect_outputs(reading, index, node) ? THAW_OK : THAW_E_GRAPH;
}

static bool place_stored_edges(struct graph *graph, const struct chunk *chunk)
{
    struct openzl_reader sizes = header_from(chunk, chunk->header.stored_sizes);
    struct openzl_reader payload = { .size = chunk->header.size, .at = chunk->header.stored };
    for (struct graph_edge *edge = graph->edges.at; edge < graph->edges.at + graph->edges.count; edge++) {
        if (edge->producer != STORED)
            continue;
        edge->size = (uint32_t)reader_varint(&sizes);
        edge->at = (uint32_t)reader_skip(&payload, edge->size);
    }
    return sizes.fault == THAW_OK && payload.fault == THAW_OK;
}

static enum thaw_status read_graph(struct graph *graph, struct chunk *chunk)
{
    const struct openzl_chunk_header *header = &chunk->header;
    graph->nodes.count = graph->edges.count = graph->targets.count = 0;
    if (header->custom_count > 0)
        return THAW_E_CUSTOM_CODEC;
    if (!VECTOR_RESERVE(graph->nodes, header->node_count) || !VECTOR_RESERVE(graph->edges, header->stream_count + 1) ||
        !VECTOR_RESERVE(graph->targets, header->stream_count) ||
        !VECTOR_RESERVE(graph->values, header->stream_count + 1))
        return THAW_E_NO_MEMORY;
    while (graph->edges.count < header->stream_count)
        VECTOR_NEXT(graph->edges).producer = STORED;

    struct reading reading = { .graph = graph,
                               .chunk = chunk,
                               .header_sizes = open_column(chunk, header->header_sizes),
                               .variable_inputs = open_column(chunk, header->variable_inputs),
                               .output_counts = open_column(chunk, header->output_counts),
                               .header_at = header->codec_headers };
    for (uint32_t index = 0; index < header->node_count; index++) {
        enum thaw_status status = read_node(&reading, index);
        if (status != THAW_OK)
            return status;
    }
    chunk->detail = 0;
    bool all_consumed = reading.consumed + chunk->frame->output_count == header->stream_count;
    return all_consumed && place_stored_edges(graph, chunk) ? THAW_OK : THAW_E_GRAPH;
}

bool graph_read(struct graph *graph, struct chunk *chunk)
{
    chunk->status = read_graph(graph, chunk);
    return chunk->status == THAW_OK;
}

void graph_free(struct graph *graph)
{
    free(graph->nodes.at);
    free(graph->edges.at);
    free(graph->targets.at);
    free(graph->values.at);
}
