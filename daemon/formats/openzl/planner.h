/* The parts of the OpenZL planner: frames.c walks an item's frames, chunk.c plans one chunk through graph.c and the
 * codecs, outputs.c gives its pieces their places, and results.c takes over once the device has it.
 *
 * Where only decoded data gives a size, a chunk asks the device. Its slice then decodes no more than the answers need,
 * for this chunk and those after it, and pauses. The chunk is planned afresh once the answers are in. */
#ifndef THAW_OPENZL_PLANNER_H
#define THAW_OPENZL_PLANNER_H

#include "daemon/formats/openzl/answers.h"
#include "daemon/formats/openzl/embedded.h"
#include "daemon/formats/openzl/graph.h"
#include "daemon/formats/openzl/held.h"
#include "daemon/formats/openzl/outputs.h"

#define NO_CHUNK UINT32_MAX

/* A chunk of a slice, or the end of a frame. */
struct openzl_part {
    uint32_t chunk; /* its fault word */
    owner_index owner;
    uint32_t end_piece;
    uint32_t first_question, end_question;
    uint64_t produced; /* what counts as delivered after it */
    bool ends_frame;

    /* Content that is too short for the kernels to hash comes back among the answers. */
    bool host_verifies;
    uint32_t content_at, content_size, checksum;

    uint64_t detail; /* in the slice's last part: of the fault that planning found */
};

struct openzl_cursor {
    uint64_t position; /* in the item, or since the stream was last between frames */
    bool in_frame, past_first_frame;
    struct openzl_frame_header frame;
};

struct openzl_carry {
    struct carry carry;
    struct openzl_cursor cursor;
    struct frame_outputs outputs;
    struct held held;
    uint64_t promised; /* of the item's room */
    uint32_t output_capacity;
    uint32_t pauses;        /* for the chunk at the cursor */
    struct answers answers; /* which only a slice that pauses changes, as it settles */
};

struct openzl_planner {
    struct planner planner;
    struct embedded_frames embedded; /* whose input stream holds the chunks too */
    VECTOR(uint8_t) tables;
    VECTOR(struct openzl_part) parts;
    VECTOR(struct question) questions;
    uint32_t chunk_count, answer_bytes;

    /* Once the batch has a chunk. They get their sizes when it is sealed. */
    bool has_buffers;
    struct {
        buffer_index input, tables, faults, answers, secret, nothing;
    } buffers;

    VECTOR(uint32_t) faults;
    VECTOR(struct openzl_verdict) verdicts;
    VECTOR(uint8_t) answers;

    /* For the chunk or frame header in hand. */
    struct graph graph;
    struct openzl_output declared[OPENZL_MOST_OUTPUTS];
};

extern const struct planner_class openzl_planner_class;

/* False without memory. */
bool openzl_open_buffers(struct openzl_planner *planner);
void openzl_add_slice(struct planner *base, struct budget *budget, struct slice *slice);
enum thaw_status openzl_resume(struct planner *base, struct slice *slice, struct residency *residency);
void openzl_settle(struct planner *base, struct slice *slice, uint32_t generation, struct host_checks *checks);

#endif
