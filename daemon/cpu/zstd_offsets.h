/* Holds a zstd frame's match offsets to its window.
 *
 * libzstd follows an offset as far as its buffer goes, and there it finds whatever has overwritten the bytes since. So
 * a block whose table has a code for such an offset has its sequences read here first. Encoders seldom write one. */
#ifndef THAW_CPU_ZSTD_OFFSETS_H
#define THAW_CPU_ZSTD_OFFSETS_H

#include "cl/zstd/tables.h"
#include "daemon/base/memory.h"
#include "lib/framing/zstd_headers.h"

enum {
    MOST_FSE_STATES = 512
};

/* Its value is the baseline plus the extra bits, and the next state is `next` plus the step's bits. */
struct fse_state {
    uint32_t baseline;
    uint16_t next;
    uint8_t extra_bits, step_bits;
};

struct sequence_table {
    uint8_t bytes[ZSTD_DESCRIPTION_BYTES];
    struct zstd_description description; /* in those bytes */
    bool is_described, is_built;
    uint32_t log, most_extra_bits;
    struct fse_state states[MOST_FSE_STATES];
};

struct offset_check {
    bool is_needed;
    bool reads_next_block; /* whatever its table */
    uint64_t reach;        /* of an offset, once the frame has decoded more than this; until then libzstd is exact */
    uint64_t dictionary_size;
    uint32_t largest_block;
    uint32_t repeats[3]; /* one that is within the reach may be out of date */
    struct sequence_table tables[ZSTD_CODES];
};

/* The frame has been admitted with this dictionary, which may be NULL. Sequences that are read must also end on their
 * last bit, and `reads_first_block` asks for that in any case. */
void offset_check_begin(struct offset_check *check, const struct zstd_frame_header *frame, uint64_t reach,
                        struct memory *dictionary, bool reads_first_block);

/* For each compressed block, which follows `position` decoded bytes. The client cannot rewrite the payload. */
enum thaw_status offset_check_block(struct offset_check *check, const struct zstd_block_header *block,
                                    const uint8_t *payload, uint64_t position);

#endif
