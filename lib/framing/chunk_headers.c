#include "lib/framing/chunk_headers.h"

#include "lib/base/bytes.h"
#include "lib/framing/token_units.h"
#include "lib/framing/zstd_headers.h"

#include <string.h>

/* ---- Blosc, as c-blosc2's README_CHUNK_FORMAT.rst describes it. */

enum {
    BLOSC1_VERSION = 2,
    ALPHA_VERSION = 3, /* its last filter was left unset */
    LATEST_VERSION = 6,
    CODEC_VERSION = 1,
    EXTENDED_HEADER_BYTES = 32,
    LARGEST_BLOSC1_BLOCK = (INT32_MAX - 255 * 4) / 3,
    LARGEST_BLOSC2_BLOCK = 536866816,

    /* Before Blosc 1 had a flag for it, these alone decided whether blocks are split. */
    MOST_BLOSC1_SPLITS = 16,
    SMALLEST_BLOSC1_SPLIT = 128
};

enum field {
    VERSION_AT,
    CODEC_VERSION_AT,
    FLAGS_AT,
    WIDTH_AT,
    CONTENT_SIZE_AT,
    BLOCK_SIZE_AT = 8,
    CHUNK_SIZE_AT = 12,
    FILTERS_AT = 16,
    FILTER_WIDTHS_AT = 24,
    LAYOUT_FLAGS_AT = 30,
    BLOSC2_FLAGS_AT
};

enum flag {
    SHUFFLED = 1 << 0,
    STORED = 1 << 1,
    BIT_SHUFFLED = 1 << 2,
    HAS_DELTA = 1 << 3,
    UNSPLIT = 1 << 4,
    CODEC_SHIFT = 5,
    EXTENDED = SHUFFLED | BIT_SHUFFLED,
    PLUGIN_CODEC = 6,

    /* Blosc 2's own. Those besides the special value are for dictionaries, and for chunks that a frame completes. */
    VARIABLE_BLOCKS = 1 << 0,
    SPECIAL_SHIFT = 4,
    SPECIAL_MASK = 7 << SPECIAL_SHIFT,
    BIG_ENDIAN_WRITER = 1 << 1
};

enum filter_id {
    NO_FILTER,
    SHUFFLE_FILTER,
    BIT_SHUFFLE_FILTER,
    DELTA_FILTER,
    TRUNCATION_FILTER /* it only clears bits, so there is nothing to undo */
};

static void add_filter(struct blosc_header *header, enum thaw_filter_kind kind, uint32_t width)
{
    if (kind == THAW_FILTER_UNSHUFFLE && width == 1)
        return;
    header->filters[header->filter_count].kind = (uint8_t)kind;
    header->filters[header->filter_count++].width = (uint8_t)width;
}

static enum thaw_status read_filters(const uint8_t *fields, struct blosc_header *header)
{
    if (header->size == BLOSC_HEADER_BYTES) {
        if (fields[FLAGS_AT] & EXTENDED)
            add_filter(header, fields[FLAGS_AT] & SHUFFLED ? THAW_FILTER_UNSHUFFLE : THAW_FILTER_BIT_UNSHUFFLE,
                       header->width);
        return THAW_OK;
    }
    for (unsigned i = BLOSC_MOST_FILTERS - (fields[VERSION_AT] == ALPHA_VERSION); i-- > 0;) {
        uint32_t id = fields[FILTERS_AT + i], width = fields[FILTER_WIDTHS_AT + i];
        if (id == SHUFFLE_FILTER)
            add_filter(header, THAW_FILTER_UNSHUFFLE, width ? width : header->width);
        else if (id == BIT_SHUFFLE_FILTER)
            add_filter(header, THAW_FILTER_BIT_UNSHUFFLE, header->width);
        else if (id != NO_FILTER && id != TRUNCATION_FILTER)
            return id == DELTA_FILTER ? THAW_E_FEATURE : THAW_E_CUSTOM_CODEC;
    }
    return THAW_OK;
}

static enum thaw_status read_blocks(const uint8_t *fields, struct blosc_header *header)
{
    uint32_t stated = (uint32_t)read_le(fields + BLOCK_SIZE_AT, 4), codec = fields[FLAGS_AT] >> CODEC_SHIFT;
    if (codec >= CHUNK_CODECS)
        return codec == PLUGIN_CODEC ? THAW_E_CUSTOM_CODEC : THAW_E_UNKNOWN_CODEC;
    if (header->is_blosc1 && fields[CODEC_VERSION_AT] != CODEC_VERSION)
        return THAW_E_FRAME_HEADER;
    header->codec = (enum chunk_codec)codec;
    if (fields[LAYOUT_FLAGS_AT] & VARIABLE_BLOCKS) {
        header->layout = BLOSC_VARIABLE_BLOCKS;
        header->block_count = stated;
    } else {
        header->block_size = (uint32_t)min_u64(stated, header->content_size);
        header->block_count = (uint32_t)divide_up(header->content_size, header->block_size);
        header->splits = !(fields[FLAGS_AT] & UNSPLIT) &&
                         (!header->is_blosc1 || (header->width <= MOST_BLOSC1_SPLITS &&
                                                 header->block_size / header->width >= SMALLEST_BLOSC1_SPLIT));
    }
    /* Each block has a start, and at least one size. */
    if (header->block_count > (header->chunk_size - header->size) / (2 * CHUNK_SIZE_BYTES) ||
        (header->splits && header->block_size % header->width != 0))
        return THAW_E_FRAME_HEADER;
    return read_filters(fields, header);
}

/* The values of a chunk that was never written are not defined. Here they are zeros. */
static enum thaw_status read_special_value(const uint8_t *fields, struct blosc_header *header)
{
    uint32_t special = (fields[BLOSC2_FLAGS_AT] & SPECIAL_MASK) >> SPECIAL_SHIFT;
    static const enum blosc_layout layouts[] = { BLOSC_ZEROS, BLOSC_NANS, BLOSC_REPEATED, BLOSC_ZEROS };
    if (special > COUNT_OF(layouts) || fields[FLAGS_AT] & STORED)
        return THAW_E_FRAME_HEADER;
    header->layout = layouts[special - 1];
    if (header->layout == BLOSC_REPEATED)
        header->width = header->chunk_size - header->size;
    else if (header->chunk_size > header->size)
        return THAW_E_FRAME_HEADER;
    if (header->layout == BLOSC_ZEROS)
        return THAW_OK;
    bool has_element = header->layout == BLOSC_NANS ? header->width == sizeof(float) || header->width == sizeof(double)
                                                    : header->width > 0;
    return has_element && header->content_size % header->width == 0 ? THAW_OK : THAW_E_FRAME_HEADER;
}

/* What the libraries ask of every chunk, whether or not its layout uses it. */
static enum thaw_status check_fields(const uint8_t *fields, const struct blosc_header *header)
{
    uint32_t block_size = (uint32_t)read_le(fields + BLOCK_SIZE_AT, 4);
    uint64_t largest_block =
        header->is_blosc1 ? min_u64(header->content_size, LARGEST_BLOSC1_BLOCK) : LARGEST_BLOSC2_BLOCK;
    bool is_extended = header->size == EXTENDED_HEADER_BYTES;
    bool has_blocks = !(fields[FLAGS_AT] & STORED) && !(fields[BLOSC2_FLAGS_AT] & SPECIAL_MASK);
    if (header->chunk_size < header->size || header->chunk_size > INT32_MAX || header->content_size > INT32_MAX ||
        header->width == 0 || (header->is_blosc1 && is_extended))
        return THAW_E_FRAME_HEADER;
    if (header->content_size > 0 &&
        (block_size == 0 || block_size > largest_block || (fields[LAYOUT_FLAGS_AT] & VARIABLE_BLOCKS && !has_blocks)))
        return THAW_E_FRAME_HEADER;
    bool has_more = fields[BLOSC2_FLAGS_AT] & ~(SPECIAL_MASK | BIG_ENDIAN_WRITER) ||
                    fields[LAYOUT_FLAGS_AT] & ~VARIABLE_BLOCKS || (!is_extended && fields[FLAGS_AT] & HAS_DELTA);
    return has_more ? THAW_E_FEATURE : THAW_OK;
}

enum thaw_status blosc_read_header(const uint8_t *bytes, uint64_t size, struct blosc_header *header)
{
    uint8_t fields[EXTENDED_HEADER_BYTES] = { BLOSC1_VERSION };
    if (size > 0)
        memcpy(fields, bytes, min_u64(size, sizeof fields));
    *header = (struct blosc_header){
        .size = (fields[FLAGS_AT] & EXTENDED) == EXTENDED ? EXTENDED_HEADER_BYTES : BLOSC_HEADER_BYTES,
        .chunk_size = (uint32_t)read_le(fields + CHUNK_SIZE_AT, 4),
        .content_size = (uint32_t)read_le(fields + CONTENT_SIZE_AT, 4),
        .width = fields[WIDTH_AT],
        .is_blosc1 = fields[VERSION_AT] == BLOSC1_VERSION,
    };
    if (fields[VERSION_AT] < BLOSC1_VERSION || fields[VERSION_AT] > LATEST_VERSION)
        return THAW_E_UNKNOWN_FORMAT;
    if (size < header->size)
        return THAW_E_TRUNCATED;
    memset(fields + header->size, 0, sizeof fields - header->size);
    enum thaw_status status = check_fields(fields, header);
    if (status != THAW_OK)
        return status;
    if (fields[BLOSC2_FLAGS_AT] & SPECIAL_MASK)
        return read_special_value(fields, header);
    if (!(fields[FLAGS_AT] & STORED) && header->content_size > 0)
        return read_blocks(fields, header);
    header->layout = BLOSC_STORED;
    return header->chunk_size - header->size == header->content_size ? THAW_OK : THAW_E_FRAME_HEADER;
}

enum thaw_status blosc_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    uint64_t at = 0;
    *decoded = 0;
    *kind = THAW_SIZE_EXACT;
    do {
        struct blosc_header header;
        enum thaw_status status = blosc_read_header(bytes + at, size - at, &header);
        if (status != THAW_OK)
            return status == THAW_E_UNKNOWN_FORMAT && at > 0 ? THAW_E_TRAILING_DATA : status;
        if (header.chunk_size > size - at)
            return THAW_E_TRUNCATED;
        *decoded += header.content_size;
        for (at += header.chunk_size; at < size && bytes[at] == 0;)
            at++;
    } while (at < size);
    return THAW_OK;
}

/* ---- HDF5's two filters begin with the content's size and a block's, both big-endian. */

#define LARGEST_HDF5_BLOCK 0x7E000000 /* all that LZ4 takes */

enum thaw_status hdf5_read_header(const uint8_t *bytes, uint64_t size, struct hdf5_header *header)
{
    if (size < HDF5_HEADER_BYTES)
        return THAW_E_TRUNCATED;
    *header = (struct hdf5_header){ read_be(bytes, 8), (uint32_t)read_be(bytes + 8, 4) };
    bool has_blocks = header->block_size > 0 || header->content_size == 0;
    return has_blocks && header->content_size <= INT64_MAX &&
                   min_u64(header->block_size, header->content_size) <= LARGEST_HDF5_BLOCK
               ? THAW_OK
               : THAW_E_FRAME_HEADER;
}

/* A size that the input cannot reach is refused, so that a forged header makes nobody allocate it. */
static enum thaw_status measure_within(uint64_t bound, const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                       enum thaw_size_kind *kind)
{
    struct hdf5_header header = { 0 };
    enum thaw_status status = hdf5_read_header(bytes, size, &header);
    *decoded = header.content_size;
    *kind = THAW_SIZE_EXACT;
    return status == THAW_OK && header.content_size > bound ? THAW_E_CONTENT_SIZE : status;
}

enum thaw_status hdf5_lz4_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    return measure_within(token_output_bound(THAW_FORMAT_LZ4, size), bytes, size, decoded, kind);
}

/* Its blocks may be zstd's. */
enum thaw_status hdf5_bitshuffle_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                         enum thaw_size_kind *kind)
{
    return measure_within(size / (ZSTD_BLOCK_HEADER_BYTES + 1) * ZSTD_LARGEST_BLOCK, bytes, size, decoded, kind);
}
