/* Transforms of numeric buffers. */
#include "daemon/formats/openzl/codecs.h"
#include "daemon/formats/openzl/sums.h"

#define MOST_SORTED_RUNS 64

void plan_delta(struct node *node)
{
    const struct value *deltas = node->in;
    if (node->header.size == 0) {
        require_shape(node, deltas->count == 0);
        node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, deltas->width, 0);
        return;
    }
    struct openzl_scan scan = { .measure = MEASURE_WRAPPING,
                                .sum_width = deltas->width,
                                .base = reader_fixed(&node->header, deltas->width),
                                .most = UINT64_MAX };
    require_header(node, true);
    node->out[0] = running_sums(node, deltas, scan);
}

void plan_zigzag(struct node *node)
{
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, node->in->width, node->in->count);
    launch(node, KERNEL_OPENZL_ZIGZAG, output.count, BUFFERS(node->in->bytes), BUFFERS(output.bytes),
           PARAMETERS(output.width));
}

struct value rescale(const struct node *node, const struct value *input, uint32_t width, uint64_t largest,
                     uint64_t factor, uint64_t base)
{
    struct value output = new_value(node, THAW_OUTPUT_NUMERIC, width, input->count);
    launch(node, KERNEL_OPENZL_RESCALE, output.count, BUFFERS(input->bytes), BUFFERS(output.bytes),
           PARAMETERS(input->width, width, WIDE(largest), WIDE(factor), WIDE(base)));
    return output;
}

void plan_range_pack(struct node *node)
{
    uint32_t width = (uint32_t)reader_fixed(&node->header, 1);
    uint64_t base = is_numeric_width(width) && reader_left(&node->header) > 0 ? reader_fixed(&node->header, width) : 0;
    if (require_header(node, is_numeric_width(width)) && require_shape(node, node->in->width <= width))
        node->out[0] = rescale(node, node->in, width, UINT64_MAX, 1, base);
}

void plan_divide_by(struct node *node)
{
    uint64_t divisor = reader_varint(&node->header), largest = largest_number(node->in->width);
    if (require_header(node, divisor >= 1 && divisor <= largest) && divisor >= 1)
        node->out[0] = rescale(node, node->in, node->in->width, largest / divisor, divisor, 0);
}

void plan_sentinel(struct node *node)
{
    const struct value *values = &node->in[0], *exceptions = &node->in[1];
    uint64_t largest = largest_number(values->width),
             marker = node->header.size ? reader_varint(&node->header) : largest;
    require_header(node, marker <= largest);
    require_shape(node, values->width <= exceptions->width);
    struct value ranks = running_sums(node, values, matches_totalling(exceptions->count, largest, marker));
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, exceptions->width, values->count);
    launch(node, KERNEL_OPENZL_SENTINEL, output.count, BUFFERS(values->bytes, exceptions->bytes, ranks.bytes),
           BUFFERS(output.bytes), PARAMETERS(values->width, output.width));
}

/* Each run is summed with the literal that ends it. A closing run has none. */
void plan_sparse_num(struct node *node)
{
    const struct value *runs = &node->in[0], *literals = &node->in[1];
    uint64_t filler = reader_fixed(&node->header, (unsigned)min_u64(node->header.size, literals->width)), total;
    uint32_t closing_runs = runs->count - literals->count;
    struct openzl_scan scan = sizes_totalling(0);
    scan.operand = 1;
    if (!require_header(node, true) || !require_shape(node, runs->width <= sizeof(uint32_t) && closing_runs <= 1) ||
        !learn_total(node, runs, scan, &total))
        return;
    scan.least = scan.most = total;
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, literals->width, total - closing_runs);
    struct value starts = running_sums(node, runs, scan);
    launch(node, KERNEL_OPENZL_SPARSE, output.count, BUFFERS(starts.bytes, literals->bytes), BUFFERS(output.bytes),
           PARAMETERS(output.width, runs->count, WIDE(filler)));
}

void plan_merge_sorted(struct node *node)
{
    const struct value *masks = &node->in[0], *values = &node->in[1];
    uint32_t starts[MOST_SORTED_RUNS + 1] = { 0 }, runs = 0;
    uint64_t total = 0;
    for (; runs < MOST_SORTED_RUNS && reader_left(&node->header) > 0 && node->header.fault == THAW_OK; runs++) {
        uint64_t length = reader_varint(&node->header);
        require_shape(node, length <= values->count);
        total += length;
        starts[runs + 1] = (uint32_t)total;
    }
    if (!require_header(node, true) || !require_shape(node, masks->count == values->count && runs <= 8 * masks->width))
        return;
    uint32_t tiles = (uint32_t)divide_up(masks->count, OPENZL_MEMBER_TILE);
    struct parameters parameters = PARAMETERS(masks->width, masks->count, tiles);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), total);
    struct value counts = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), (uint64_t)runs * tiles);
    launch(node, KERNEL_OPENZL_COUNT_MEMBERS, counts.count, BUFFERS(masks->bytes), BUFFERS(counts.bytes), parameters);
    struct value ranks = running_sums(node, &counts, or_less(sizes_totalling(UINT32_MAX - total)));
    launch(node, KERNEL_OPENZL_MERGE_SORTED, counts.count,
           BUFFERS(masks->bytes, values->bytes, ranks.bytes, new_table(node, starts, sizeof starts)),
           BUFFERS(output.bytes), parameters);
}

void plan_float_deconstruct(struct node *node)
{
    static const struct {
        uint32_t fraction_width, width;
    } layouts[] = { [FORMAT_FLOAT32] = { 3, 4 }, [FORMAT_BFLOAT16] = { 1, 2 }, [FORMAT_FLOAT16] = { 2, 2 } };
    const struct value *fractions = &node->in[0], *exponents = &node->in[1];
    uint32_t format = (uint32_t)reader_fixed(&node->header, 1);
    if (!require_header(node, format < COUNT_OF(layouts)) || format >= COUNT_OF(layouts))
        return;
    require_shape(node, fractions->width == layouts[format].fraction_width && fractions->count == exponents->count);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, layouts[format].width, exponents->count);
    launch(node, KERNEL_OPENZL_FLOAT_DECONSTRUCT, divide_up(output.size, QUAD_BYTES),
           BUFFERS(fractions->bytes, exponents->bytes), BUFFERS(output.bytes), PARAMETERS(format, output.size));
}
