/* Fields of equal or fixed numbers of bits. */
#include "daemon/formats/openzl/codecs.h"

#define MOST_FIELDS 64

static struct value unpack(const struct node *node, const struct value *packed, enum thaw_output_type type,
                           uint32_t width, uint32_t bits, uint64_t count)
{
    struct value output = new_value(node, type, width, count);
    launch(node, KERNEL_OPENZL_UNPACK, output.count, BUFFERS(packed->bytes), BUFFERS(output.bytes),
           PARAMETERS(bits, width));
    return output;
}

static void plan_bitpack(struct node *node, enum thaw_output_type type)
{
    uint32_t first = (uint32_t)reader_fixed(&node->header, 1), width = 1u << (first >> 6), bits = (first & 0x3F) + 1;
    uint64_t unused = reader_fixed(&node->header, reader_left(&node->header) > 0),
             fields = 8 * (uint64_t)node->in->size / bits;
    if (require_header(node, bits <= 8 * width && (type == THAW_OUTPUT_NUMERIC || width == 1)) &&
        require_shape(node, unused <= fields && packed_bytes(fields - unused, bits) == node->in->size))
        node->out[0] = unpack(node, node->in, type, width, bits, fields - unused);
}

void plan_bitpack_serial(struct node *node)
{
    plan_bitpack(node, THAW_OUTPUT_SERIAL);
}

void plan_bitpack_int(struct node *node)
{
    plan_bitpack(node, THAW_OUTPUT_NUMERIC);
}

void plan_flatpack(struct node *node)
{
    const struct value *alphabet = &node->in[0], *packed = &node->in[1];
    uint32_t bits = (uint32_t)max_u64(bits_for(alphabet->count), 1);
    uint64_t count = 0;
    if (alphabet->count > 0 && packed->size > 0) {
        uint32_t last = (uint32_t)read_le(packed->host + packed->size - 1, 1);
        uint64_t closing_bit = 8 * (uint64_t)(packed->size - 1) + highest_bit(last | 1);
        require(node, last != 0 && closing_bit % bits == 0, THAW_E_CODEC_DATA);
        count = closing_bit / bits;
    }
    require_shape(node, alphabet->count <= OPENZL_BYTE_SYMBOLS);
    struct value indices = unpack(node, packed, THAW_OUTPUT_NUMERIC, 1, bits, count);
    node->out[0] = look_up(node, alphabet, &indices);
}

void plan_bitunpack(struct node *node)
{
    const struct value *input = node->in;
    uint32_t bits = (uint32_t)reader_fixed(&node->header, 1),
             used_in_last = (uint32_t)((uint64_t)input->count * bits % 8);
    bool has_padding = reader_left(&node->header) > 0;
    uint32_t padding = (uint32_t)reader_fixed(&node->header, has_padding) << used_in_last;
    require_header(node, bits <= 8 * input->width && (!has_padding || used_in_last > 0));
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_SERIAL, 1, packed_bytes(input->count, bits));
    launch(node, KERNEL_OPENZL_PACK, output.size, BUFFERS(input->bytes), BUFFERS(output.bytes),
           PARAMETERS(bits, input->width, input->count, padding));
}

static uint32_t narrowest_width(uint32_t bits)
{
    return 1u << bits_for(divide_up(bits, 8));
}

void plan_bit_split(struct node *node)
{
    uint8_t bit_counts[MOST_FIELDS];
    uint64_t width = reader_fixed(&node->header, 1), listed = reader_left(&node->header), bits_left = 8 * width;
    if (!require(node, is_numeric_width(width), THAW_E_CODEC_HEADER) ||
        !require_shape(node,
                       node->input_count >= 1 && node->input_count <= MOST_FIELDS && node->input_count - listed <= 1))
        return;
    for (uint32_t i = 0; i < node->input_count; i++) {
        bit_counts[i] = (uint8_t)(i < listed ? reader_fixed(&node->header, 1) : bits_left);
        require(node, bit_counts[i] >= 1 && bit_counts[i] <= bits_left, THAW_E_CODEC_HEADER);
        require_shape(node,
                      node->in[i].count == node->in->count && node->in[i].width == narrowest_width(bit_counts[i]));
        bits_left -= bit_counts[i];
    }
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, width, node->in->count);
    launch_listing(node, KERNEL_OPENZL_BIT_SPLIT, output.count, BUFFERS(new_table(node, bit_counts, node->input_count)),
                   node->in, node->input_count, BUFFERS(output.bytes), PARAMETERS(output.width));
}
