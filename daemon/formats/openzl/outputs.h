/* A frame's outputs, which lie back to back, and to each of which every chunk adds a piece. */
#ifndef THAW_OPENZL_OUTPUTS_H
#define THAW_OPENZL_OUTPUTS_H

#include "daemon/formats/openzl/node.h"
#include "daemon/formats/slice.h"

struct frame_output {
    struct openzl_output declared;
    uint64_t offset;        /* from the first */
    uint64_t size, strings; /* so far */
    uint32_t width;         /* 0 until a chunk has given it */
};

/* Zero it to start; its owner frees the list. */
struct frame_outputs {
    VECTOR(struct frame_output) list;
    uint64_t left;    /* of them all */
    uint64_t at;      /* in the item's output: where the first starts, or would if a stream's room went back that far */
    bool in_order;    /* there is one, without lengths, so a stream can deliver it chunk by chunk */
    bool placed;      /* `at` is set */
    uint64_t scanned; /* until then: how many bytes of its chunks are known to be whole */
};

bool outputs_begin(struct frame_outputs *outputs, const struct openzl_frame_header *frame,
                   const struct openzl_output *declared);

/* Checks the pieces that the planned chunk leaves, and adds its checksums and what the planner delivers. Returns their
 * size. */
uint64_t outputs_plan(const struct frame_outputs *outputs, struct chunk *chunk, struct planner *planner);

/* Once the chunk stays in the plan. */
void outputs_advance(struct frame_outputs *outputs, const struct chunk *chunk);

/* Writes what is known of them so far. */
void outputs_describe(const struct frame_outputs *outputs, struct typed_output *described);

#endif
