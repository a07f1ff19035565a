#include "daemon/formats/openzl/execution.h"

#include "daemon/formats/openzl/sums.h"

static bool is_chased(const struct node *node, uint32_t size)
{
    const struct budget *budget = node->chunk->budget;
    return budget->execution == EXECUTION_AUTO ? size > walk_limit_of(node->chunk)
                                               : budget->execution == EXECUTION_CHASE;
}

bool goes_by_elements(const struct node *node, const struct value *output)
{
    return output->width > 1 && is_numeric_width(output->width) && is_chased(node, output->size);
}

static uint32_t length_of(const struct value *value, bool by_elements)
{
    return by_elements ? value->count : value->size;
}

void execute_spans(const struct node *node, struct written_spans written, struct value *output)
{
    bool chased = is_chased(node, output->size);
    uint32_t length = length_of(output, written.by_elements);
    struct lz_buffers buffers = { .spans = written.spans,
                                  .input = written.literals,
                                  .literals = written.literals,
                                  .sequences = written.records,
                                  .output = output->bytes };
    buffers.frames = new_scratch(node, sizeof(struct lz_frame), 1);
    buffers.progress = new_scratch(node, sizeof(struct lz_progress), 1);
    struct lz_work work = { .pages = buffers.frames, /* no page is ever looked up */
                            .chased = new_scratch(node, sizeof(struct lz_share), 1),
                            .walked_frames = !chased,
                            .chased_frames = chased,
                            .chased_spans = written.count,
                            .chase_tiles = (uint32_t)divide_up(length, LZ_CHASE_TILE),
                            .element_width = written.by_elements ? output->width : 0 };
    if (!charge_scratch(node, LZ_CHASE_TILE * LZ_CELL_BYTES + sizeof(uint32_t), chased ? work.chase_tiles : 0))
        return;
    launch(node, KERNEL_OPENZL_START_LZ, 1, BUFFERS(written.spans, written.records),
           BUFFERS(buffers.frames, work.chased, buffers.progress, output->bytes),
           PARAMETERS(length, written.count, chased));
    lz_add_execution(node->chunk->plan, &buffers, work);
    launch(node, KERNEL_OPENZL_END_LZ, 1, BUFFERS(buffers.progress, output->bytes), BUFFERS(output->bytes),
           NO_PARAMETERS);
    output->movable = false;
}

static buffer_index rank_sequences(const struct node *node, const struct sequence_arrays *arrays)
{
    const struct value *literals = &arrays->literal_lengths, *matches = &arrays->match_lengths;
    struct value marks = new_value(node, THAW_OUTPUT_NUMERIC, 1, literals->count);
    launch(node, KERNEL_OPENZL_MARK_SEQUENCES, marks.count, BUFFERS(literals->bytes, matches->bytes),
           BUFFERS(marks.bytes), PARAMETERS(literals->width, matches->width));
    return running_sums(node, &marks, or_less(sizes_totalling(marks.count))).bytes;
}

void execute_arrays(const struct node *node, const struct sequence_arrays *arrays, struct value *output)
{
    uint32_t length = length_of(output, arrays->by_elements),
             literals = length_of(&arrays->literals, arrays->by_elements);
    uint32_t count = arrays->offsets.count, span_count = (uint32_t)divide_up(output->size, OPENZL_SPAN);
    uint32_t span_bits = (uint32_t)__builtin_ctz(arrays->by_elements ? OPENZL_SPAN / output->width : OPENZL_SPAN);
    if (!require_shape(node, literals <= length && arrays->literal_lengths.count == count &&
                                 arrays->match_lengths.count == count))
        return;
    buffer_index literal_sums = running_sums(node, &arrays->literal_lengths, or_less(sizes_totalling(literals))).bytes;
    buffer_index match_sums = running_sums(node, &arrays->match_lengths, sizes_totalling(length - literals)).bytes;
    buffer_index ranks = arrays->never_empty ? literal_sums : rank_sequences(node, arrays);
    struct written_spans written = { .literals = arrays->literals.bytes,
                                     .count = span_count,
                                     .by_elements = arrays->by_elements };
    written.spans = new_scratch(node, sizeof(struct lz_span), span_count);
    written.records = new_scratch(node, length < LZ_NARROW_LIMIT ? LZ_SEQUENCE_BYTES : 2 * LZ_SEQUENCE_BYTES,
                                  (uint64_t)count + span_count);

    struct buffer_list inputs =
        BUFFERS(literal_sums, match_sums, ranks, arrays->offsets.bytes, written.literals, written.spans);
    struct buffer_list outputs = BUFFERS(written.spans, written.records);
    struct parameters parameters =
        PARAMETERS(count, length, span_bits, arrays->offsets.width, !arrays->never_empty, arrays->checks_offsets);
    launch(node, KERNEL_OPENZL_SPANS, span_count, inputs, outputs, parameters);
    launch(node, KERNEL_OPENZL_RECORDS, count, inputs, outputs, parameters);
    if (span_count > 0)
        execute_spans(node, written, output);
}
