#include "daemon/formats/openzl/embedded.h"

#include "daemon/formats/openzl/bundle.h"
#include "daemon/formats/openzl/planner.h"
#include "daemon/formats/streams.h"

#include <stdlib.h>
#include <string.h>

#define OUTPUT_ALIGNMENT BUFFER_ALIGNMENT /* bit readers load whole sectors, so no two frames share one */
#define LARGEST_CHECKED (128 * MIB)       /* the frame's own checksum is serial, and takes an H100 0.3 s for this */

static const struct transform end_zstd = { "zstd", KERNEL_OPENZL_END_ZSTD, NULL };

bool embedded_init(struct embedded_frames *embedded)
{
    struct planner *zstd = zstd_planner_class.create();
    embedded->zstd = zstd ? CONTAINER_OF(zstd, struct zstd_planner, planner) : NULL;
    return zstd;
}

void embedded_clear(struct embedded_frames *embedded)
{
    zstd_planner_class.clear(&embedded->zstd->planner);
    embedded->frames.count = embedded->dictionaries.count = 0;
    embedded->memory = 0;
}

void embedded_free(struct embedded_frames *embedded)
{
    zstd_planner_class.destroy(&embedded->zstd->planner);
    free(embedded->frames.at);
    free(embedded->dictionaries.at);
}

#define COUNTERS_OF(embedded, zstd, of)                                                                                \
    {                                                                                                                  \
        of(embedded)->frames.count, of(embedded)->dictionaries.count, of(zstd)->input.ranges.list.count,               \
            of(zstd)->input.ranges.end, of(zstd)->literals_sections.count, of(zstd)->sequences_sections.count,         \
            of(zstd)->blocks.count, of(zstd)->slices.count, of(zstd)->literal_bytes, of(zstd)->sequence_bytes,         \
            of(zstd)->output_bytes, of(zstd)->frames.count, of(zstd)->parts.count, of(zstd)->lz.frames.count,          \
            of(zstd)->lz.chased.count, of(zstd)->lz.pages.count, of(zstd)->lz.chase_tiles, of(zstd)->lz.chased_spans   \
    }

struct embedded_mark embedded_mark(const struct embedded_frames *embedded)
{
    const struct ranges *uploads = &embedded->zstd->input.ranges;
    return (struct embedded_mark){ COUNTERS_OF(embedded, embedded->zstd, ),
                                   uploads->list.count ? VECTOR_LAST(uploads->list).size : 0, embedded->memory };
}

void embedded_rewind(struct embedded_frames *embedded, const struct embedded_mark *mark)
{
    struct zstd_planner *zstd = embedded->zstd;
    uint32_t *const counters[EMBEDDED_COUNTERS] = COUNTERS_OF(embedded, zstd, &);
    for (size_t i = 0; i < EMBEDDED_COUNTERS; i++)
        *counters[i] = mark->counters[i];
    if (zstd->input.ranges.list.count > 0)
        VECTOR_LAST(zstd->input.ranges.list).size = mark->last_upload_size;
    zstd->dictionary = zstd->lz.dictionary = NULL;
    embedded->memory = mark->memory;
}

bool embedded_upload(struct embedded_frames *embedded, struct memory *memory, const uint8_t *bytes, uint32_t size,
                     uint32_t *at)
{
    struct budget cost = { 0 };
    struct payload payload = { bytes, 0, size };
    bool uploaded = upload(&embedded->zstd->input, &cost, memory, &payload);
    embedded->memory += cost.used.memory;
    *at = payload.at;
    return uploaded;
}

/* The input is an element width of 1, then a frame without its magic number. */
static bool read_header(const struct node *node, struct openzl_reader *input, struct zstd_frame_header *frame)
{
    uint8_t header[ZSTD_LONGEST_FRAME_HEADER] = { 0x28, 0xB5, 0x2F, 0xFD };
    uint64_t width = reader_varint(input), size = min_u64(reader_left(input), sizeof header - ZSTD_MAGIC_BYTES);
    memcpy(header + ZSTD_MAGIC_BYTES, input->bytes + input->at, size);
    if (!require(node,
                 width == 1 && zstd_read_frame_header(header, ZSTD_MAGIC_BYTES + size, frame) == THAW_OK &&
                     frame->has_content_size,
                 THAW_E_CODEC_DATA))
        return false;
    reader_skip(input, frame->size - ZSTD_MAGIC_BYTES);
    frame->window = min_u64(frame->window, frame->content_size);
    bool checked = frame->has_checksum && !(node->chunk->item->flags & THAW_NO_CHECK);
    return charge_scratch(node, 1, frame->content_size) &&
           require(node, !checked || frame->content_size <= LARGEST_CHECKED, THAW_E_LONG_BITSTREAM);
}

static void add_frame(const struct node *node, struct item *item, const struct zstd_frame_header *frame, uint32_t at)
{
    struct chunk *chunk = node->chunk;
    struct embedded_frames *embedded = &chunk->planner->embedded;
    struct budget cost = { .limit = { .memory = UINT64_MAX },
                           .execution = chunk->budget->execution,
                           .walk_limit = walk_limit_of(chunk) };
    if (!require(node, VECTOR_RESERVE(embedded->frames, 1) && VECTOR_RESERVE(embedded->dictionaries, 1),
                 THAW_E_NO_MEMORY))
        return;
    VECTOR_NEXT(embedded->frames) = (struct openzl_zstd_frame){ chunk->index, node->id, (uint32_t)frame->content_size };
    VECTOR_NEXT(embedded->dictionaries).memory = item->dictionary;
    enum thaw_status status = zstd_add_blocks(embedded->zstd, &cost, item, frame, at);
    bool is_misframed = status == THAW_E_TRUNCATED || status == THAW_E_TRAILING_DATA;
    if (require(node, status == THAW_OK, is_misframed ? THAW_E_CODEC_DATA : status))
        charge_scratch(node, 1, cost.used.memory - cost.used.output + OUTPUT_ALIGNMENT);
    else if (item->detail)
        chunk->detail = item->detail;
}

void plan_zstd(struct node *node)
{
    struct embedded_frames *embedded = &node->chunk->planner->embedded;
    struct openzl_reader input = { .bytes = node->in->host, .size = node->in->size };
    struct zstd_frame_header frame = { 0 };
    uint32_t at = node->in->input_at;
    if (!read_header(node, &input, &frame) ||
        !require(node, node->in->stored || embedded_upload(embedded, NULL, input.bytes, node->in->size, &at),
                 THAW_E_NO_MEMORY))
        return;
    struct item item = { .input = input.bytes + input.at,
                         .input_size = reader_left(&input),
                         .room = frame.content_size,
                         .max_window = UINT64_MAX,
                         .flags = node->chunk->item->flags,
                         .dictionary = node->dictionary == NO_DICTIONARY ? NULL : bundled_dictionary(node) };
    uint32_t out = embedded->zstd->output_bytes = (uint32_t)round_up(embedded->zstd->output_bytes, OUTPUT_ALIGNMENT);
    add_frame(node, &item, &frame, at + (uint32_t)input.at);
    struct value all = { .bytes = embedded->output, .root = embedded->output };
    node->out[0] = alias_of(node, &all, THAW_OUTPUT_SERIAL, 1, out, (uint32_t)frame.content_size);
}

void embedded_seal(struct embedded_frames *embedded, struct plan *plan, buffer_index input, buffer_index faults)
{
    run_index first = { plan->runs.count };
    plan_buffer(plan, input)->shape = shape_of_bytes(embedded->zstd->input.ranges.end);
    plan_buffer(plan, embedded->output)->shape = shape_of_bytes(embedded->zstd->output_bytes);
    if (embedded->frames.count == 0)
        return;
    buffer_index results = zstd_add_runs(embedded->zstd, plan, input, embedded->output);
    buffer_index frames = ADD_TABLE(plan, "embedded frames", embedded->frames, false);
    plan_add_run(plan, (struct run){ .transform = &end_zstd, .elements = embedded->frames.count },
                 BUFFERS(faults, frames, results, embedded->output), BUFFERS(embedded->output));
    plan_hoist_runs(plan, first);
}

static uint32_t first_frame_of(const struct embedded_frames *embedded, uint32_t chunk)
{
    uint32_t low = 0;
    for (uint32_t high = embedded->frames.count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (embedded->frames.at[middle].chunk < chunk)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A frame whose dictionary finds no room is not executed, so each needs its turn even after one has failed. */
enum thaw_status embedded_resume(struct embedded_frames *embedded, uint32_t chunk, struct residency *residency)
{
    enum thaw_status status = THAW_OK;
    for (uint32_t i = first_frame_of(embedded, chunk);
         i < embedded->frames.count && embedded->frames.at[i].chunk == chunk; i++) {
        struct item item = { .dictionary = embedded->dictionaries.at[i].memory };
        struct slice slice = { .item = &item, .first_part = i, .part_count = 1 };
        if (zstd_resume(&embedded->zstd->planner, &slice, residency) != THAW_OK)
            status = THAW_E_DEVICE_MEMORY;
    }
    return status;
}
