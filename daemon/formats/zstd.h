/* Zstandard's frames (RFC 8878). */
#ifndef THAW_FORMAT_ZSTD_H
#define THAW_FORMAT_ZSTD_H

#include "daemon/codecs/zstd.h"
#include "daemon/formats/format.h"

/* Whether the item may decode this frame: its window, and with this dictionary. Sets the item's detail if not.
 * Both engines ask here, so that they refuse alike. */
enum thaw_status zstd_admit_frame(struct item *item, const struct zstd_frame_header *frame, struct memory *dictionary);

#endif
