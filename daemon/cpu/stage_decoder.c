/* An item with an output stage, a filter at each step. Its codec's work is an item of its own, from one of two buffers
 * into the other. Only the last step writes to the client's array, so a failed item leaves that alone. */
#include "daemon/cpu/decoder.h"
#include "daemon/cpu/filters.h"
#include "lib/base/bytes.h"

struct stage_decoder {
    struct decoder base;
    struct byte_buffer buffers[2];
    struct item codec;
    struct view bytes; /* as the steps so far have left them */
    uint32_t filters_done;
    bool has_begun, has_started_codec;
};

static struct stage_decoder *own(const struct decoder *base)
{
    return CONTAINER_OF(base, struct stage_decoder, base);
}

/* The buffer that does not hold the bytes. NULL without memory. */
static uint8_t *other_buffer(struct stage_decoder *decoder, uint64_t size)
{
    struct byte_buffer *buffer = &decoder->buffers[decoder->bytes.bytes == decoder->buffers[0].bytes];
    return byte_buffer_reserve(buffer, size) ? buffer->bytes : NULL;
}

/* The stored checksum follows the bytes. */
static enum thaw_status verify(enum thaw_filter_kind kind, const uint8_t *bytes, uint64_t size)
{
    uint32_t stored = (uint32_t)read_le(bytes + size, CHECK_BYTES);
    return check_passes(kind, filter_checksum(kind, bytes, size), stored) ? THAW_OK : THAW_E_CHECKSUM;
}

static enum thaw_status apply(struct stage_decoder *decoder, const struct item *item, const struct filter *filter)
{
    struct view from = decoder->bytes;
    uint64_t size = decoder->bytes.size = filter_output_size(filter, from.size);
    decoder->base.effort += size;
    if (filter_is_check(filter->kind))
        return item->flags & THAW_NO_CHECK ? THAW_OK : verify(filter->kind, from.bytes, size);
    uint8_t *to = other_buffer(decoder, size);
    if (!to)
        return THAW_E_NO_MEMORY;
    filter_apply(filter, from.bytes, from.size, to);
    decoder->bytes.bytes = to;
    return THAW_OK;
}

static enum thaw_status start_codec(struct stage_decoder *decoder, const struct item *item)
{
    decoder->has_started_codec = true;
    if (item->format == THAW_FORMAT_STORED)
        return THAW_OK;
    decoder->codec = (struct item){ .request = item->request,
                                    .input = decoder->bytes.bytes,
                                    .input_size = decoder->bytes.size,
                                    .output = other_buffer(decoder, item->room),
                                    .room = item->room,
                                    .dictionary = item->dictionary,
                                    .max_window = item->max_window,
                                    .flags = item->flags,
                                    .format = item->format,
                                    .element_size = item->element_size,
                                    .is_one_chunk = true };
    if (!decoder->codec.output)
        return THAW_E_NO_MEMORY;
    decoder->bytes = (struct view){ .bytes = decoder->codec.output, .size = item->room };
    decoder->base.inner = &decoder->codec;
    return THAW_OK;
}

static enum thaw_status end_codec(struct stage_decoder *decoder, struct item *item)
{
    const struct item *codec = decoder->base.inner;
    decoder->base.inner = NULL;
    item->detail = codec->detail;
    item->frames = codec->frames;
    return codec->status == THAW_OK && codec->size != codec->room ? THAW_E_CONTENT_SIZE : codec->status;
}

static enum thaw_status step(struct decoder *base)
{
    struct stage_decoder *decoder = own(base);
    struct item *item = base->cursor.item;
    const struct stage *stage = item->stage->shared;
    if (!decoder->has_begun)
        decoder->bytes = (struct view){ .bytes = item->input, .size = item->stage->input_size };
    decoder->has_begun = true;
    if (base->inner)
        return end_codec(decoder, item);
    if (decoder->filters_done == stage->filters_before_codec && !decoder->has_started_codec)
        return start_codec(decoder, item);
    if (decoder->filters_done < stage->filter_count)
        return apply(decoder, item, &stage->filters[decoder->filters_done++]);
    if (stage->box_bytes > 0)
        box_copy(&stage->box, decoder->bytes.bytes + item->stage->from, item->stage->to);
    item->consumed = item->input_size;
    item->size = stage->chunk_size;
    base->stops = true;
    return THAW_OK;
}

static void begin(struct decoder *base, enum thaw_format format)
{
    (void)format;
    own(base)->has_begun = own(base)->has_started_codec = false;
    own(base)->filters_done = 0;
}

static bool is_between_frames(const struct decoder *base)
{
    return base->stops;
}

static uint64_t memory(const struct decoder *base, bool touched_only)
{
    (void)touched_only;
    return own(base)->buffers[0].capacity + own(base)->buffers[1].capacity;
}

static void free_buffers(struct decoder *base)
{
    wiped_free(own(base)->buffers[0].bytes);
    wiped_free(own(base)->buffers[1].bytes);
}

const struct decoder_class stage_decoder_class = {
    .size = sizeof(struct stage_decoder),
    .begin = begin,
    .step = step,
    .is_between_frames = is_between_frames,
    .memory = memory,
    .free = free_buffers,
};
