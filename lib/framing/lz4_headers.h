/* The headers of LZ4's frame format, with its legacy and skippable frames. */
#ifndef THAW_LZ4_HEADERS_H
#define THAW_LZ4_HEADERS_H

#include "lib/framing/token_units.h"

/* libthaw.a holds these, and may claim no name outside its prefix. */
#define lz4_recognises thawlib_lz4_recognises
#define lz4_read_frame_header thawlib_lz4_read_frame_header
#define lz4_read_block_header thawlib_lz4_read_block_header
#define pass_skippable_frames thawlib_pass_skippable_frames

/* No valid block with this much content is longer. */
#define LZ4_LONGEST_BLOCK(size) ((size) + (size) / 255 + 16)

enum {
    LZ4_WINDOW = 64 << 10
};

/* Whether the bytes begin with the magic number of a frame that is not skippable, or with as much as they hold. */
bool lz4_recognises(const uint8_t *bytes, uint64_t size);

/* Skippable frames are zstd's too, so it takes what follows them to tell the format. This is where that begins, or
 * `size` if it is not there, or lies past more such frames than are worth the search. */
uint64_t pass_skippable_frames(const uint8_t *bytes, uint64_t size);

token_unit_reader lz4_read_frame_header, lz4_read_block_header;

#endif
