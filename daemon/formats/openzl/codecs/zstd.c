/* One zstd frame, which the codec of that format decodes. */
#include "daemon/formats/openzl/bundle.h"
#include "daemon/formats/openzl/codecs.h"

#include <string.h>

#define OUTPUT_ALIGNMENT BUFFER_ALIGNMENT /* bit readers load whole sectors, so no two frames share one */
#define LARGEST_CHECKED (128 * MIB)       /* the frame's own checksum is serial, and takes an H100 0.3 s for this */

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

static void add_frame(const struct node *node, const struct zstd_frame_header *frame, struct payload blocks)
{
    struct chunk *chunk = node->chunk;
    struct zstd_codec *zstd = &chunk->shared->zstd;
    struct memory *dictionary = node->dictionary == NO_DICTIONARY ? NULL : bundled_dictionary(node);
    uint64_t wanted_id = 0;
    if (!require(node, VECTOR_RESERVE(chunk->shared->zstd_frames, 1), THAW_E_NO_MEMORY))
        return;
    VECTOR_NEXT(chunk->shared->zstd_frames) =
        (struct openzl_zstd_frame){ chunk->index, node->id, (uint32_t)frame->content_size };

    /* The frame cannot be cut, so it has a budget of its own, and the chunk is charged what it took. */
    struct budget cost = { .limit = { .memory = LARGEST_BUFFER * 2 },
                           .execution = chunk->budget->execution,
                           .walk_limit = walk_limit_of(chunk) };
    lz_open_slice(&zstd->lz, &cost, frame->content_size);
    enum thaw_status status = zstd_check_dictionary(frame, dictionary, &wanted_id);
    if (status == THAW_OK)
        status = zstd_add_frame(zstd, frame, dictionary, blocks, !(chunk->item->flags & THAW_NO_CHECK));
    lz_close_slice(&zstd->lz, OUTPUT_ALIGNMENT);
    if (status == THAW_OK && cost.used.output != frame->content_size)
        status = THAW_E_CONTENT_SIZE;
    bool is_misframed = status == THAW_E_TRUNCATED || status == THAW_E_TRAILING_DATA;
    if (require(node, status == THAW_OK, is_misframed ? THAW_E_CODEC_DATA : status))
        charge_scratch(node, 1, cost.used.memory - cost.used.output + OUTPUT_ALIGNMENT);
    else if (wanted_id)
        chunk->detail = wanted_id;
}

void plan_zstd(struct node *node)
{
    struct shared *shared = node->chunk->shared;
    struct openzl_reader input = { .bytes = node->in->host, .size = node->in->size };
    struct zstd_frame_header frame = { 0 };
    struct payload bytes = { node->in->host, node->in->input_at, node->in->size };
    if (!read_header(node, &input, &frame) ||
        !require(node, node->in->stored || upload(&shared->zstd.lz.input, NULL, &bytes), THAW_E_NO_MEMORY))
        return;
    uint32_t out = lz_output_size(&shared->zstd.lz), header_size = (uint32_t)input.at;
    add_frame(node, &frame,
              (struct payload){ bytes.host + header_size, bytes.at + header_size, bytes.size - header_size });
    struct value all = { .bytes = shared->buffers.zstd_output, .root = shared->buffers.zstd_output };
    node->out[0] = alias_of(node, &all, THAW_OUTPUT_SERIAL, 1, out, (uint32_t)frame.content_size);
}
