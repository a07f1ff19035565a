/* Zstandard, RFC 8878. */
#ifndef THAW_FORMAT_ZSTD_H
#define THAW_FORMAT_ZSTD_H

#include "daemon/formats/format.h"
#include "lib/framing/zstd_headers.h"

/* Whether the item may decode this frame: its window and its dictionary. Sets the item's detail if not.
 * Both engines ask here, so that they refuse alike. */
enum thaw_status zstd_admit_frame(struct item *item, const struct zstd_frame_header *frame);

/* A compressed block's sequences section, from its table descriptions on. */
struct zstd_sequences {
    const uint8_t *bytes;
    uint32_t size, count, modes;
};

/* False if the block's section headers are corrupt. */
bool zstd_find_sequences(const uint8_t *block, uint32_t size, struct zstd_sequences *sequences);

#endif
