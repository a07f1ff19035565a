/* LZ77 whose sequences come as buffers of their own. */
#include "daemon/formats/openzl/codecs.h"
#include "daemon/formats/openzl/execution.h"
#include "daemon/formats/openzl/sums.h"

void plan_lz(struct node *node)
{
    struct sequence_arrays arrays = { .literals = node->in[0],
                                      .offsets = node->in[1],
                                      .literal_lengths = node->in[2],
                                      .match_lengths = node->in[3],
                                      .checks_offsets = true };
    uint64_t size = reader_varint(&node->header);
    require_header(node, true);
    node->out[0] = new_value(node, THAW_OUTPUT_SERIAL, 1, size);
    execute_arrays(node, &arrays, node->out);
}

void plan_mux_lengths(struct node *node)
{
    const struct value *bytes = &node->in[0], *extras = &node->in[1];
    uint32_t header = (uint32_t)reader_fixed(&node->header, 1), split = header & 0xF, bias = header >> 4;
    if (!require_header(node, split <= 8))
        return;
    uint8_t extras_taken[OPENZL_BYTE_SYMBOLS];
    for (uint32_t byte = 0, literal_mask = (1u << split) - 1; byte < OPENZL_BYTE_SYMBOLS; byte++)
        extras_taken[byte] = ((byte & literal_mask) == literal_mask) + ((byte | literal_mask) == 0xFF);
    struct openzl_scan scan = sizes_totalling(extras->count);
    scan.measure = MEASURE_LOOKUP;
    scan.operand = add_to_tables(node, extras_taken, sizeof extras_taken);
    struct value ranks = running_sums(node, bytes, scan);
    node->out[0] = new_value(node, THAW_OUTPUT_NUMERIC, extras->width, bytes->count);
    node->out[1] = new_value(node, THAW_OUTPUT_NUMERIC, extras->width, bytes->count);
    launch(node, KERNEL_OPENZL_MUX_LENGTHS, bytes->count, BUFFERS(bytes->bytes, extras->bytes, ranks.bytes),
           BUFFERS(node->out[0].bytes, node->out[1].bytes), PARAMETERS(extras->width, split, bias));
}

/* How many elements of the buffer the tokens before each have taken. A token takes one if its field is all ones. */
static buffer_index rank_takers(const struct node *node, const struct value *tokens, const struct value *buffer,
                                uint32_t field)
{
    return running_sums(node, tokens, matches_totalling(buffer->count, field, field)).bytes;
}

/* The list of recent offsets at the start of each tile. */
static buffer_index scan_recent_offsets(const struct node *node, const struct value *tokens)
{
    uint32_t count = (uint32_t)divide_up(tokens->count, OPENZL_TILE);
    buffer_index tiles = new_scratch(node, QUAD_BYTES, count);
    launch(node, KERNEL_OPENZL_RECENT_TILES, tokens->count, BUFFERS(tokens->bytes), BUFFERS(tiles), NO_PARAMETERS);
    launch(node, KERNEL_OPENZL_SCAN_RECENT, count > 0, BUFFERS(tiles), BUFFERS(tiles), PARAMETERS(count));
    return tiles;
}

void plan_field_lz(struct node *node)
{
    const struct value *tokens = &node->in[1], *offsets = &node->in[2], *long_literals = &node->in[3],
                       *long_matches = &node->in[4];
    struct sequence_arrays arrays = { .literals = node->in[0], .never_empty = true };
    uint32_t width = arrays.literals.width, shortest_match = width == 1 ? 4 : width == 2 ? 2 : 1;
    uint64_t count = reader_varint(&node->header);
    require_header(node, true);
    require_shape(node, (width & (width - 1)) == 0);
    node->out[0] = new_value(node, THAW_OUTPUT_STRUCT, width, count);
    arrays.by_elements = goes_by_elements(node, node->out);

    buffer_index recent = scan_recent_offsets(node, tokens),
                 offset_ranks = rank_takers(node, tokens, offsets, TOKEN_OFFSET);
    buffer_index literal_ranks = rank_takers(node, tokens, long_literals, TOKEN_LENGTH << TOKEN_LITERALS_SHIFT);
    buffer_index match_ranks = rank_takers(node, tokens, long_matches, TOKEN_LENGTH << TOKEN_MATCH_SHIFT);
    arrays.literal_lengths = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), tokens->count);
    arrays.match_lengths = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), tokens->count);
    arrays.offsets = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), tokens->count);
    launch(node, KERNEL_OPENZL_FIELD_SEQUENCES, tokens->count,
           BUFFERS(tokens->bytes, recent, offsets->bytes, offset_ranks, long_literals->bytes, literal_ranks,
                   long_matches->bytes, match_ranks),
           BUFFERS(arrays.literal_lengths.bytes, arrays.match_lengths.bytes, arrays.offsets.bytes),
           PARAMETERS(arrays.by_elements ? 1 : width, shortest_match));
    execute_arrays(node, &arrays, node->out);
}
