#include "daemon/formats/chunk_reader.h"

#include "lib/base/bytes.h"
#include "lib/framing/zstd_headers.h"

#define PLAIN_BLOCK (256 * KIB)   /* a chunk without blocks of its own is cut into blocks of this size */
#define LONGEST_PADDING (4 * KIB) /* that one step passes */

/* One work-group decodes a split. */
#define SERIAL_NS_PER_BYTE 1

enum {
    BITS = 8,
    RUN_OF_ONE_BYTE = 1 << 0 /* in the byte after a negative size */
};

/* A stream holds a whole chunk or block at once, so the largest window limits their size. */
static enum thaw_status admit_size(struct item *item, uint64_t size)
{
    if (!item->feed || size <= item->max_window)
        return THAW_OK;
    item->detail = size;
    return THAW_E_WINDOW;
}

static void begin_block(struct chunk_unit *unit, uint64_t size, uint32_t split_count, enum chunk_codec codec)
{
    unit->kind = CHUNK_BLOCK;
    unit->size = (uint32_t)size;
    unit->split_count = split_count;
    unit->split_size = unit->size / split_count;
    unit->codec = codec;
    unit->is_in_view = true;
    unit->filter_count = unit->input_size = 0;
}

static void add_filter(struct chunk_unit *unit, enum thaw_filter_kind kind, uint32_t width)
{
    unit->filters[unit->filter_count++] = (struct filter){ .kind = kind, .width = width, .block_size = unit->size };
}

/* Bytes that would not get smaller are stored as they are. */
static struct chunk_split split_of(const struct chunk_unit *unit, const uint8_t *bytes, uint64_t size)
{
    return (struct chunk_split){ bytes, (uint32_t)size, size == unit->split_size ? SPLIT_REPEATED : SPLIT_CODED, 0 };
}

/* ---- Blosc. */

static enum thaw_status start_blosc(struct chunk_reader *reader, struct cursor *cursor)
{
    struct blosc_header *header = &reader->blosc;
    for (;;) {
        struct view view = cursor_view(cursor);
        enum thaw_status status = blosc_read_header(view.bytes, view.size, header);
        reader->content_size = header->content_size;
        if (status == THAW_OK)
            return admit_size(cursor->item, header->chunk_size);
        if (status != THAW_E_TRUNCATED || (status = cursor_need(cursor, header->size)) != THAW_OK)
            return status == THAW_E_UNKNOWN_FORMAT ? cursor_refuse_format(cursor) : status;
    }
}

static void read_plain_block(const struct chunk_reader *reader, const uint8_t *chunk, struct chunk_unit *unit)
{
    static const uint8_t nans[] = { 0, 0, 0xC0, 0x7F, 0, 0, 0, 0, 0, 0, 0xF8, 0x7F }; /* a float, then a double */
    const struct blosc_header *header = &reader->blosc;
    uint64_t step = header->layout == BLOSC_REPEATED ? round_up(PLAIN_BLOCK, header->width) : PLAIN_BLOCK;
    begin_block(unit, min_u64(reader->content_size - reader->content_done, step), 1, NO_CODEC);
    struct chunk_split split = { chunk + header->size, header->width, SPLIT_REPEATED, 0 };
    if (header->layout == BLOSC_STORED)
        split = split_of(unit, split.bytes + reader->content_done, unit->size);
    else if (header->layout == BLOSC_ZEROS)
        split = (struct chunk_split){ .kind = SPLIT_FILLED };
    else if (header->layout == BLOSC_NANS)
        split.bytes = header->width == sizeof(float) ? nans : nans + sizeof(float);
    unit->is_in_view = header->layout != BLOSC_NANS;
    unit->splits[0] = split;
}

static uint64_t start_of_block(const struct blosc_header *header, const uint8_t *chunk, uint64_t index)
{
    return index < header->block_count ? read_le(chunk + header->size + index * CHUNK_SIZE_BYTES, CHUNK_SIZE_BYTES)
                                       : header->chunk_size;
}

/* In Blosc 2, a size of 0 or less stands for a run of the byte that is its negation. */
static bool read_splits(const struct blosc_header *header, const uint8_t *chunk, uint64_t start,
                        struct chunk_unit *unit)
{
    uint64_t at = start;
    for (uint32_t i = 0; i < unit->split_count; i++) {
        if (at + CHUNK_SIZE_BYTES > header->chunk_size)
            return false;
        int32_t size = (int32_t)read_le(chunk + at, CHUNK_SIZE_BYTES);
        const uint8_t *bytes = chunk + (at += CHUNK_SIZE_BYTES);
        at += size < 0 ? 1 : (uint32_t)size;
        if (at > header->chunk_size || (size <= 0 && header->is_blosc1) ||
            (size < 0 && (size < -UINT8_MAX || !(read_le(bytes, 1) & RUN_OF_ONE_BYTE))))
            return false;
        unit->splits[i] = size > 0 ? split_of(unit, bytes, (uint32_t)size)
                                   : (struct chunk_split){ .kind = SPLIT_FILLED, .byte = (uint8_t)-size };
    }
    unit->input_size = (uint32_t)(at - start);
    return true;
}

/* A block of variable size begins with its decoded size, and ends where the next one starts. */
static bool read_variable_block(const struct chunk_reader *reader, const uint8_t *chunk, uint64_t start,
                                struct chunk_unit *unit)
{
    const struct blosc_header *header = &reader->blosc;
    uint64_t end = start_of_block(header, chunk, reader->blocks_done + 1);
    uint64_t left = reader->content_size - reader->content_done;
    if (end > header->chunk_size || start + CHUNK_SIZE_BYTES >= end)
        return false;
    begin_block(unit, read_le(chunk + start, CHUNK_SIZE_BYTES), 1, header->codec);
    unit->input_size = (uint32_t)(end - start);
    unit->splits[0] = split_of(unit, chunk + start + CHUNK_SIZE_BYTES, unit->input_size - CHUNK_SIZE_BYTES);
    return reader->blocks_done + 1 == header->block_count ? unit->size == left : unit->size > 0 && unit->size < left;
}

static enum thaw_status read_blosc_block(const struct chunk_reader *reader, const uint8_t *chunk,
                                         struct chunk_unit *unit)
{
    const struct blosc_header *header = &reader->blosc;
    uint64_t start = start_of_block(header, chunk, reader->blocks_done);
    uint64_t first_start = header->size + (uint64_t)header->block_count * CHUNK_SIZE_BYTES;
    uint64_t size = min_u64(header->block_size, reader->content_size - reader->content_done);
    begin_block(unit, size, header->splits && size == header->block_size ? header->width : 1, header->codec);
    bool is_sound = header->layout == BLOSC_BLOCKS ? read_splits(header, chunk, start, unit)
                                                   : read_variable_block(reader, chunk, start, unit);

    /* Blocks that shared their bytes could make the work grow with the square of the input. */
    if (!is_sound || start < first_start || reader->input_done + unit->input_size > header->chunk_size - first_start)
        return THAW_E_BLOCK;

    /* Blosc 1 is_bitshuffle a block's bits only if it has a multiple of eight elements. */
    for (uint32_t i = 0; i < header->filter_count; i++)
        if (header->filters[i].kind == THAW_FILTER_UNSHUFFLE || !header->is_blosc1 ||
            unit->size / header->width % BITS == 0)
            add_filter(unit, (enum thaw_filter_kind)header->filters[i].kind, header->filters[i].width);
    return THAW_OK;
}

static enum thaw_status next_in_blosc(const struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit)
{
    const struct blosc_header *header = &reader->blosc;
    enum thaw_status status = cursor_need(cursor, header->chunk_size);
    if (status != THAW_OK)
        return status;
    if (reader->content_done == reader->content_size)
        cursor_pass(cursor, header->chunk_size);
    else if (header->layout == BLOSC_BLOCKS || header->layout == BLOSC_VARIABLE_BLOCKS)
        return read_blosc_block(reader, cursor_view(cursor).bytes, unit);
    else
        read_plain_block(reader, cursor_view(cursor).bytes, unit);
    return THAW_OK;
}

/* Some writers leave zeros after a chunk. */
static bool pass_padding(struct cursor *cursor)
{
    struct view view = cursor_view(cursor);
    uint64_t zeros = 0;
    while (zeros < min_u64(view.size, LONGEST_PADDING) && view.bytes[zeros] == 0)
        zeros++;
    if (zeros > 0)
        cursor_pass(cursor, zeros);
    return zeros > 0;
}

/* ---- HDF5. Each block follows its coded size. */

static enum thaw_status start_hdf5(struct chunk_reader *reader, struct cursor *cursor)
{
    struct hdf5_header *header = &reader->hdf5;
    uint32_t width = cursor->item->element_size;
    enum thaw_status status = cursor->past_first_frame ? THAW_E_TRAILING_DATA : cursor_need(cursor, HDF5_HEADER_BYTES);
    if (status != THAW_OK || (status = hdf5_read_header(cursor_view(cursor).bytes, HDF5_HEADER_BYTES, header)))
        return status;
    if (reader->format == THAW_FORMAT_HDF5_BITSHUFFLE &&
        (header->content_size % width != 0 || header->block_size % (BITS * width) != 0))
        return THAW_E_FRAME_HEADER;
    reader->content_size = header->content_size;
    cursor_pass(cursor, HDF5_HEADER_BYTES);
    return THAW_OK;
}

/* Bitshuffle's blocks hold multiples of eight elements. Any elements that are left follow them, unchanged. */
static enum thaw_status read_last_elements(struct cursor *cursor, uint64_t size, struct chunk_unit *unit)
{
    enum thaw_status status = cursor_need(cursor, size);
    begin_block(unit, size, 1, NO_CODEC);
    unit->input_size = unit->size;
    unit->splits[0] = split_of(unit, cursor_view(cursor).bytes, size);
    return status;
}

static enum thaw_status next_in_hdf5(const struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit)
{
    bool is_bitshuffle = reader->format == THAW_FORMAT_HDF5_BITSHUFFLE;
    uint64_t left = reader->content_size - reader->content_done;
    uint64_t granule = is_bitshuffle ? BITS * cursor->item->element_size : 1;
    if (left < granule)
        return left > 0 ? read_last_elements(cursor, left, unit) : THAW_OK;
    begin_block(unit, min_u64(reader->hdf5.block_size, left - left % granule), 1, CHUNK_LZ4);
    enum thaw_status status = admit_size(cursor->item, unit->size);
    if (status != THAW_OK || (status = cursor_need(cursor, CHUNK_SIZE_BYTES)) != THAW_OK)
        return status;
    uint64_t size = read_be(cursor_view(cursor).bytes, CHUNK_SIZE_BYTES);
    if (size == 0 || size > unit->size + unit->size / 128 + KIB) /* more than either codec makes of anything */
        return THAW_E_BLOCK;
    unit->input_size = CHUNK_SIZE_BYTES + (uint32_t)size;
    if ((status = cursor_need(cursor, unit->input_size)) != THAW_OK)
        return status;
    const uint8_t *bytes = cursor_view(cursor).bytes + CHUNK_SIZE_BYTES;
    unit->splits[0] = split_of(unit, bytes, size);
    if (!is_bitshuffle)
        return THAW_OK;

    /* The chunk does not name its codec. But no LZ4 block begins with zstd's magic number, which would be a match
     * that reaches before the block. */
    struct zstd_frame_header frame;
    if (zstd_read_frame_header(bytes, size, &frame) == THAW_OK && !frame.skippable)
        unit->codec = CHUNK_ZSTD;
    unit->splits[0].kind = SPLIT_CODED;
    add_filter(unit, THAW_FILTER_BIT_UNSHUFFLE, cursor->item->element_size);
    return THAW_OK;
}

/* ---- Both. */

static enum thaw_status start_chunk(struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit)
{
    unit->kind = CHUNK_PADDING;
    if (cursor->past_first_frame && cursor->item->is_one_chunk) { /* the formats' libraries never look further */
        cursor_pass(cursor, cursor_left(cursor));
        return THAW_OK;
    }
    if (cursor->past_first_frame && reader->format == THAW_FORMAT_BLOSC && pass_padding(cursor))
        return THAW_OK;
    *reader = (struct chunk_reader){ .format = reader->format };
    enum thaw_status status =
        reader->format == THAW_FORMAT_BLOSC ? start_blosc(reader, cursor) : start_hdf5(reader, cursor);
    if (status != THAW_OK)
        return status;
    unit->kind = CHUNK_START;
    reader->in_chunk = true;
    cursor_begin_frame(cursor);
    return THAW_OK;
}

static enum thaw_status next_in_chunk(struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit)
{
    unit->kind = CHUNK_END;
    enum thaw_status status =
        reader->format == THAW_FORMAT_BLOSC ? next_in_blosc(reader, cursor, unit) : next_in_hdf5(reader, cursor, unit);
    reader->in_chunk = status != THAW_OK || unit->kind != CHUNK_END;
    return status == THAW_OK && unit->kind == CHUNK_BLOCK ? admit_size(cursor->item, unit->size) : status;
}

enum thaw_status chunk_reader_next(struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit)
{
    enum thaw_status status =
        reader->in_chunk ? next_in_chunk(reader, cursor, unit) : start_chunk(reader, cursor, unit);
    if (status != THAW_OK)
        unit->kind = CHUNK_INPUT_END;
    return status == THAW_E_TRUNCATED && cursor->item->more_input ? THAW_OK : status;
}

void chunk_reader_pass(struct chunk_reader *reader, struct cursor *cursor, const struct chunk_unit *block)
{
    reader->content_done += block->size;
    reader->input_done += block->input_size;
    reader->blocks_done++;
    if (reader->format != THAW_FORMAT_BLOSC)
        cursor_pass(cursor, block->input_size);
}

struct first_frame chunk_peek(enum thaw_format format, const uint8_t *bytes, uint64_t size)
{
    struct blosc_header blosc;
    struct hdf5_header hdf5;
    if (format == THAW_FORMAT_BLOSC && blosc_read_header(bytes, size, &blosc) == THAW_OK)
        return (struct first_frame){ blosc.content_size, blosc.block_size,
                                     (uint64_t)blosc.block_size / (blosc.splits ? blosc.width : 1) *
                                         SERIAL_NS_PER_BYTE };
    if (format == THAW_FORMAT_BLOSC || hdf5_read_header(bytes, size, &hdf5) != THAW_OK)
        return (struct first_frame){ 0 };
    uint64_t block_size = min_u64(hdf5.block_size, hdf5.content_size);
    return (struct first_frame){ hdf5.content_size, block_size, block_size * SERIAL_NS_PER_BYTE };
}
