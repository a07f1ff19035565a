/* Plans one chunk, or takes it back. */
#ifndef THAW_OPENZL_CHUNK_H
#define THAW_OPENZL_CHUNK_H

#include "daemon/formats/openzl/planner.h"

#define LEAST_SCRATCH_ALLOWED (4 * MIB)

static inline uint64_t scratch_allowed_for(uint64_t output)
{
    return LEAST_SCRATCH_ALLOWED + OPENZL_SCRATCH_MULTIPLE * min_u64(output, UINT32_MAX);
}

/* All that a planner holds at some moment. */
struct planner_mark {
    uint32_t buffers, runs, operands, owners;
    uint32_t tables, questions, chunks, answer_bytes, pieces;
    struct embedded_mark embedded;
};

struct planner_mark planner_mark(const struct openzl_planner *planner);
void planner_rewind(struct openzl_planner *planner, const struct planner_mark *mark);

/* What has been added since the mark would take about this much of an arena, besides the chunk's scratch. */
uint64_t memory_since(const struct openzl_planner *planner, const struct planner_mark *mark);

/* Adds the chunk's buffers and runs, and leaves its outputs in the planner's graph. If it waits, it adds only what
 * the answers need. */
void plan_chunk(struct chunk *chunk);

/* For what belongs to the chunk and to none of its codecs. */
static inline struct node whole_chunk(struct chunk *chunk, const char *name)
{
    return (struct node){ .chunk = chunk, .name = name };
}

#endif
