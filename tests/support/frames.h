/* Builds zstd frames block by block, and works out in the plainest way what they decode to. */
#ifndef THAW_TEST_FRAMES_H
#define THAW_TEST_FRAMES_H

#include "tests/support/encoders.h"

#define LARGEST_BLOCK ((uint32_t)128 << 10)

struct frame_header {
    unsigned window_log;
    bool checksum, has_content_size;
    uint64_t content_size;
    uint32_t dictionary_id;
};

struct built_frame {
    struct sample bytes, plain; /* a match that reaches outside the frame gives zeros */
    uint32_t repeats[3];
    size_t last_block; /* where its header is */
    bool checksum;
};

struct block {
    struct sample literals;
    struct literals_coding coding;
    struct sequence *sequences;
    uint32_t sequence_count;
};

struct built_frame frame_begin(struct frame_header header);
void frame_add_raw(struct built_frame *frame, const void *bytes, uint32_t size);
void frame_add_random(struct built_frame *frame, uint32_t size, uint64_t seed);
void frame_add_rle(struct built_frame *frame, uint8_t byte, uint32_t size);
void frame_add_block(struct built_frame *frame, const struct block *block);
void frame_add_match(struct built_frame *frame, uint32_t distance, uint32_t length);

/* A compressed block of these very bytes, which adds nothing to the plain ones. */
void frame_add_payload(struct built_frame *frame, const void *bytes, uint32_t size);

void frame_end(struct built_frame *frame);

/* Ends a frame that should be valid, and asserts that libzstd decodes it to the same bytes. */
void frame_end_valid(struct built_frame *frame);

void built_frame_free(struct built_frame *frame);

/* A block that is valid at the frame's end, with lengths and offsets of every size and kind. */
struct block block_at_random(const struct built_frame *frame, uint32_t sequence_count, uint64_t *random);
void block_free(struct block *block);

/* A whole frame of such blocks, with raw and RLE ones among them. */
struct built_frame frame_at_random(struct frame_header header, uint32_t block_count, uint32_t most_sequences,
                                   uint64_t seed);

/* The distance that a sequence copies from. Updates the repeat offsets. */
uint32_t resolve_offset(uint32_t repeats[3], struct sequence sequence);

#endif
