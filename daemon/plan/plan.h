/* A batch's work as data: buffers of elements, and runs of transforms between them. It knows no format.
 *
 * A buffer may be written by several runs, each its own part, and a run that updates one in place lists it as both
 * input and output. Runs are added in an order in which they could execute. */
#ifndef THAW_PLAN_H
#define THAW_PLAN_H

#include "daemon/plan/kernels.h"
#include "daemon/plan/ranges.h"

#include <thaw/constants.h>

typedef struct {
    uint32_t n;
} buffer_index;

typedef struct {
    uint32_t n;
} run_index;

/* Buffers and runs belong to an owner, such as a frame, and are dropped with it if its shapes disagree. */
typedef struct {
    uint32_t n;
} owner_index;

typedef struct {
    uint32_t bytes;
} arena_offset;

#define WHOLE_BATCH ((owner_index){ 0 })
#define NEVER UINT32_MAX

/* No buffer may be larger, so that offsets in an arena fit 32 bits. */
#define LARGEST_BUFFER ((uint64_t)4095 << 20)

struct shape {
    enum thaw_output_type type;
    uint32_t width; /* 0 until the shape is known */
    uint64_t count;
    bool bounded; /* the count is a bound, and the device learns the real one */
};

enum buffer_kind {
    BUFFER_STORED,     /* uploaded */
    BUFFER_ALIAS,      /* a range of a buffer with a lower index */
    BUFFER_SCRATCH,    /* its memory is reused once it is dead */
    BUFFER_DESTINATION /* lasts until the host has read it */
};

struct buffer {
    const char *name;
    enum buffer_kind kind;
    owner_index owner;
    struct shape shape;

    const void *table;            /* stored: its bytes, or */
    const struct ranges *sources; /* the ranges that make them up */
    bool late;                    /* stored: uploaded once earlier batches have settled; only runs that read it wait */
    void *report;                 /* destination: read whole into here; else ranges of it are delivered */
    bool early;          /* report: complete before any late buffer is read, so that the host can have it sooner */
    buffer_index parent; /* alias */
    uint64_t offset_in_parent;

    buffer_index root; /* from shaping: itself, unless it is an alias */
    uint64_t offset_in_root;
    uint32_t first_wave, last_wave; /* from scheduling, for a root: when it is in use; first_wave may be NEVER */
    uint32_t ready_wave;            /* the first in which all that was written so far can be read */
    arena_offset offset;            /* from layout */
};

struct plan;
struct run;

struct transform {
    const char *name;
    enum kernel_id kernel; /* KERNEL_NONE: its outputs are aliases of its inputs */

    /* Checks the inputs' shapes, and gives the outputs theirs with shape_set. NULL if the planner has given all. */
    enum thaw_status (*shape)(struct plan *plan, struct run *run);
};

enum {
    MAX_PARAMETERS = 9
};

struct run {
    const struct transform *transform;
    owner_index owner;
    uint32_t elements; /* bytes, blocks or whatever its kernel counts; a run with none launches nothing */
    uint32_t parameter_count, parameters[MAX_PARAMETERS];
    uint32_t listed;  /* how many of its last inputs are bound as one buffer_table, so that their number may vary */
    const char *name; /* if it is not the transform's */

    uint32_t first_operand, input_count, output_count; /* set by plan_add_run */
    uint32_t wave;                                     /* from scheduling; NEVER if it launches nothing */
};

struct buffer_list {
    const buffer_index *at;
    uint32_t count;
};

#define BUFFERS(...)                                                                                                   \
    ((struct buffer_list){ (buffer_index[]){ __VA_ARGS__ },                                                            \
                           sizeof((buffer_index[]){ __VA_ARGS__ }) / sizeof(buffer_index) })

/* Zero one, then clear it. Running out of memory while adding sets `incomplete`, and shaping then fails. */
struct plan {
    VECTOR(struct buffer) buffers;
    VECTOR(struct run) runs;
    VECTOR(buffer_index) operands;
    VECTOR(enum thaw_status) owners;
    bool incomplete;
    uint32_t wave_count; /* from scheduling, as is the next */
    bool has_early_reports;
    uint64_t size; /* from layout */
};

void plan_clear(struct plan *plan);
void plan_rewind(struct plan *plan, const struct plan *mark); /* to when the mark was copied from it */
void plan_free(struct plan *plan);
owner_index plan_add_owner(struct plan *plan);
run_index plan_add_run(struct plan *plan, struct run run, struct buffer_list inputs, struct buffer_list outputs);

/* Inline, since copying a record whose fields have only just been written stalls a processor. */
static inline buffer_index plan_add_buffer(struct plan *plan, struct buffer buffer)
{
    buffer_index index = { plan->buffers.count };
    buffer.root = index;
    if (VECTOR_RESERVE(plan->buffers, 1))
        VECTOR_NEXT(plan->buffers) = buffer;
    else
        plan->incomplete = true;
    return index;
}

buffer_index plan_add_scratch(struct plan *plan, const char *name, struct shape shape);
buffer_index plan_add_alias(struct plan *plan, const char *name, buffer_index parent, uint64_t offset, uint64_t size);

/* The vector must stay as it is, or with `is_late` where it is, until the batch has run. */
#define PLAN_ADD_TABLE(plan, table_name, vector, is_late)                                                              \
    plan_add_buffer(plan, (struct buffer){ .name = (table_name),                                                       \
                                           .kind = BUFFER_STORED,                                                      \
                                           .shape = shape_of_table(sizeof *(vector).at, (vector).count),               \
                                           .table = (vector).at,                                                       \
                                           .late = (is_late) })

/* Has a scratch buffer read into a vector of the same elements, whose own count stays 0. Returns the buffer. */
#define PLAN_REPORT(plan, buffer, vector) plan_report(plan, buffer, &(vector).at, &(vector).capacity)
#define PLAN_ADD_REPORT(plan, name, vector, count)                                                                     \
    PLAN_REPORT(plan, plan_add_scratch(plan, name, shape_of_table(sizeof *(vector).at, count)), vector)
buffer_index plan_report(struct plan *plan, buffer_index buffer, void *vector_at, uint32_t *vector_capacity);

/* Puts the runs from `first` on before the others, for a planner that learns only at its end what has to come first. */
void plan_hoist_runs(struct plan *plan, run_index first);

/* The destination that holds a final output: the buffer itself if a kernel writes it, or else a copy. */
buffer_index plan_deliver(struct plan *plan, buffer_index output);

/* Carries types, widths and counts from inputs to outputs, and resolves aliases. An owner whose shapes disagree or
 * overflow gets a status, and nothing of it is scheduled or laid out. Returns the whole batch's status. */
enum thaw_status shape_plan(struct plan *plan);

/* Gives the aliases from `first` on their roots before shaping does. It checks nothing. */
void plan_find_roots(struct plan *plan, buffer_index first);

/* For transforms. Fails if the buffer was declared with another shape, or the shape is too large. */
enum thaw_status shape_set(struct plan *plan, buffer_index buffer, struct shape shape);

static inline struct buffer *plan_buffer(const struct plan *plan, buffer_index index)
{
    return &plan->buffers.at[index.n];
}

static inline struct buffer *plan_root(const struct plan *plan, buffer_index index)
{
    return plan_buffer(plan, plan_buffer(plan, index)->root);
}

/* A run's inputs, then its outputs. */
static inline buffer_index plan_operand(const struct plan *plan, const struct run *run, uint32_t n)
{
    return plan->operands.at[run->first_operand + n];
}

static inline enum thaw_status plan_status_of(const struct plan *plan, owner_index owner)
{
    return plan->owners.at[owner.n];
}

static inline uint64_t shape_bytes(struct shape shape)
{
    return shape.count * shape.width;
}

static inline struct shape shape_of_bytes(uint64_t count)
{
    return (struct shape){ THAW_OUTPUT_SERIAL, 1, count, false };
}

static inline struct shape bound_of(enum thaw_output_type type, uint32_t width, uint64_t most)
{
    return (struct shape){ type, width, most, true };
}

static inline struct shape shape_of_table(uint32_t width, uint64_t count)
{
    return (struct shape){ THAW_OUTPUT_STRUCT, width, count, false };
}

#endif
