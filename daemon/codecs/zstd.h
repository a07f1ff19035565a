/* The blocks of Zstandard (RFC 8878). The host reads a block's section headers, and the kernels read the rest. */
#ifndef THAW_CODECS_ZSTD_H
#define THAW_CODECS_ZSTD_H

#include "cl/zstd/tables.h"
#include "daemon/codecs/lz.h"
#include "lib/framing/zstd_headers.h"

enum {
    HUFFMAN_TABLE = ZSTD_CODES, /* after the three FSE tables */
    TABLE_COUNT
};

/* An entropy table that a later block may repeat. */
struct table_in_force {
    const uint8_t *host; /* NULL if there is none */
    struct zstd_description description;
};

/* What a frame takes from one batch to the next, besides its history. */
struct zstd_carried {
    struct table_in_force tables[TABLE_COUNT]; /* from planning, as are the descriptions that they point to */
    uint8_t descriptions[TABLE_COUNT][ZSTD_DESCRIPTION_BYTES];
    uint32_t repeats[3]; /* from settling */
};

/* What a frame begins with: the format's defaults, or what a dictionary gives. */
struct zstd_start {
    struct table_in_force tables[TABLE_COUNT];
    uint32_t repeats[3];
    uint32_t content_at, content_size; /* in the dictionary */
};

/* Zero one to start. */
struct zstd_codec {
    struct lz_tables lz;
    VECTOR(struct zstd_literals_section) literals_sections;
    VECTOR(struct zstd_sequences_section) sequences_sections;
    VECTOR(struct zstd_block) blocks;
    VECTOR(struct zstd_frame) frames; /* one for each of lz.frames, as are the results */
    VECTOR(struct zstd_frame_result) results;
    uint32_t literal_bytes, sequence_bytes;

    /* The open frame. */
    uint32_t largest_block;
    struct table_in_force tables[TABLE_COUNT];

    /* The last dictionary: its tables are uploaded once for all the frames that follow. */
    const struct memory *dictionary;
    struct zstd_start dictionary_start;
};

void zstd_rewind(struct zstd_codec *codec, const struct zstd_codec *mark);
void zstd_free(struct zstd_codec *codec);

/* Whether the frame may be decoded with this dictionary, or with none. If it names another, *detail gets that id. */
enum thaw_status zstd_check_dictionary(const struct zstd_frame_header *header, struct memory *dictionary,
                                       uint64_t *detail);

/* The dictionary has passed that check. `earlier` is NULL unless an earlier batch has blocks of the frame. */
bool zstd_open_frame(struct zstd_codec *codec, const struct zstd_frame_header *header, struct memory *dictionary,
                     const struct zstd_carried *earlier);

/* The payload has been uploaded. */
enum thaw_status zstd_add_block(struct zstd_codec *codec, const struct zstd_block_header *header,
                                struct payload payload);

/* The device compares a whole frame's output with the checksum, unless that is NULL. `later` is NULL unless the frame
 * goes on in a later batch. */
bool zstd_close_frame(struct zstd_codec *codec, const uint32_t *checksum, struct lz_history *history,
                      struct zstd_carried *later);

/* All three at once, for a frame of one block that begins its slice. The payload is uploaded from that memory. */
enum thaw_status zstd_add_short_frame(struct zstd_codec *codec, const struct zstd_frame_header *header,
                                      struct memory *dictionary, const struct zstd_block_header *block,
                                      const uint8_t *payload, struct memory *memory, const uint32_t *checksum);

/* The same, as the only frame of the open slice, for a container that holds whole frames. The blocks have
 * been uploaded, and nothing may follow them. A fault leaves the codec fit only for a rewind. */
enum thaw_status zstd_add_frame(struct zstd_codec *codec, const struct zstd_frame_header *header,
                                struct memory *dictionary, struct payload blocks, bool verifies);

/* Adds the runs for all the frames, given the input and the output. Returns the buffer of the frames' results. */
buffer_index zstd_add_runs(struct zstd_codec *codec, struct plan *plan, struct lz_buffers buffers);

/* For a frame that began in an earlier batch, once that has settled. */
void zstd_resume_frame(struct zstd_codec *codec, uint32_t frame, const struct zstd_carried *earlier);

/* `later` may be NULL. */
struct outcome zstd_outcome(const struct zstd_codec *codec, uint32_t frame, uint32_t generation,
                            struct zstd_carried *later);

/* The checksum at the end of a frame that has one. */
static inline uint32_t zstd_checksum_before(const uint8_t *end)
{
    return (uint32_t)read_le(end - ZSTD_CHECKSUM_BYTES, ZSTD_CHECKSUM_BYTES);
}

/* Starts loading the first block's sequences header, which lies deep in the frame. */
void zstd_prefetch_frame(const uint8_t *input, uint64_t size);

/* A compressed block's sequences section, from its table descriptions on. */
struct zstd_sequences {
    const uint8_t *bytes;
    uint32_t size, count, modes;
};

/* False if the block's section headers are corrupt. */
bool zstd_find_sequences(const uint8_t *block, uint32_t size, struct zstd_sequences *sequences);

#endif
