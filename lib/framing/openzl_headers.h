/* OpenZL's frame header, and the extent of its chunks, for the library's size query and for the daemon. */
#ifndef THAW_OPENZL_HEADERS_H
#define THAW_OPENZL_HEADERS_H

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define openzl_recognises thawlib_openzl_recognises
#define openzl_read_frame_header thawlib_openzl_read_frame_header
#define openzl_read_chunk_header thawlib_openzl_read_chunk_header
#define openzl_read_frame thawlib_openzl_read_frame
#define openzl_measure thawlib_openzl_measure

enum {
    OPENZL_OLDEST_VERSION = 21,
    OPENZL_NEWEST_VERSION = 27,
    OPENZL_MOST_OUTPUTS = 2048,
    OPENZL_MOST_NODES = 20000,
    OPENZL_MOST_STREAMS = 110000,
    OPENZL_ID_BYTES = 32,
    OPENZL_CHECKSUM_BYTES = 4,
    OPENZL_LENGTH_BYTES = 4 /* of a string */
};

/* thaw's own limits on a chunk. */
enum {
    OPENZL_SCRATCH_MULTIPLE = 128, /* of its output; a table of empty fields takes some 90 */
    OPENZL_DEEPEST_GRAPH = 128,    /* in nodes that launch kernels */
    OPENZL_MOST_PAUSES = 32
};

struct openzl_frame_header {
    uint32_t size; /* of the header */
    uint32_t version;
    bool content_checksums, compressed_checksums, has_bundle;
    uint8_t bundle_id[OPENZL_ID_BYTES];
    uint32_t output_count;
    uint64_t decoded_size; /* of all the outputs, with their strings' lengths */
};

/* The widths of struct and numeric outputs are not in the header. */
struct openzl_output {
    enum thaw_output_type type;
    uint64_t size; /* for strings, of their contents alone */
    uint64_t strings;
};

/* A place in a chunk's header, which is stored one field of all nodes at a time. */
struct openzl_column {
    uint64_t flags, values; /* offsets in the chunk */
};

struct openzl_chunk_header {
    uint32_t node_count, stored_count, stream_count, custom_count;
    uint32_t id_bits, dictionary_bits, distance_bits;
    uint64_t ids, distances, stored_sizes; /* offsets in the chunk, as are the next two */
    uint64_t codec_headers, stored;
    struct openzl_column header_sizes, variable_inputs, output_counts, dictionaries;
    uint64_t size; /* with its checksums; 0 if the header itself is cut short */
};

/* Whether the bytes begin with the magic number of some version, or with as much of one as they hold. */
bool openzl_recognises(const uint8_t *bytes, uint64_t size);

/* outputs is NULL, or has room for OPENZL_MOST_OUTPUTS. With THAW_E_VERSION, header->version is set. */
enum thaw_status openzl_read_frame_header(const uint8_t *bytes, uint64_t size, struct openzl_frame_header *header,
                                          struct openzl_output *outputs);

/* For bytes that do not begin with the end marker. THAW_E_TRUNCATED unless all of the chunk is there. */
enum thaw_status openzl_read_chunk_header(const uint8_t *bytes, uint64_t size, const struct openzl_frame_header *frame,
                                          struct openzl_chunk_header *header);

/* Reads the first frame's header as above, and steps over its chunks to find where it ends. */
enum thaw_status openzl_read_frame(const uint8_t *bytes, uint64_t size, struct openzl_frame_header *header,
                                   struct openzl_output *outputs, uint64_t *frame_size);

/* The decoded size of whole frames, which is always exact. */
enum thaw_status openzl_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind);

#endif
