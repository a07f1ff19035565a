/* What a codec's planning function works with. It checks its inputs and header, makes its outputs, and launches.
 * A chunk's first fault sticks, and nothing of the chunk is then run, so a function may carry on after one wherever
 * that is safe on the host. */
#ifndef THAW_OPENZL_NODE_H
#define THAW_OPENZL_NODE_H

#include "cl/openzl/tables.h"
#include "daemon/base/item.h"
#include "daemon/codecs/zstd.h"
#include "lib/framing/openzl_headers.h"
#include "lib/framing/openzl_reader.h"

/* One of a chunk's buffers. */
struct value {
    enum thaw_output_type type;
    uint32_t width, count, size; /* of strings: 1, their number, and the size of their contents */
    buffer_index bytes;
    buffer_index lengths; /* of strings */
    buffer_index root;    /* that holds the bytes */
    bool movable;         /* it is all of its root, which nothing has read, so a join may have it written in place */
    bool known;           /* it does not wait for an answer */
    uint16_t depth;       /* in nodes that launch kernels */
    const uint8_t *host;  /* if it is stored, or is an answer */
    uint32_t input_at;    /* if it is stored */
    bool stored;
};

#define LEAST_SCRATCH_ALLOWED (4 * MIB)

/* A node can ask one question of each kind. */
enum question_kind {
    ASK_INPUT,
    ASK_SIZES
};

struct question {
    uint64_t position; /* of the chunk */
    uint32_t node;
    enum question_kind kind;
    uint32_t at, size; /* in the batch's answers */
};

/* What all the chunks of a batch add to. Zero it to start. */
struct shared {
    /* The frames of the zstd nodes. Their runs share the dispatches of the batch's other zstd frames, and come before
     * all of OpenZL's, since the host has their bytes. The codec's input holds the chunks too. */
    struct zstd_codec zstd;
    VECTOR(struct openzl_zstd_frame) zstd_frames;

    VECTOR(uint8_t) tables;
    VECTOR(struct question) questions;
    VECTOR(buffer_index) operands; /* room for one run at a time; the count stays 0 */
    uint32_t chunk_count, answer_bytes;

    /* These get their sizes when the batch is sealed. */
    struct {
        buffer_index input, tables, faults, answers, secret, zstd_output;
    } buffers;
};

/* Content that is too short for the kernels to hash comes back among the answers. */
struct short_content {
    bool is_checked;
    uint32_t at, size, checksum;
};

struct chunk {
    struct shared *shared;
    struct graph *graph;
    struct plan *plan;
    const struct budget *budget;
    struct item *item;
    const struct answers *answers;
    const struct openzl_frame_header *frame;
    struct openzl_chunk_header header;
    const uint8_t *bytes;
    bool is_kept; /* by the cursor; else they lie in the item's input */
    uint64_t position;
    uint64_t output_bound; /* for its pieces together */

    uint32_t input_at, index;
    owner_index owner;
    buffer_index fault;
    uint64_t scratch;
    struct short_content short_content;
    bool waits; /* for an answer */
    enum thaw_status status;
    uint64_t detail;
};

struct node {
    struct chunk *chunk;
    const char *name;
    uint32_t id, index;
    struct openzl_reader header;
    const struct value *in;
    struct value *out;
    uint32_t input_count, output_count;
    uint32_t dictionary; /* or NO_DICTIONARY */
    buffer_index joined; /* for a codec that joins in place: an empty buffer from before its inputs */
    bool waits;          /* for an answer, so it has no outputs yet */
};

#define NO_DICTIONARY UINT32_MAX

struct parameters {
    uint32_t count, at[MAX_PARAMETERS - 1];
};

#define PARAMETERS(...) ((struct parameters){ sizeof((uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t), { __VA_ARGS__ } })
#define NO_PARAMETERS ((struct parameters){ 0 })
#define NO_BUFFERS ((struct buffer_list){ 0 })
#define WIDE(value) (uint32_t)(value), (uint32_t)((uint64_t)(value) >> 32)

/* Gives the chunk the fault unless the condition holds. False if the chunk has any fault. */
bool require(const struct node *node, bool condition, enum thaw_status fault);

/* The same, and the whole header must have been read. */
bool require_header(const struct node *node, bool condition);

static inline bool is_sound(const struct node *node)
{
    return require(node, true, THAW_OK);
}

static inline bool require_shape(const struct node *node, bool condition)
{
    return require(node, condition, THAW_E_SHAPE);
}

static inline bool is_numeric_width(uint64_t width)
{
    return width == 1 || width == 2 || width == 4 || width == 8;
}

static inline uint64_t largest_number(uint32_t width)
{
    return UINT64_MAX >> (64 - 8 * width);
}

/* A chunk's later waves wait for its slowest walk, and a batch holds few large chunks, so chasing pays sooner here. */
static inline uint64_t walk_limit_of(const struct chunk *chunk)
{
    return min_u64(chunk->budget->walk_limit, 256 * KIB);
}

static inline uint64_t scratch_allowed_for(uint64_t output)
{
    return LEAST_SCRATCH_ALLOWED + OPENZL_SCRATCH_MULTIPLE * min_u64(output, UINT32_MAX);
}

/* For what belongs to the chunk and to none of its codecs. */
static inline struct node whole_chunk(struct chunk *chunk, const char *name)
{
    return (struct node){ .chunk = chunk, .name = name };
}

/* Counts toward the chunk's scratch. False if that, or the size itself, is too much. */
bool charge_scratch(const struct node *node, uint64_t width, uint64_t count);

/* Both charge it. */
struct value new_value(const struct node *node, enum thaw_output_type type, uint64_t width, uint64_t count);
buffer_index new_scratch(const struct node *node, uint64_t width, uint64_t count);

/* Some of a value's bytes under another description. They must lie inside it. */
struct value alias_of(const struct node *node, const struct value *whole, enum thaw_output_type type, uint32_t width,
                      uint32_t offset, uint32_t count);
buffer_index part_of(const struct node *node, buffer_index whole, uint32_t offset, uint32_t size);

/* Copies bytes into the batch's tables, aligned for any type, and returns their offset there. */
uint32_t add_to_tables(const struct node *node, const void *bytes, uint32_t size);
buffer_index new_table(const struct node *node, const void *bytes, uint32_t size);

/* Adds a run whose row starts with the chunk's fault word, and whose parameters start with the codec's id. */
void launch(const struct node *node, enum kernel_id kernel, uint64_t elements, struct buffer_list inputs,
            struct buffer_list outputs, struct parameters parameters);

/* The same, with the values as a buffer_table after the inputs. There is at least one. */
void launch_listing(const struct node *node, enum kernel_id kernel, uint64_t elements, struct buffer_list inputs,
                    const struct value *listed, uint32_t listed_count, struct buffer_list outputs,
                    struct parameters parameters);

/* A run that launches nothing, from all the node's inputs to all its outputs, so that the plan shows the node. */
void add_aliasing_run(const struct node *node);

void copy_into(const struct node *node, buffer_index from, uint32_t size, buffer_index whole, uint32_t offset);

#endif
