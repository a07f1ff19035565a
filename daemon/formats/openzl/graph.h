/* A chunk's header, read into nodes and the edges between them. OpenZL calls an edge a stream. */
#ifndef THAW_OPENZL_GRAPH_H
#define THAW_OPENZL_GRAPH_H

#include "daemon/formats/openzl/codecs.h"

#define STORED UINT32_MAX

struct graph_node {
    const struct codec *codec;
    uint32_t id, dictionary;
    uint32_t header_at, header_size;     /* in the chunk */
    uint32_t first_input, input_count;   /* it takes these edges in reverse */
    uint32_t first_target, output_count; /* among the graph's targets */
    bool wanted;                         /* by this round of planning */
    buffer_index joined;
};

struct graph_edge {
    uint32_t producer; /* or STORED */
    uint32_t at, size; /* in the chunk, if it is stored */
    struct value value;
};

/* Zero one to start. Nodes are in an order in which they can run, and the last edges are the outputs, in reverse. */
struct graph {
    VECTOR(struct graph_node) nodes;
    VECTOR(struct graph_edge) edges;
    VECTOR(uint32_t) targets;
    VECTOR(struct value) values; /* room for one node at a time; the count stays 0 */
};

/* Gives the chunk a fault if it fails. */
bool graph_read(struct graph *graph, struct chunk *chunk);
void graph_free(struct graph *graph);

static inline struct graph_edge *graph_input(const struct graph *graph, const struct graph_node *node, uint32_t n)
{
    return &graph->edges.at[node->first_input + node->input_count - 1 - n];
}

static inline struct value *graph_output(const struct graph *graph, uint32_t n)
{
    return &graph->edges.at[graph->edges.count - 1 - n].value;
}

#endif
