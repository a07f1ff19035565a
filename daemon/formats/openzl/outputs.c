#include "daemon/formats/openzl/outputs.h"

#include "daemon/formats/openzl/checksums.h"
#include "daemon/formats/openzl/graph.h"

static uint64_t lengths_size(enum thaw_output_type type, uint64_t count)
{
    return type == THAW_OUTPUT_STRING ? count * OPENZL_LENGTH_BYTES : 0;
}

bool outputs_begin(struct frame_outputs *outputs, const struct openzl_frame_header *frame,
                   const struct openzl_output *declared)
{
    outputs->list.count = 0;
    if (!VECTOR_RESERVE(outputs->list, frame->output_count))
        return false;
    outputs->left = outputs->scanned = 0;
    outputs->placed = false;
    outputs->in_order = frame->output_count == 1 && declared->type != THAW_OUTPUT_STRING;
    for (const struct openzl_output *output = declared; output < declared + frame->output_count; output++) {
        bool is_bytes = output->type == THAW_OUTPUT_SERIAL || output->type == THAW_OUTPUT_STRING;
        VECTOR_NEXT(outputs->list) =
            (struct frame_output){ .declared = *output, .offset = outputs->left, .width = is_bytes };
        outputs->left += output->size + lengths_size(output->type, output->strings);
    }
    return true;
}

static uint64_t check_pieces(const struct frame_outputs *outputs, const struct node *node)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < outputs->list.count; i++) {
        const struct frame_output *output = &outputs->list.at[i];
        const struct value *piece = graph_output(node->chunk->graph, i);
        uint64_t strings = piece->type == THAW_OUTPUT_STRING ? piece->count : 0;
        require_shape(node,
                      piece->type == output->declared.type && (output->width == 0 || piece->width == output->width));
        require(node,
                piece->size <= output->declared.size - output->size &&
                    strings <= output->declared.strings - output->strings,
                THAW_E_CONTENT_SIZE);
        size += piece->size + lengths_size(piece->type, piece->count);
    }
    return size;
}

/* All the pieces in one buffer, as the content checksum takes them. One that a kernel wrote stays where it is. */
static struct value gather_content(const struct frame_outputs *outputs, const struct node *node, uint64_t size)
{
    const struct graph *graph = node->chunk->graph;
    if (outputs->in_order && !graph_output(graph, 0)->stored)
        return *graph_output(graph, 0);
    struct value content = new_value(node, THAW_OUTPUT_SERIAL, 1, size);
    for (uint32_t i = 0, at = 0; i < outputs->list.count; i++) {
        const struct value *piece = graph_output(graph, i);
        uint32_t lengths = (uint32_t)lengths_size(piece->type, piece->count);
        copy_into(node, piece->bytes, piece->size, content.bytes, at);
        copy_into(node, piece->lengths, lengths, content.bytes, at + piece->size);
        at += piece->size + lengths;
    }
    return content;
}

/* Takes the next bytes of the content. */
static void add_piece(struct planner *planner, const struct node *node, const struct value *content, uint32_t *taken,
                      uint32_t size, uint64_t at)
{
    if (size > 0 && require(node, VECTOR_RESERVE(planner->pieces, 1), THAW_E_NO_MEMORY))
        VECTOR_NEXT(planner->pieces) = (struct piece){ part_of(node, content->bytes, *taken, size), at };
    *taken += size;
}

uint64_t outputs_plan(const struct frame_outputs *outputs, struct chunk *chunk, struct planner *planner)
{
    struct node node = whole_chunk(chunk, "output");
    uint64_t size = check_pieces(outputs, &node);
    if (!require(&node, chunk->scratch <= scratch_allowed_for(size), THAW_E_SCRATCH))
        return 0;
    struct value content = gather_content(outputs, &node, size);
    for (uint32_t i = 0, taken = 0; i < outputs->list.count; i++) {
        const struct frame_output *output = &outputs->list.at[i];
        const struct value *piece = graph_output(chunk->graph, i);
        uint64_t at = outputs->at + output->offset;
        add_piece(planner, &node, &content, &taken, piece->size, at + output->size);
        add_piece(planner, &node, &content, &taken, (uint32_t)lengths_size(piece->type, piece->count),
                  at + output->declared.size + output->strings * OPENZL_LENGTH_BYTES);
    }
    plan_content_checksum(chunk, &content);
    if (require(&node, true, THAW_OK) && size > 0)
        plan_deliver(chunk->plan, content.root);
    return size;
}

void outputs_advance(struct frame_outputs *outputs, const struct chunk *chunk)
{
    for (uint32_t i = 0; i < outputs->list.count; i++) {
        struct frame_output *output = &outputs->list.at[i];
        const struct value *piece = graph_output(chunk->graph, i);
        output->width = piece->width;
        output->size += piece->size;
        output->strings += piece->type == THAW_OUTPUT_STRING ? piece->count : 0;
        outputs->left -= piece->size + lengths_size(piece->type, piece->count);
    }
}

void outputs_describe(const struct frame_outputs *outputs, struct typed_output *described)
{
    for (uint32_t i = 0; i < outputs->list.count; i++) {
        const struct frame_output *output = &outputs->list.at[i];
        const struct openzl_output *declared = &output->declared;
        uint64_t records = output->width ? declared->size / output->width : 0;
        described[i] =
            (struct typed_output){ .type = declared->type,
                                   .width = declared->type == THAW_OUTPUT_STRING ? 0 : output->width,
                                   .count = declared->type == THAW_OUTPUT_STRING ? declared->strings : records,
                                   .offset = outputs->at + output->offset,
                                   .size = declared->size + lengths_size(declared->type, declared->strings) };
    }
}
