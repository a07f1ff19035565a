/* The parts of a zstd dictionary (RFC 8878, 5). */
#ifndef THAW_ZSTD_DICTIONARY_H
#define THAW_ZSTD_DICTIONARY_H

#include "daemon/base/memory.h"

struct zstd_dictionary {
    struct attachment attachment;
    bool valid;
    bool trained; /* else raw content, with no id and no tables */
    uint32_t id;
    uint32_t huffman_at, offsets_at, match_lengths_at, literal_lengths_at; /* where each table is described */
    uint32_t content_at;
    uint32_t repeats[3];
};

/* Parsed on first use, and kept with the memory. NULL without memory. */
const struct zstd_dictionary *zstd_dictionary_of(struct memory *memory);

#endif
