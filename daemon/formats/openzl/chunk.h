/* Plans one chunk, or takes it back. */
#ifndef THAW_OPENZL_CHUNK_H
#define THAW_OPENZL_CHUNK_H

#include "daemon/formats/openzl/graph.h"

/* Copies of both, as they were at some moment. */
struct chunk_mark {
    struct plan plan;
    struct shared shared;
};

/* Takes back all that was added since the mark was copied. */
void shared_rewind(struct shared *shared, const struct shared *mark);
void chunk_rewind(const struct chunk *chunk, const struct chunk_mark *mark);

/* What has been added since the mark would take about this much of an arena, besides the chunk's scratch. */
uint64_t memory_since(const struct chunk *chunk, const struct chunk_mark *mark);

/* Adds the chunk's buffers and runs, and leaves its outputs in its graph. If it waits, it adds only what the answers
 * need. */
void plan_chunk(struct chunk *chunk);

#endif
