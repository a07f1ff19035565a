/* Joins, cuts and dispatches ranges of buffers. */
#include "daemon/formats/openzl/codecs/segments.h"

#include "daemon/formats/openzl/sums.h"

#include <stdlib.h>

#define MOST_SOURCES 65535
#define LEAST_TAG_TILE 64
#define SHORT_TAG_TILE 8192
#define COUNTS_PER_TAG 4 /* at most, which trades the table of counts against the length of a lane's work */

/* An input that only its own kernels have touched is written in its place, so that the join launches nothing. */
static void join_in_place(struct node *node, enum thaw_output_type type, uint32_t width)
{
    struct plan *plan = node->chunk->plan;
    uint64_t size = 0;
    for (uint32_t i = 0; i < node->input_count && require_shape(node, node->in[i].width == width); i++) {
        const struct value *input = &node->in[i];
        if (input->movable && size % QUAD_BYTES == 0) {
            struct buffer *root = plan_buffer(plan, input->root);
            root->kind = BUFFER_ALIAS;
            root->parent = node->joined;
            root->offset_in_parent = size;
        } else if (charge_scratch(node, 1, input->size)) {
            copy_into(node, input->bytes, input->size, node->joined, (uint32_t)size);
        }
        size += input->size;
    }
    if (!is_sound(node))
        return;
    plan_buffer(plan, node->joined)->shape = (struct shape){ type, width, size / width, false };
    node->out[0] = (struct value){ .type = type,
                                   .width = width,
                                   .count = (uint32_t)(size / width),
                                   .size = (uint32_t)size,
                                   .bytes = node->joined,
                                   .root = node->joined,
                                   .movable = true };
}

static void plan_splitn(struct node *node, enum thaw_output_type type)
{
    uint64_t width = node->input_count ? node->in->width : node->header.size ? reader_varint(&node->header) : 1;
    bool valid = type == THAW_OUTPUT_STRUCT    ? width >= 1 && width <= UINT32_MAX
                 : type == THAW_OUTPUT_NUMERIC ? is_numeric_width(width)
                                               : width == 1;
    if ((node->input_count > 0 || require_header(node, valid)) && width > 0)
        join_in_place(node, type, (uint32_t)width);
}

void plan_splitn_serial(struct node *node)
{
    plan_splitn(node, THAW_OUTPUT_SERIAL);
}

void plan_splitn_struct(struct node *node)
{
    plan_splitn(node, THAW_OUTPUT_STRUCT);
}

void plan_splitn_numbers(struct node *node)
{
    plan_splitn(node, THAW_OUTPUT_NUMERIC);
}

void plan_concat(struct node *node)
{
    const struct value *counts = &node->in[0], *whole = &node->in[1];
    uint32_t taken = 0;
    for (size_t i = 0; i < node->output_count && require_shape(node, counts->count == node->output_count); i++) {
        uint32_t count = (uint32_t)read_le(counts->host + i * counts->width, sizeof count);
        if (require_shape(node, count <= whole->count - taken))
            node->out[i] = alias_of(node, whole, whole->type, whole->width, taken * whole->width, count);
        taken += count;
    }
    require_shape(node, taken == whole->count);
}

struct value join_bytes(const struct node *node, const struct value *sources, uint32_t count)
{
    uint64_t size = 0;
    for (uint32_t i = 0; i < count; i++)
        size += sources[i].size;
    struct value joined = new_value(node, THAW_OUTPUT_SERIAL, 1, size);
    for (uint32_t i = 0, at = 0; i < count; at += sources[i++].size)
        copy_into(node, sources[i].bytes, sources[i].size, joined.bytes, at);
    return joined;
}

/* Gives the number of elements in them all. */
static buffer_index list_source_starts(const struct node *node, const struct value *sources, uint32_t count,
                                       uint64_t *total)
{
    uint32_t *starts = calloc(count + 1, sizeof *starts);
    *total = 0;
    if (!starts) {
        require(node, false, THAW_E_NO_MEMORY);
        return node->chunk->fault;
    }
    for (uint32_t i = 0; i < count; *total += sources[i++].count)
        starts[i] = (uint32_t)*total;
    buffer_index table = new_table(node, starts, (count + 1) * sizeof *starts);
    free(starts);
    return table;
}

static uint32_t tag_tile_for(const struct node *node, uint32_t sources)
{
    uint64_t tile = round_up(max_u64(sources / COUNTS_PER_TAG, LEAST_TAG_TILE), OPENZL_PLACES_AT_ONCE);
    return (uint32_t)(node->chunk->budget->short_loops ? min_u64(tile, SHORT_TAG_TILE) : tile);
}

struct value place_segments(const struct node *node, const struct value *tags, const struct value *sizes,
                            const struct value *sources, uint32_t count)
{
    uint32_t tile = tag_tile_for(node, count), tiles = (uint32_t)divide_up(tags->count, tile);
    uint64_t total;
    buffer_index source_starts = list_source_starts(node, sources, count, &total),
                 weights = sizes ? sizes->bytes : tags->bytes;
    struct parameters parameters = PARAMETERS(tags->width, tags->count, count, tile, sizes ? sizes->width : 0);
    require_shape(node, sizes ? sizes->count == tags->count && (tags->count > 0 || total == 0) : tags->count == total);
    struct value counts = new_value(node, THAW_OUTPUT_NUMERIC, sizeof(uint32_t), (uint64_t)count * tiles);
    launch(node, KERNEL_OPENZL_COUNT_TAGS, tiles, BUFFERS(tags->bytes, weights), BUFFERS(counts.bytes), parameters);
    struct value cursors = running_sums(node, &counts, sizes_totalling(total));
    struct value places =
        words_in(new_scratch(node, sizeof(uint32_t), round_up(tags->count, OPENZL_PLACES_AT_ONCE)), tags->count);
    launch(node, KERNEL_OPENZL_RANK_TAGS, tiles, BUFFERS(tags->bytes, weights, source_starts, cursors.bytes),
           BUFFERS(cursors.bytes, places.bytes), parameters);
    return places;
}

struct value gather_segments(const struct node *node, buffer_index source, const struct value *places,
                             const struct value *sizes, uint64_t size)
{
    struct value output = new_value(node, THAW_OUTPUT_SERIAL, 1, size);
    struct value starts = running_sums(node, sizes, sizes_totalling(size));
    launch(node, KERNEL_OPENZL_GATHER, divide_up(output.size, QUAD_BYTES), BUFFERS(source, places->bytes, starts.bytes),
           BUFFERS(output.bytes), PARAMETERS(places->count, output.size));
    return output;
}

void plan_dispatch_by_tag(struct node *node)
{
    const struct value *tags = &node->in[0], *sizes = &node->in[1], *sources = &node->in[2];
    uint32_t count = node->input_count - 2;
    if (!require_shape(node, tags->width <= sizeof(uint16_t) && count <= MOST_SOURCES))
        return;
    struct value joined = join_bytes(node, sources, count);
    struct value places = place_segments(node, tags, sizes, sources, count);
    node->out[0] = gather_segments(node, joined.bytes, &places, sizes, joined.size);
}
