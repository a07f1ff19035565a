/* The same bytes under another description. Only those that reverse the byte order launch a kernel. */
#include "daemon/formats/openzl/codecs.h"

static void describe_as(struct node *node, const struct value *input, enum thaw_output_type type, uint64_t width)
{
    if (require_shape(node, width <= UINT32_MAX && input->size % width == 0))
        node->out[0] = alias_of(node, input, type, (uint32_t)width, 0, (uint32_t)(input->size / width));
}

void plan_as_serial(struct node *node)
{
    describe_as(node, node->in, THAW_OUTPUT_SERIAL, 1);
}

void plan_as_struct(struct node *node)
{
    describe_as(node, node->in, THAW_OUTPUT_STRUCT, node->in->width);
}

void plan_as_numbers(struct node *node)
{
    if (require_shape(node, is_numeric_width(node->in->width)))
        describe_as(node, node->in, THAW_OUTPUT_NUMERIC, node->in->width);
}

void plan_serial_as_struct(struct node *node)
{
    uint64_t width = reader_varint(&node->header);
    if (require_header(node, width > 0) && width > 0)
        describe_as(node, node->in, THAW_OUTPUT_STRUCT, width);
}

void plan_serial_as_numbers(struct node *node)
{
    uint64_t log = reader_fixed(&node->header, 1);
    if (require_header(node, log <= 3))
        describe_as(node, node->in, THAW_OUTPUT_NUMERIC, 1u << log);
}

static struct value reverse_bytes(const struct node *node)
{
    struct value reversed = new_value(node, THAW_OUTPUT_STRUCT, node->in->width, node->in->count);
    launch(node, KERNEL_OPENZL_REVERSE_BYTES, reversed.count, BUFFERS(node->in->bytes), BUFFERS(reversed.bytes),
           PARAMETERS(reversed.width));
    return reversed;
}

void plan_big_endian_as_struct(struct node *node)
{
    node->out[0] = reverse_bytes(node);
}

void plan_big_endian_as_serial(struct node *node)
{
    struct value reversed = reverse_bytes(node);
    describe_as(node, &reversed, THAW_OUTPUT_SERIAL, 1);
}

void plan_dedup(struct node *node)
{
    for (uint32_t i = 0; i < node->output_count; i++)
        node->out[i] = alias_of(node, node->in, node->in->type, node->in->width, 0, node->in->count);
}
