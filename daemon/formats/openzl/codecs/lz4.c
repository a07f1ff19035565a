/* One raw LZ4 block, which the kernel of that format parses where it lies. */
#include "daemon/codecs/tokens.h"
#include "daemon/formats/openzl/codecs.h"
#include "daemon/formats/openzl/execution.h"
#include "lib/framing/token_frames.h"

static buffer_index block_for_parser(const struct node *node, const struct token_block *block)
{
    buffer_index planned = new_table(node, block, sizeof *block);
    if (node->in->stored)
        return planned;
    buffer_index checked = new_scratch(node, sizeof *block, 1);
    launch(node, KERNEL_OPENZL_START_PARSING, 1, BUFFERS(planned, node->in->bytes), BUFFERS(checked), NO_PARAMETERS);
    return checked;
}

void plan_lz4(struct node *node)
{
    const struct value *input = node->in;
    uint64_t size = reader_varint(&node->header);
    if (!require_header(node, size <= INT32_MAX) ||
        !require(node, input->size > 0 && size <= token_output_bound(THAW_FORMAT_LZ4_BLOCK, input->size),
                 THAW_E_CODEC_DATA))
        return;
    node->out[0] = new_value(node, THAW_OUTPUT_SERIAL, 1, size);
    struct token_block block = { .size = input->size,
                                 .bound = (uint32_t)size,
                                 .flags = TOKEN_EXACT,
                                 .if_full = THAW_E_CODEC_DATA,
                                 .if_cut = THAW_E_CODEC_DATA };
    struct token_parsing parsing = { .kind = LZ4_TOKENS, .block_count = 1, .input = input->bytes };
    parsing.rounds = token_set_quotas(parsing.kind, node->chunk->budget, &block);
    parsing.blocks = block_for_parser(node, &block);
    parsing.results = new_scratch(node, sizeof(struct token_result), 1);
    parsing.spans = new_scratch(node, sizeof(struct lz_span), block.span_quota);
    parsing.records = new_scratch(node, LZ_SEQUENCE_BYTES, block.record_quota);
    if (!is_sound(node))
        return;
    token_add_parsing(node->chunk->plan, node->chunk->owner, &parsing);
    launch(node, KERNEL_OPENZL_END_PARSING, 1, BUFFERS(parsing.results, parsing.spans), BUFFERS(parsing.spans),
           NO_PARAMETERS);
    if (size > 0)
        execute_spans(node,
                      (struct written_spans){ parsing.spans, parsing.records, input->bytes, .count = block.span_quota },
                      node->out);
}
