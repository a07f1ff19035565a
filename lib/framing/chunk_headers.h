/* The headers of the formats that hold one chunk of an array: Blosc 1 and 2, and HDF5's LZ4 and bitshuffle filters. */
#ifndef THAW_CHUNK_HEADERS_H
#define THAW_CHUNK_HEADERS_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define blosc_read_header thawlib_blosc_read_header
#define blosc_measure thawlib_blosc_measure
#define hdf5_read_header thawlib_hdf5_read_header
#define hdf5_lz4_measure thawlib_hdf5_lz4_measure
#define hdf5_bitshuffle_measure thawlib_hdf5_bitshuffle_measure

enum {
    BLOSC_HEADER_BYTES = 16,
    BLOSC_MOST_FILTERS = 6,
    HDF5_HEADER_BYTES = 12,
    CHUNK_SIZE_BYTES = 4 /* of a block's start, and of the size before coded bytes */
};

/* As Blosc numbers them. */
enum chunk_codec {
    CHUNK_BLOSCLZ,
    CHUNK_LZ4,
    CHUNK_SNAPPY,
    CHUNK_ZLIB,
    CHUNK_ZSTD,
    CHUNK_CODECS
};

enum blosc_layout {
    BLOSC_BLOCKS,
    BLOSC_VARIABLE_BLOCKS, /* each states its own size */
    BLOSC_STORED,
    BLOSC_ZEROS,
    BLOSC_NANS,
    BLOSC_REPEATED /* the rest of the chunk is one element */
};

struct blosc_header {
    uint32_t size; /* with THAW_E_TRUNCATED, the bytes needed to read on */
    uint32_t chunk_size, content_size;
    enum blosc_layout layout;
    uint32_t width;

    /* The rest is for a layout with blocks. */
    uint32_t block_size, block_count;
    enum chunk_codec codec;
    bool splits; /* a block of the full size has one split for each byte of an element */
    bool is_blosc1;
    uint32_t filter_count;
    struct {
        uint8_t kind, width;       /* an enum thaw_filter_kind */
    } filters[BLOSC_MOST_FILTERS]; /* in the order of decoding */
};

/* Blosc has no magic number. THAW_E_UNKNOWN_FORMAT if the first byte is none of its versions. */
enum thaw_status blosc_read_header(const uint8_t *bytes, uint64_t size, struct blosc_header *header);

/* Of chunks that follow one another, with any zeros after each. */
enum thaw_status blosc_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

struct hdf5_header {
    uint64_t content_size;
    uint32_t block_size; /* not 0, unless the content is empty */
};

enum thaw_status hdf5_read_header(const uint8_t *bytes, uint64_t size, struct hdf5_header *header);
enum thaw_status hdf5_lz4_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);
enum thaw_status hdf5_bitshuffle_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded,
                                         enum thaw_size_kind *kind);

#endif
