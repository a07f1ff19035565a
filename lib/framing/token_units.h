/* The units that the framing of LZ4 and Snappy is read in, and where a reader stands among them. */
#ifndef THAW_TOKEN_UNITS_H
#define THAW_TOKEN_UNITS_H

#include "lib/framing/lz4_scan.h"

#include <stdbool.h>
#include <stdint.h>
#include <thaw/constants.h>

struct token_frame {
    uint64_t content_size;
    uint32_t largest_block, dictionary_id;
    bool has_content_size, has_checksum, has_block_checksums;
    bool linked; /* a block's matches may reach into those before it */
};

enum token_phase {
    TOKEN_BETWEEN_FRAMES,
    TOKEN_IN_FRAME,
    TOKEN_IN_LEGACY_FRAME,
    TOKEN_IN_LEGACY_PADDING,
    TOKEN_IN_RAW_BLOCK,
    TOKEN_AFTER_RAW_BLOCK /* set by whoever has taken all of it */
};

/* Zero it to start. */
struct token_cursor {
    enum token_phase phase;
    bool past_first_frame;
    struct token_frame frame;

    /* What the frame's blocks have yielded so far. Whoever passes a block adds its size, or calls token_pass_block. */
    uint64_t yield;
    bool yield_is_bound;

    struct lz4_scan scan; /* of a block whose length is not stated */
};

struct token_input {
    const uint8_t *bytes;
    uint64_t size;
    bool ends; /* no more will follow these */
};

enum token_unit_kind {
    TOKEN_SKIPPABLE,
    TOKEN_FRAME_START,
    TOKEN_BLOCK,
    TOKEN_RAW_BLOCK,     /* all the rest of the input, which counts as a frame of one block */
    TOKEN_POSSIBLE_SIZE, /* it may state the frame's size, `bound`: read it again with an exact yield */
    TOKEN_FRAME_END,
    TOKEN_INPUT_END
};

struct token_unit {
    enum token_unit_kind kind;
    uint32_t size;    /* which may be 0; with THAW_E_TRUNCATED, the bytes needed to read on */
    uint32_t skipped; /* bytes that follow a skippable unit */
    uint32_t payload_at, payload_size, bound;
    bool stored, exact;
    uint32_t checksum; /* of a block, or at a frame's end of its content */
};

/* A format has two of these parts of token_read_unit: for the start of a frame, and for all that follows. */
typedef enum thaw_status token_unit_reader(struct token_cursor *cursor, struct token_input input,
                                           struct token_unit *unit);

static inline bool token_format_is_lz4(enum thaw_format format)
{
    return format != THAW_FORMAT_SNAPPY && format != THAW_FORMAT_SNAPPY_FRAMED && format != THAW_FORMAT_SNAPPY_JAVA &&
           format != THAW_FORMAT_HADOOP_SNAPPY;
}

static inline void token_pass_block(struct token_cursor *cursor, const struct token_unit *block)
{
    cursor->yield += block->bound;
    cursor->yield_is_bound |= !block->exact;
}

/* What this many bytes of tokens can yield: 255 for each byte of an LZ4 length, and 64 for a Snappy copy of three. */
static inline uint64_t token_output_bound(enum thaw_format format, uint64_t size)
{
    return token_format_is_lz4(format) ? size * 255 : size * 64 / 3;
}

/* For the readers of each format. */
static inline bool token_unit_has(struct token_unit *unit, uint32_t needed, uint64_t size)
{
    unit->size = needed;
    return size >= needed;
}

static inline enum thaw_status token_start_frame(struct token_cursor *cursor, struct token_unit *unit,
                                                 enum token_phase phase, struct token_frame frame)
{
    unit->kind = TOKEN_FRAME_START;
    *cursor = (struct token_cursor){ .phase = phase, .past_first_frame = true, .frame = frame };
    return THAW_OK;
}

static inline enum thaw_status token_end_frame(struct token_cursor *cursor, struct token_unit *unit, uint32_t size)
{
    unit->kind = TOKEN_FRAME_END;
    unit->size = size;
    cursor->phase = TOKEN_BETWEEN_FRAMES;
    return THAW_OK;
}

#endif
