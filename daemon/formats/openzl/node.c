#include "daemon/formats/openzl/node.h"

#include <string.h>

#define TABLE_ALIGNMENT 16

#define TRANSFORM_OF(id, name, ...) [KERNEL_##id] = { #name, KERNEL_##id, NULL },
static const struct transform transforms[] = { KERNEL_LIST(TRANSFORM_OF)[KERNEL_NONE] = { "alias", KERNEL_NONE,
                                                                                          NULL } };

bool require(const struct node *node, bool condition, enum thaw_status fault)
{
    struct chunk *chunk = node->chunk;
    if (chunk->status == THAW_OK && (!condition || chunk->plan->incomplete)) {
        chunk->status = condition ? THAW_E_NO_MEMORY : fault;
        chunk->detail = node->id;
    }
    return chunk->status == THAW_OK;
}

bool require_header(const struct node *node, bool condition)
{
    return require(node, condition && node->header.fault == THAW_OK && reader_left(&node->header) == 0,
                   THAW_E_CODEC_HEADER);
}

bool charge_scratch(const struct node *node, uint64_t width, uint64_t count)
{
    struct chunk *chunk = node->chunk;
    uint64_t size;
    if (!require(node, !__builtin_mul_overflow(width, count, &size) && size <= INT64_MAX, THAW_E_SIZE_OVERFLOW) ||
        !require(node, chunk->scratch + size <= scratch_allowed_for(chunk->output_bound), THAW_E_SCRATCH) ||
        !require(node, chunk->scratch + size <= LARGEST_BUFFER && width <= LARGEST_BUFFER, THAW_E_DEVICE_MEMORY))
        return false;
    chunk->scratch += size;
    return true;
}

struct value new_value(const struct node *node, enum thaw_output_type type, uint64_t width, uint64_t count)
{
    struct value value = { .type = type, .width = 1, .movable = true };
    if (charge_scratch(node, width, count)) {
        value.width = (uint32_t)width;
        value.count = (uint32_t)count;
        value.size = value.width * value.count;
    }
    value.bytes = value.root =
        plan_add_buffer(node->chunk->plan, (struct buffer){ .name = node->name,
                                                            .kind = BUFFER_SCRATCH,
                                                            .owner = node->chunk->owner,
                                                            .shape = { type, value.width, value.count, false } });
    return value;
}

buffer_index new_scratch(const struct node *node, uint64_t width, uint64_t count)
{
    return new_value(node, is_numeric_width(width) ? THAW_OUTPUT_NUMERIC : THAW_OUTPUT_STRUCT, width, count).bytes;
}

static buffer_index add_alias(const struct node *node, buffer_index parent, uint32_t offset, struct shape shape)
{
    return plan_add_buffer(node->chunk->plan, (struct buffer){ .name = node->name,
                                                               .kind = BUFFER_ALIAS,
                                                               .owner = node->chunk->owner,
                                                               .shape = shape,
                                                               .parent = parent,
                                                               .offset_in_parent = offset });
}

struct value alias_of(const struct node *node, const struct value *whole, enum thaw_output_type type, uint32_t width,
                      uint32_t offset, uint32_t count)
{
    return (struct value){ .type = type,
                           .width = width,
                           .count = count,
                           .size = width * count,
                           .bytes = add_alias(node, whole->bytes, offset, (struct shape){ type, width, count, false }),
                           .root = whole->root,
                           .movable = whole->movable && node->output_count == 1 && width * count == whole->size,
                           .host = whole->host ? whole->host + offset : NULL,
                           .input_at = whole->input_at + offset,
                           .stored = whole->stored };
}

buffer_index part_of(const struct node *node, buffer_index whole, uint32_t offset, uint32_t size)
{
    return add_alias(node, whole, offset, shape_of_bytes(size));
}

uint32_t add_to_tables(const struct node *node, const void *bytes, uint32_t size)
{
    struct shared *shared = node->chunk->shared;
    uint32_t at = shared->tables.count, padded = (uint32_t)round_up(size, TABLE_ALIGNMENT);
    if (!require(node, VECTOR_RESERVE(shared->tables, padded), THAW_E_NO_MEMORY))
        return 0;
    memcpy(shared->tables.at + at, bytes, size);
    memset(shared->tables.at + at + size, 0, padded - size);
    shared->tables.count += padded;
    return at;
}

buffer_index new_table(const struct node *node, const void *bytes, uint32_t size)
{
    return part_of(node, node->chunk->shared->buffers.tables, add_to_tables(node, bytes, size), size);
}

static struct run run_of(const struct node *node, enum kernel_id kernel, uint64_t elements)
{
    return (struct run){ .transform = &transforms[kernel],
                         .owner = node->chunk->owner,
                         .elements = (uint32_t)elements,
                         .name = node->name };
}

/* Room for a run's operands, until the next call. NULL if the chunk has a fault. */
static buffer_index *operand_space(const struct node *node, uint32_t count)
{
    struct shared *shared = node->chunk->shared;
    return require(node, VECTOR_RESERVE(shared->operands, count), THAW_E_NO_MEMORY) ? shared->operands.at : NULL;
}

void launch_listing(const struct node *node, enum kernel_id kernel, uint64_t elements, struct buffer_list inputs,
                    const struct value *listed, uint32_t listed_count, struct buffer_list outputs,
                    struct parameters parameters)
{
    buffer_index *operands = operand_space(node, 1 + inputs.count + listed_count);
    if (!operands)
        return;
    uint32_t count = 0;
    operands[count++] = node->chunk->fault;
    for (uint32_t i = 0; i < inputs.count; i++)
        operands[count++] = inputs.at[i];
    for (uint32_t i = 0; i < listed_count; i++)
        operands[count++] = listed[i].bytes;
    struct run run = run_of(node, kernel, elements);
    run.listed = listed_count;
    run.parameter_count = 1 + parameters.count;
    run.parameters[0] = node->id;
    memcpy(run.parameters + 1, parameters.at, sizeof parameters.at);
    plan_add_run(node->chunk->plan, run, (struct buffer_list){ operands, count }, outputs);
}

void launch(const struct node *node, enum kernel_id kernel, uint64_t elements, struct buffer_list inputs,
            struct buffer_list outputs, struct parameters parameters)
{
    launch_listing(node, kernel, elements, inputs, NULL, 0, outputs, parameters);
}

void add_aliasing_run(const struct node *node)
{
    buffer_index *operands = operand_space(node, node->input_count + node->output_count);
    if (!operands)
        return;
    for (uint32_t i = 0; i < node->input_count; i++)
        operands[i] = node->in[i].bytes;
    for (uint32_t i = 0; i < node->output_count; i++)
        operands[node->input_count + i] = node->out[i].bytes;
    plan_add_run(node->chunk->plan, run_of(node, KERNEL_NONE, 0), (struct buffer_list){ operands, node->input_count },
                 (struct buffer_list){ operands + node->input_count, node->output_count });
}

void copy_into(const struct node *node, buffer_index from, uint32_t size, buffer_index whole, uint32_t offset)
{
    if (size > 0)
        launch(node, KERNEL_OPENZL_COPY, size, BUFFERS(from), BUFFERS(part_of(node, whole, offset, size)),
               NO_PARAMETERS);
}
