/* The dictionary that a .warc.zst carries in a skippable frame, as it is or as one zstd frame. Both engines read it
 * here, on the host, like any other header. */
#ifndef THAW_FORMAT_WARC_H
#define THAW_FORMAT_WARC_H

#include "daemon/base/cursor.h"
#include "lib/framing/zstd_headers.h"

/* Passes a frame that may hold a dictionary, and is all in the cursor's view. If it does hold one, that replaces
 * *dictionary, which nothing may be using. Adds the bytes that it has moved to *effort. */
enum thaw_status warc_read_dictionary(struct cursor *cursor, const struct zstd_frame_header *frame,
                                      struct memory **dictionary, uint64_t *effort);

/* NULL is ignored. */
void warc_free_dictionary(struct memory *dictionary);

/* Which of two dictionaries a frame is decoded with. Either may be NULL. */
struct memory *warc_choose_dictionary(const struct zstd_frame_header *frame, struct memory *given,
                                      struct memory *carried);

#endif
