/* Takes the blocks of Blosc, or of HDF5's LZ4 and bitshuffle filters, from an item's input. Both engines read through
 * it, so that they refuse alike.
 *
 * A chunk is a frame. Each of its blocks is one or more splits of equal size, which are decoded each by itself, put end
 * to end, and then filtered together. */
#ifndef THAW_CHUNK_READER_H
#define THAW_CHUNK_READER_H

#include "daemon/base/cursor.h"
#include "daemon/base/stage.h"
#include "daemon/formats/format.h"
#include "lib/framing/chunk_headers.h"

#define NO_CODEC CHUNK_CODECS /* of a block that has no coded split */

/* Set the format, and zero the rest. */
struct chunk_reader {
    enum thaw_format format;
    bool in_chunk;
    struct blosc_header blosc;
    struct hdf5_header hdf5;
    uint64_t content_size, content_done;
    uint64_t input_done; /* of a Blosc chunk's blocks, which may lie in any order */
    uint32_t blocks_done;
};

enum split_kind {
    SPLIT_CODED,
    SPLIT_REPEATED, /* its bytes, repeated until it is full; a stored split needs them once */
    SPLIT_FILLED    /* with one byte */
};

struct chunk_split {
    const uint8_t *bytes; /* in the cursor's view, unless the block's is_in_view is false */
    uint32_t size;
    uint8_t kind, byte;
};

enum chunk_unit_kind {
    CHUNK_START,
    CHUNK_BLOCK,
    CHUNK_END,
    CHUNK_PADDING,
    CHUNK_INPUT_END /* the item has no more for now */
};

struct chunk_unit {
    enum chunk_unit_kind kind;

    /* Of a block. */
    uint32_t size, split_size, input_size;
    enum chunk_codec codec;
    bool is_in_view;
    uint32_t filter_count, split_count;
    struct filter filters[BLOSC_MOST_FILTERS];
    struct chunk_split splits[UINT8_MAX];
};

/* Moves past every unit but a block, which is read again until the caller calls chunk_reader_pass. A Blosc chunk lies
 * whole in the view while its blocks are read. Sets the item's detail if it refuses a size. */
enum thaw_status chunk_reader_next(struct chunk_reader *reader, struct cursor *cursor, struct chunk_unit *unit);
void chunk_reader_pass(struct chunk_reader *reader, struct cursor *cursor, const struct chunk_unit *block);

struct first_frame chunk_peek(enum thaw_format format, const uint8_t *bytes, uint64_t size);

#endif
