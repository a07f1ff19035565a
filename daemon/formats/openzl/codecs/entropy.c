/* Huffman and FSE, whose tables come as buffers of their own. */
#include "cl/entropy/fse_counts.h"
#include "daemon/formats/openzl/codecs.h"
#include "daemon/formats/openzl/sums.h"

/* One lane decodes a bitstream, or indexes a node's blocks, so these bound a node's time. The encoder cuts its
 * buffers at 100,000 symbols, or into blocks of 32,768. */
#define LONGEST_BITSTREAM (1 << 19) /* in symbols */
#define MOST_PIVCO_BLOCKS 2048
#define LARGEST_PAYLOAD (128 * MIB) /* so that its bits can be counted in an int */

#define WIDE_SYMBOLS 65536
#define SHORT_WIDE_HUFFMAN_LEG 4096 /* a symbol takes up to nine turns */
#define FOUR_BITSTREAMS 1

/* The header is a mode byte, and the count in all its other bytes. */
static uint64_t read_count(struct node *node, uint32_t *mode)
{
    *mode = (uint32_t)reader_fixed(&node->header, 1);
    uint64_t count = reader_fixed(&node->header, (unsigned)min_u64(reader_left(&node->header), sizeof count));
    require_header(node, count >= 2);
    return count;
}

static struct value new_symbols(struct node *node, uint32_t most_symbols, uint64_t count, uint32_t bitstreams)
{
    const struct value *table = &node->in[0], *payload = &node->in[1];
    require_shape(node, table->count >= 2 && table->count <= most_symbols);
    require(node, count <= (uint64_t)bitstreams * LONGEST_BITSTREAM && payload->size <= LARGEST_PAYLOAD,
            THAW_E_LONG_BITSTREAM);
    bool is_wide = most_symbols > OPENZL_BYTE_SYMBOLS;
    return node->out[0] = new_value(node, is_wide ? THAW_OUTPUT_STRUCT : THAW_OUTPUT_SERIAL,
                                    is_wide ? sizeof(uint16_t) : 1, count);
}

static void decode_bytes(struct node *node, enum kernel_id kernel, uint64_t count, uint32_t bitstreams, uint32_t ways)
{
    const struct value *table = &node->in[0], *payload = &node->in[1];
    struct value symbols = new_symbols(node, OPENZL_BYTE_SYMBOLS, count, bitstreams);
    launch(node, kernel, 1, BUFFERS(table->bytes, payload->bytes), BUFFERS(symbols.bytes),
           PARAMETERS(table->count, payload->size, symbols.count, ways));
}

void plan_huffman(struct node *node)
{
    uint32_t mode;
    uint64_t count = read_count(node, &mode);
    uint32_t ways = mode & FOUR_BITSTREAMS ? 4 : 1;
    decode_bytes(node, KERNEL_OPENZL_HUFFMAN, count, ways, ways);
}

/* Its bitstreams say how many symbols each has, so one may have them all. */
void plan_huffman_struct(struct node *node)
{
    uint32_t mode;
    uint64_t count = read_count(node, &mode);
    uint32_t ways = mode & FOUR_BITSTREAMS ? 4 : 1;
    const struct value *weights = &node->in[0], *payload = &node->in[1];
    struct value symbols = new_symbols(node, WIDE_SYMBOLS, count, 1);
    buffer_index sorted = new_scratch(node, sizeof(uint16_t), weights->count);
    buffer_index positions = new_scratch(node, sizeof(uint32_t), ways);
    uint32_t leg = node->chunk->budget->short_loops ? SHORT_WIDE_HUFFMAN_LEG : OPENZL_WIDE_HUFFMAN_LEG;
    for (uint32_t skipped = 0; skipped < symbols.count; skipped += leg)
        launch(node, KERNEL_OPENZL_HUFFMAN_STRUCT, 1, BUFFERS(weights->bytes, payload->bytes, positions),
               BUFFERS(symbols.bytes, sorted, positions),
               PARAMETERS(weights->count, payload->size, symbols.count, ways, skipped, leg));
}

void plan_fse(struct node *node)
{
    uint32_t states;
    uint64_t count = read_count(node, &states);
    require_header(node, states == 2 || states == 4);
    decode_bytes(node, KERNEL_OPENZL_FSE, count, 1, states);
}

/* The host reads the description only to count its symbols. */
void plan_fse_ncount(struct node *node)
{
    int16_t counts[OPENZL_BYTE_SYMBOLS];
    const struct value *input = node->in;
    struct fse_distribution found =
        fse_read_counts(input->host, input->size, OPENZL_BYTE_SYMBOLS, OPENZL_LONGEST_COUNTS_LOG, counts);
    require(node, found.size > 0 && found.size == input->size, THAW_E_CODEC_DATA);
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, sizeof *counts, found.symbols);
    launch(node, KERNEL_OPENZL_FSE_COUNTS, 1, BUFFERS(input->bytes), BUFFERS(output.bytes),
           PARAMETERS(input->size, found.symbols));
}

void plan_pivco_huffman(struct node *node)
{
    const struct value *weights = &node->in[0], *payload = &node->in[1];
    uint64_t count = reader_varint(&node->header);
    uint64_t block_size = reader_left(&node->header) > 0 ? reader_varint(&node->header) : max_u64(count, 1);
    reader_skip(&node->header, reader_left(&node->header));
    require_header(node, block_size > 0);
    require_shape(node, weights->count <= OPENZL_BYTE_SYMBOLS && (weights->count == 0) == (count == 0) &&
                            (count > 0 || payload->size == 0));
    struct value output = node->out[0] = new_value(node, THAW_OUTPUT_SERIAL, 1, count);
    if (output.count == 0 || block_size == 0)
        return;
    block_size = min_u64(block_size, output.count);
    uint64_t blocks = divide_up(output.count, block_size);
    require(node, blocks <= MOST_PIVCO_BLOCKS && payload->size <= LARGEST_PAYLOAD, THAW_E_LONG_BITSTREAM);

    struct value words = words_in(payload->bytes, payload->size / sizeof(uint32_t));
    struct value ones = running_sums(
        node, &words,
        (struct openzl_scan){ .measure = MEASURE_ONES, .sum_width = sizeof(uint32_t), .most = UINT32_MAX });
    buffer_index tree = new_scratch(node, sizeof(struct pivco_tree), 1);
    buffer_index places = new_scratch(node, OPENZL_PIVCO_NODES * sizeof(struct pivco_place), blocks);
    buffer_index bit = new_scratch(node, sizeof(uint32_t), 1);
    for (uint32_t first = 0; first < blocks && is_sound(node); first += OPENZL_PIVCO_LEG)
        launch(node, KERNEL_OPENZL_PIVCO_INDEX, 1, BUFFERS(weights->bytes, payload->bytes, ones.bytes, bit),
               BUFFERS(tree, places, bit),
               PARAMETERS(weights->count, payload->size, output.count, (uint32_t)block_size, first));
    launch(node, KERNEL_OPENZL_PIVCO, output.count, BUFFERS(payload->bytes, ones.bytes, tree, places),
           BUFFERS(output.bytes), PARAMETERS((uint32_t)block_size));
}
