/* Where a source's frames start, so that a seek decodes only what it needs. It learns from the frames that were
 * decoded, from headers that state sizes, from zstd's seek table, and from a .gzi beside a BGZF file. */
#ifndef THAW_LIB_INDEX_H
#define THAW_LIB_INDEX_H

#include "lib/client/decode/pacing.h"

/* All zero at first. Without memory it only knows less. */
struct index {
    struct place *places; /* in order */
    size_t count, capacity;
    bool has_sought_table;
};

void thawlib_index_note(struct index *index, struct place frame_start);

/* The last start of a frame at or before this offset in the output, as far as can be told without decoding. The source
 * can seek, and path may be empty. May wait. */
struct place thawlib_index_find(struct index *index, struct source *source, const char *path, uint64_t output);

void thawlib_index_free(struct index *index);

#endif
