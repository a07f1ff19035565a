/* Buffers of records of any width, which the kernels move in the widest numbers that divide them. */
#include "daemon/formats/openzl/codecs.h"

static uint32_t unit_of(uint64_t widths)
{
    widths |= sizeof(uint64_t);
    return (uint32_t)(widths & -widths);
}

void plan_constant(struct node *node)
{
    const struct value *record = node->in;
    uint64_t count = reader_varint(&node->header);
    uint32_t unit = unit_of(record->width);
    require_header(node, count >= 1);
    require_shape(node, record->count == 1);
    struct value output = node->out[0] = new_value(node, record->type, record->width, count);
    launch(node, KERNEL_OPENZL_CONSTANT, output.size / unit, BUFFERS(record->bytes), BUFFERS(output.bytes),
           PARAMETERS(unit, output.width / unit));
}

struct value look_up(const struct node *node, const struct value *alphabet, const struct value *indices)
{
    uint32_t unit = unit_of(alphabet->width);
    struct value output = new_value(node, alphabet->type, alphabet->width, indices->count);
    launch(node, KERNEL_OPENZL_TOKENIZE, output.size / unit, BUFFERS(alphabet->bytes, indices->bytes),
           BUFFERS(output.bytes), PARAMETERS(unit, output.width / unit, alphabet->count, indices->width));
    return output;
}

void plan_tokenize(struct node *node)
{
    node->out[0] = look_up(node, &node->in[0], &node->in[1]);
}

static void transpose(struct node *node, uint32_t width, uint32_t count, uint32_t plane_size)
{
    uint32_t unit = unit_of(width);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_STRUCT, width, count);
    launch_listing(node, KERNEL_OPENZL_TRANSPOSE, output.size / unit, NO_BUFFERS, node->in, node->input_count,
                   BUFFERS(output.bytes), PARAMETERS(unit, width / unit, plane_size));
}

void plan_transpose(struct node *node)
{
    const struct value *planes = node->in;
    if (planes->count == 0)
        node->out[0] = new_value(node, THAW_OUTPUT_STRUCT, planes->width, 0);
    else
        transpose(node, planes->count, planes->width, planes->width);
}

static bool require_equal_counts(const struct node *node)
{
    for (uint32_t i = 1; i < node->input_count; i++)
        require_shape(node, node->in[i].count == node->in->count);
    return require_shape(node, node->input_count > 0);
}

void plan_transpose_split(struct node *node)
{
    if (require_equal_counts(node))
        transpose(node, node->input_count, node->in->count, 0);
}

void plan_split_by_struct(struct node *node)
{
    uint64_t width = 0, widths = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        width += node->in[i].width;
        widths |= node->in[i].width;
    }
    if (!require_equal_counts(node) || !require(node, width <= UINT32_MAX, THAW_E_SIZE_OVERFLOW))
        return;
    uint32_t unit = unit_of(widths);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_SERIAL, 1, width * node->in->count);
    launch_listing(node, KERNEL_OPENZL_ZIP_FIELDS, output.size / unit, NO_BUFFERS, node->in, node->input_count,
                   BUFFERS(output.bytes), PARAMETERS(unit, (uint32_t)width / unit, node->in->count));
}
