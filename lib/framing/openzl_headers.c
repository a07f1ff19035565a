#include "lib/framing/openzl_headers.h"

#include "lib/framing/openzl_reader.h"

#define MAGIC_BASE 0xD7B1A5C0u
#define MAGIC_BYTES 4
#define VERSION_BITS 0x3Fu
#define LONGEST_COMMENT 10000
#define LARGEST_DECODED ((uint64_t)1 << 62)
#define MOST_DICTIONARY_BITS 16

enum {
    CONTENT_CHECKSUMS = 1 << 0,
    COMPRESSED_CHECKSUMS = 1 << 1,
    COMMENT = 1 << 2,
    BUNDLE = 1 << 3,

    FIRST_WITH_COMMENTS = 22,
    FIRST_WITH_LONG_IDS = 24,
    FIRST_WITH_BUNDLES = 25,
    MANY_OUTPUTS = 15
};

bool openzl_recognises(const uint8_t *bytes, uint64_t size)
{
    unsigned count = (unsigned)min_u64(size, MAGIC_BYTES);
    return ((read_le(bytes, count) ^ MAGIC_BASE) & (((uint64_t)1 << 8 * count) - 1) & ~(uint64_t)VERSION_BITS) == 0;
}

static enum thaw_status fault_or(const struct openzl_reader *reader, bool valid, enum thaw_status otherwise)
{
    return reader->fault != THAW_OK ? reader->fault : valid ? THAW_OK : otherwise;
}

static enum thaw_status read_bundle_id(struct openzl_reader *reader, uint8_t *id)
{
    uint64_t length = reader_fixed(reader, 1), any = 0;
    for (uint64_t i = 0; i < min_u64(length, OPENZL_ID_BYTES); i++)
        any |= id[i] = (uint8_t)reader_fixed(reader, 1);
    return fault_or(reader, length <= OPENZL_ID_BYTES && any, THAW_E_FRAME_HEADER);
}

static enum thaw_status read_types(struct openzl_reader *reader, uint32_t *count, uint8_t *types)
{
    uint32_t bits = (uint32_t)reader_fixed(reader, 1), held = 2;
    *count = bits & MANY_OUTPUTS;
    bits >>= 4;
    if (*count == MANY_OUTPUTS) {
        *count += bits + 16 * (uint32_t)reader_fixed(reader, 1);
        held = 0;
    }
    for (uint32_t i = 0; i < *count && i < OPENZL_MOST_OUTPUTS; i++, held--, bits >>= 2) {
        if (held == 0) {
            bits = (uint32_t)reader_fixed(reader, 1);
            held = 4;
        }
        types[i] = bits & 3;
    }
    return fault_or(reader, *count >= 1 && *count <= OPENZL_MOST_OUTPUTS, THAW_E_FRAME_HEADER);
}

static enum thaw_status read_outputs(struct openzl_reader *reader, struct openzl_frame_header *header,
                                     struct openzl_output *outputs)
{
    uint8_t types[OPENZL_MOST_OUTPUTS];
    enum thaw_status status = read_types(reader, &header->output_count, types);
    for (uint32_t i = 0; i < header->output_count && status == THAW_OK; i++) {
        uint64_t size = reader_varint(reader) - 1; /* 0 would say "unknown", which nothing writes or reads */
        status = fault_or(reader, size <= LARGEST_DECODED - header->decoded_size,
                          size == UINT64_MAX ? THAW_E_FRAME_HEADER : THAW_E_SIZE_OVERFLOW);
        header->decoded_size += size;
        if (outputs)
            outputs[i] = (struct openzl_output){ (enum thaw_output_type)types[i], size, 0 };
    }
    for (uint32_t i = 0; i < header->output_count && status == THAW_OK; i++) {
        uint64_t strings = types[i] == THAW_OUTPUT_STRING ? reader_varint(reader) : 0;
        status = fault_or(reader, strings <= (LARGEST_DECODED - header->decoded_size) / OPENZL_LENGTH_BYTES,
                          THAW_E_SIZE_OVERFLOW);
        header->decoded_size += strings * OPENZL_LENGTH_BYTES;
        if (outputs)
            outputs[i].strings = strings;
    }
    return status;
}

enum thaw_status openzl_read_frame_header(const uint8_t *bytes, uint64_t size, struct openzl_frame_header *header,
                                          struct openzl_output *outputs)
{
    struct openzl_reader reader = { .bytes = bytes, .size = size };
    *header = (struct openzl_frame_header){ 0 };
    if (!openzl_recognises(bytes, size))
        return THAW_E_UNKNOWN_FORMAT;
    header->version = (uint32_t)reader_fixed(&reader, MAGIC_BYTES) & VERSION_BITS;
    enum thaw_status status = fault_or(
        &reader, header->version >= OPENZL_OLDEST_VERSION && header->version <= OPENZL_NEWEST_VERSION, THAW_E_VERSION);
    uint64_t flags = reader_fixed(&reader, 1);
    header->content_checksums = flags & CONTENT_CHECKSUMS;
    header->compressed_checksums = flags & COMPRESSED_CHECKSUMS;
    header->has_bundle = flags & BUNDLE && header->version >= FIRST_WITH_BUNDLES;
    if (status == THAW_OK && header->has_bundle)
        status = read_bundle_id(&reader, header->bundle_id);
    if (status == THAW_OK)
        status = read_outputs(&reader, header, outputs);
    if (status != THAW_OK)
        return status;
    if (flags & COMMENT && header->version >= FIRST_WITH_COMMENTS) {
        uint64_t length = reader_varint(&reader);
        if (length == 0 || length > LONGEST_COMMENT)
            return fault_or(&reader, false, THAW_E_FRAME_HEADER);
        reader_skip(&reader, length);
    }
    reader_skip(&reader, header->compressed_checksums);
    header->size = (uint32_t)reader.at;
    return reader.fault;
}

/* Steps over a flag for each node, and returns how many are set. */
static uint32_t pass_flags(struct openzl_reader *reader, uint32_t nodes, struct openzl_column *column)
{
    uint32_t set = 0;
    column->flags = reader->at;
    for (uint32_t left = nodes; left > 0 && reader->fault == THAW_OK; left -= (uint32_t)min_u64(left, 8))
        set += (uint32_t)__builtin_popcountll(reader_fixed(reader, 1) & ((1u << min_u64(left, 8)) - 1));
    column->values = reader->at;
    return set;
}

/* Steps over varints, and returns the sum of each plus one. */
static uint64_t pass_values(struct openzl_reader *reader, uint32_t count)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count && reader->fault == THAW_OK; i++) {
        uint64_t value = reader_varint(reader);
        if (value >= UINT32_MAX)
            reader->fault = THAW_E_SIZE_OVERFLOW;
        sum += value + 1;
    }
    return sum;
}

static uint64_t pass_column(struct openzl_reader *reader, uint32_t nodes, struct openzl_column *column)
{
    return pass_values(reader, pass_flags(reader, nodes, column));
}

static void pass_ids(struct openzl_reader *reader, uint32_t version, struct openzl_chunk_header *header)
{
    header->custom_count = pass_flags(reader, header->node_count, &(struct openzl_column){ 0 });
    header->id_bits = version >= FIRST_WITH_LONG_IDS ? 7 : 6;
    header->ids = reader_skip(reader, packed_bytes(header->node_count - header->custom_count, header->id_bits));
    for (uint32_t i = 0; i < header->custom_count; i++)
        reader_varint(reader);
}

static void pass_dictionaries(struct openzl_reader *reader, struct openzl_chunk_header *header)
{
    uint32_t users = pass_flags(reader, header->node_count, &header->dictionaries);
    header->dictionary_bits = (uint32_t)reader_fixed(reader, users > 0);
    header->dictionaries.values = reader_skip(reader, packed_bytes(users, header->dictionary_bits));
}

enum thaw_status openzl_read_chunk_header(const uint8_t *bytes, uint64_t size, const struct openzl_frame_header *frame,
                                          struct openzl_chunk_header *header)
{
    struct openzl_reader reader = { .bytes = bytes, .size = size };
    uint64_t nodes = reader_varint(&reader) - 1, stored = reader_varint(&reader);
    *header = (struct openzl_chunk_header){ .node_count = (uint32_t)nodes, .stored_count = (uint32_t)stored };
    if (nodes >= OPENZL_MOST_NODES || stored >= OPENZL_MOST_STREAMS)
        return fault_or(&reader, false, THAW_E_GRAPH);
    pass_ids(&reader, frame->version, header);
    uint64_t header_bytes = pass_column(&reader, header->node_count, &header->header_sizes);
    pass_column(&reader, header->node_count, &header->variable_inputs);
    uint64_t produced = nodes + pass_column(&reader, header->node_count, &header->output_counts);
    if (frame->has_bundle)
        pass_dictionaries(&reader, header);
    if (stored + produced > OPENZL_MOST_STREAMS || header->dictionary_bits > MOST_DICTIONARY_BITS)
        return fault_or(&reader, false, THAW_E_GRAPH);
    header->stream_count = (uint32_t)(stored + produced);
    header->distance_bits = bits_for(header->stream_count);
    header->distances = reader_skip(&reader, packed_bytes(produced, header->distance_bits));
    header->stored_sizes = reader.at;
    uint64_t stored_bytes = pass_values(&reader, header->stored_count) - stored;
    if (reader.fault != THAW_OK)
        return reader.fault;
    header->codec_headers = reader.at;
    header->stored = header->codec_headers + header_bytes;
    header->size = header->stored + stored_bytes +
                   (uint64_t)OPENZL_CHECKSUM_BYTES * (frame->content_checksums + frame->compressed_checksums);
    return header->size <= size ? THAW_OK : THAW_E_TRUNCATED;
}

enum thaw_status openzl_read_frame(const uint8_t *bytes, uint64_t size, struct openzl_frame_header *header,
                                   struct openzl_output *outputs, uint64_t *frame_size)
{
    enum thaw_status status = openzl_read_frame_header(bytes, size, header, outputs);
    struct openzl_chunk_header chunk;
    for (uint64_t at = header->size; status == THAW_OK; at += chunk.size) {
        if (at == size)
            return THAW_E_TRUNCATED;
        *frame_size = at + 1;
        if (read_le(bytes + at, 1) == 0)
            break;
        status = openzl_read_chunk_header(bytes + at, size - at, header, &chunk);
    }
    return status;
}

enum thaw_status openzl_measure(const uint8_t *bytes, uint64_t size, uint64_t *decoded, enum thaw_size_kind *kind)
{
    uint64_t at = 0;
    *decoded = 0;
    *kind = THAW_SIZE_EXACT;
    do {
        struct openzl_frame_header header;
        uint64_t frame_size = 0;
        enum thaw_status status = openzl_read_frame(bytes + at, size - at, &header, NULL, &frame_size);
        if (status != THAW_OK)
            return status == THAW_E_UNKNOWN_FORMAT && at > 0 ? THAW_E_TRAILING_DATA : status;
        if (header.decoded_size > LARGEST_DECODED - *decoded)
            return THAW_E_SIZE_OVERFLOW;
        *decoded += header.decoded_size;
        at += frame_size;
    } while (at < size);
    return THAW_OK;
}
