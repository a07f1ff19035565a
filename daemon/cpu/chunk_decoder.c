/* Blosc and HDF5's two filters, a block at a time, through each codec's library.
 *
 * libblosc gets only the splits of its own codec. For a whole chunk it would take buffers and contexts from malloc,
 * which may hold another connection's bytes, and damage can make it copy from them. It also cannot read Blosc 2.
 *
 * A zlib split is an item of its own, so that it gets the Deflate decoder's verdicts. */
#include "daemon/cpu/decoder.h"
#include "daemon/cpu/filters.h"
#include "daemon/formats/chunk_reader.h"
#include "lib/base/bytes.h"

#include <blosc.h>
#include <lz4.h>
#include <snappy-c.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    BLOSC_UNSPLIT = 1 << 4
};

/* What makes a split a Blosc chunk of one block. */
struct blosc_prefix {
    uint8_t version, codec_version, flags, width;
    uint32_t content_size, block_size, chunk_size;
    uint32_t block_start, split_size;
};

struct chunk_decoder {
    struct decoder base;
    struct chunk_reader reader;
    struct chunk_unit unit;
    uint32_t splits_begun;         /* of the unit, if it is a block */
    struct byte_buffer buffers[2]; /* for a block between its filters, or one that a stream has no room for */
    ZSTD_DCtx *zstd;
    struct item zlib;
};

/* A private copy, with room for a blosc_prefix before it. */
struct coded {
    uint8_t *bytes;
    uint32_t size;
};

static struct chunk_decoder *own(const struct decoder *base)
{
    return CONTAINER_OF(base, struct chunk_decoder, base);
}

static enum thaw_status status_of(bool is_exact)
{
    return is_exact ? THAW_OK : THAW_E_CORRUPT;
}

static enum thaw_status decode_blosclz(struct coded coded, uint8_t *to, uint32_t size)
{
    const struct blosc_prefix prefix = { .version = BLOSC_VERSION_FORMAT,
                                         .codec_version = BLOSC_BLOSCLZ_VERSION_FORMAT,
                                         .flags = BLOSC_UNSPLIT,
                                         .width = 1,
                                         .content_size = size,
                                         .block_size = size,
                                         .chunk_size = (uint32_t)sizeof prefix + coded.size,
                                         .block_start = offsetof(struct blosc_prefix, split_size),
                                         .split_size = coded.size };
    return status_of(blosc_decompress_ctx(memcpy(coded.bytes - sizeof prefix, &prefix, sizeof prefix), to, size, 1) ==
                     (int)size);
}

static void start_zlib(struct chunk_decoder *decoder, struct chunk_split split, uint8_t *to, uint32_t size)
{
    const struct item *item = decoder->base.cursor.item;
    decoder->zlib = (struct item){ .request = item->request,
                                   .input = split.bytes,
                                   .input_size = split.size,
                                   .output = to,
                                   .room = size,
                                   .flags = item->flags,
                                   .format = THAW_FORMAT_ZLIB,
                                   .is_one_chunk = true };
    decoder->base.inner = &decoder->zlib;
}

static enum thaw_status end_zlib(struct chunk_decoder *decoder)
{
    const struct item *zlib = &decoder->zlib;
    decoder->base.inner = NULL;
    if (zlib->status == THAW_E_CHECKSUM || (zlib->status != THAW_OK && zlib->status < THAW_E_CORRUPT))
        return zlib->status;
    return status_of(zlib->status == THAW_OK && zlib->size == zlib->room && zlib->frames == 1);
}

static enum thaw_status decode_zstd(struct chunk_decoder *decoder, struct coded coded, uint8_t *to, uint32_t size)
{
    if (!decoder->zstd && !(decoder->zstd = wiped_zstd_new()))
        return THAW_E_NO_MEMORY;
    size_t result = ZSTD_decompressDCtx(decoder->zstd, to, size, coded.bytes, coded.size);
    return ZSTD_getErrorCode(result) == ZSTD_error_checksum_wrong ? THAW_E_CHECKSUM : status_of(result == size);
}

static enum thaw_status decode_split(struct chunk_decoder *decoder, enum chunk_codec codec, struct chunk_split split,
                                     uint8_t *to, uint32_t size)
{
    struct byte_buffer *copy = &decoder->base.input_copy;
    if (!byte_buffer_reserve(copy, sizeof(struct blosc_prefix) + split.size))
        return THAW_E_NO_MEMORY;
    struct coded coded = { memcpy(copy->bytes + sizeof(struct blosc_prefix), split.bytes, split.size), split.size };
    size_t produced = size;
    switch (codec) {
    case CHUNK_BLOSCLZ:
        return decode_blosclz(coded, to, size);
    case CHUNK_LZ4:
        return status_of(LZ4_decompress_safe((char *)coded.bytes, (char *)to, (int)coded.size, (int)size) == (int)size);
    case CHUNK_SNAPPY:
        return status_of(snappy_uncompress((char *)coded.bytes, coded.size, (char *)to, &produced) == SNAPPY_OK &&
                         produced == size);
    default:
        return decode_zstd(decoder, coded, to, size);
    }
}

/* Goes on with the block's splits, until they are all done or one has become an inner item. */
static enum thaw_status decode_splits(struct chunk_decoder *decoder, uint8_t *all)
{
    const struct chunk_unit *block = &decoder->unit;
    enum thaw_status status = THAW_OK;
    while (decoder->splits_begun < block->split_count && status == THAW_OK && !decoder->base.inner) {
        uint8_t *to = all + (uint64_t)decoder->splits_begun * block->split_size;
        struct chunk_split split = block->splits[decoder->splits_begun++];
        decoder->base.effort += split.size + HEADER_EFFORT;
        if (split.kind == SPLIT_FILLED)
            memset(to, split.byte, block->split_size);
        else if (split.kind == SPLIT_REPEATED)
            fill_with_copies(to, block->split_size, split.bytes, split.size);
        else if (block->codec == CHUNK_ZLIB)
            start_zlib(decoder, split, to, block->split_size);
        else
            status = decode_split(decoder, block->codec, split, to, block->split_size);
    }
    return status;
}

/* Where the block goes after this many of its filters. After the last, that is the room if it has space. NULL without
 * memory. */
static uint8_t *target_after(struct chunk_decoder *decoder, uint32_t filters)
{
    const struct item *item = decoder->base.cursor.item;
    struct byte_buffer *buffer = &decoder->buffers[filters % 2];
    if (filters == decoder->unit.filter_count && decoder->unit.size <= room_left(item))
        return item->output + item->size;
    return byte_buffer_reserve(buffer, decoder->unit.size) ? buffer->bytes : NULL;
}

static enum thaw_status decode_block(struct chunk_decoder *decoder)
{
    const struct chunk_unit *block = &decoder->unit;
    struct item *item = decoder->base.cursor.item;
    uint8_t *bytes = target_after(decoder, 0);
    enum thaw_status status = bytes ? decode_splits(decoder, bytes) : THAW_E_NO_MEMORY;
    if (status != THAW_OK || decoder->base.inner)
        return status;
    for (uint32_t i = 0; i < block->filter_count; i++) {
        uint8_t *to = target_after(decoder, i + 1);
        if (!to)
            return THAW_E_NO_MEMORY;
        filter_apply(&block->filters[i], bytes, block->size, to);
        bytes = to;
    }
    if (block->size <= room_left(item))
        item->size += block->size;
    else
        decoder->base.undelivered = (struct view){ .bytes = bytes, .size = block->size };
    chunk_reader_pass(&decoder->reader, &decoder->base.cursor, block);
    return THAW_OK;
}

static enum thaw_status step(struct decoder *base)
{
    struct chunk_decoder *decoder = own(base);
    struct item *item = base->cursor.item;
    const struct chunk_unit *unit = &decoder->unit;
    if (!base->inner)
        decoder->splits_begun = 0;
    enum thaw_status status =
        base->inner ? end_zlib(decoder) : chunk_reader_next(&decoder->reader, &base->cursor, &decoder->unit);
    if (status != THAW_OK)
        return status;
    if (unit->kind == CHUNK_BLOCK)
        return decode_block(decoder);
    item->frames += unit->kind == CHUNK_END;
    base->stops = unit->kind == CHUNK_INPUT_END;
    bool overflows = unit->kind == CHUNK_START && !item->feed && decoder->reader.content_size > room_left(item);
    return overflows ? THAW_E_NO_ROOM : THAW_OK;
}

static void begin(struct decoder *base, enum thaw_format format)
{
    own(base)->reader = (struct chunk_reader){ .format = format };
}

static bool is_between_frames(const struct decoder *base)
{
    return !own(base)->reader.in_chunk;
}

static uint64_t memory(const struct decoder *base, bool touched_only)
{
    (void)touched_only;
    return own(base)->buffers[0].capacity + own(base)->buffers[1].capacity + ZSTD_sizeof_DCtx(own(base)->zstd);
}

static void free_libraries(struct decoder *base)
{
    wiped_free(own(base)->buffers[0].bytes);
    wiped_free(own(base)->buffers[1].bytes);
    ZSTD_freeDCtx(own(base)->zstd);
}

/* Only Blosc's chunks may follow one another. */
static bool find_piece(const struct decoder *base, struct view input, struct piece *piece)
{
    struct blosc_header header;
    if (own(base)->reader.format != THAW_FORMAT_BLOSC || !is_between_frames(base) ||
        blosc_read_header(input.bytes, input.size, &header) != THAW_OK)
        return false;
    piece->input_size = header.chunk_size;
    piece->output_bound = header.content_size;
    piece->is_exact = true;
    return header.chunk_size <= input.size;
}

const struct decoder_class chunk_decoder_class = {
    .size = sizeof(struct chunk_decoder),
    .begin = begin,
    .step = step,
    .is_between_frames = is_between_frames,
    .memory = memory,
    .free = free_libraries,
    .find_piece = find_piece,
};
