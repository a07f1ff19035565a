/* Blosc and HDF5's two filters, a block at a time, through each codec's library.
 *
 * libblosc gets only the splits of its own codec. For a whole chunk it would take buffers and contexts from malloc,
 * which may hold another connection's bytes, and damage can make it copy from them. It also cannot read Blosc 2. */
#include "daemon/cpu/decoder.h"
#include "daemon/cpu/filters.h"
#include "daemon/formats/chunk_reader.h"
#include "daemon/formats/deflate_wrapper.h"
#include "lib/base/bytes.h"

#include <blosc.h>
#include <isa-l/igzip_lib.h>
#include <libdeflate.h>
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
    struct byte_buffer buffers[2]; /* for a block between its filters, or one that a stream has no room for */
    ZSTD_DCtx *zstd;
    struct libdeflate_decompressor *deflate;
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

static enum thaw_status decode_zlib(struct chunk_decoder *decoder, struct coded coded, uint8_t *to, uint32_t size)
{
    if (!decoder->deflate && !(decoder->deflate = wiped_libdeflate_new()))
        return THAW_E_NO_MEMORY;
    size_t body = zlib_body_size(coded.bytes, coded.size), consumed = 0;
    if (body == 0 ||
        libdeflate_deflate_decompress_ex(decoder->deflate, coded.bytes + ZLIB_HEADER_BYTES, body, to, size, &consumed,
                                         NULL) != LIBDEFLATE_SUCCESS ||
        consumed != body)
        return THAW_E_CORRUPT;
    return check_trailer(THAW_FORMAT_ZLIB, decoder->base.cursor.item,
                         trailer_at(THAW_FORMAT_ZLIB, coded.bytes + ZLIB_HEADER_BYTES + body),
                         (struct member_sum){ size, isal_adler32(1, to, size) });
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
    case CHUNK_ZLIB:
        return decode_zlib(decoder, coded, to, size);
    default:
        return decode_zstd(decoder, coded, to, size);
    }
}

static void repeat(struct chunk_split split, uint8_t *to, uint64_t size)
{
    memcpy(to, split.bytes, split.size);
    for (uint64_t done = split.size; done < size; done *= 2)
        memcpy(to + done, to, min_u64(done, size - done));
}

static enum thaw_status decode_splits(struct chunk_decoder *decoder, const struct chunk_unit *block, uint8_t *to)
{
    enum thaw_status status = THAW_OK;
    for (uint32_t i = 0; i < block->split_count && status == THAW_OK; i++, to += block->split_size) {
        struct chunk_split split = block->splits[i];
        if (split.kind == SPLIT_FILLED)
            memset(to, split.byte, block->split_size);
        else if (split.kind == SPLIT_REPEATED)
            repeat(split, to, block->split_size);
        else
            status = decode_split(decoder, block->codec, split, to, block->split_size);
    }
    decoder->base.effort += block->input_size + (uint64_t)block->split_count * HEADER_EFFORT;
    return status;
}

/* The codec is step 0, and each filter another. The last step writes to the room, if that has space. */
static enum thaw_status decode_block(struct chunk_decoder *decoder, struct item *item, const struct chunk_unit *block)
{
    bool fits = block->size <= room_left(item);
    uint8_t *bytes = NULL;
    for (uint32_t step = 0; step <= block->filter_count; step++) {
        struct byte_buffer *buffer = &decoder->buffers[step % 2];
        bool goes_to_room = fits && step == block->filter_count;
        if (!goes_to_room && !byte_buffer_reserve(buffer, block->size))
            return THAW_E_NO_MEMORY;
        uint8_t *to = goes_to_room ? item->output + item->size : buffer->bytes;
        enum thaw_status status = step == 0 ? decode_splits(decoder, block, to) : THAW_OK;
        if (status != THAW_OK)
            return status;
        if (step > 0)
            filter_apply(&block->filters[step - 1], bytes, block->size, to);
        bytes = to;
    }
    if (fits)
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
    struct chunk_unit unit;
    enum thaw_status status = chunk_reader_next(&decoder->reader, &base->cursor, &unit);
    if (status != THAW_OK)
        return status;
    if (unit.kind == CHUNK_BLOCK)
        return decode_block(decoder, item, &unit);
    item->frames += unit.kind == CHUNK_END;
    base->stops = unit.kind == CHUNK_INPUT_END;
    return unit.kind == CHUNK_START && !item->feed && decoder->reader.content_size > room_left(item) ? THAW_E_NO_ROOM
                                                                                                     : THAW_OK;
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
    libdeflate_free_decompressor(own(base)->deflate);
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
