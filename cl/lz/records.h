/* What a format hands to the LZ77 execution kernels. */
#ifndef THAW_CL_LZ_RECORDS_H
#define THAW_CL_LZ_RECORDS_H

#include "cl/common/binding.h"

enum {
    LZ_SPAN_BITS = 17,                 /* a span yields at most 128 KiB */
    LZ_SEQUENCE_BYTES = 8,             /* see cl/lz/sequence.h */
    LZ_WIDE_BYTES = 4,                 /* more for each sequence of a span with wide offsets */
    LZ_NARROW_LIMIT = (1 << 29) - 1,   /* offsets below this need no such thing */
    LZ_MOST_SCATTERED = (1 << 14) - 1, /* literals in one record of that kind */
    LZ_CHASE_TILE = 4096,
    LZ_CELL_BYTES = 4,

    /* A round takes every cell at least LZ_CHASE_HOPS times as far as the last one did, and every hop leaves a
     * span, so two rounds finish any frame of up to LZ_MOST_SPANS. */
    LZ_CHASE_HOPS = 256,
    LZ_CHASE_ROUNDS = 2,
    LZ_MOST_SPANS = LZ_CHASE_HOPS * LZ_CHASE_HOPS,

    LZ_HISTORY_TILE = 16384,
    LZ_PAGE_BITS = 18 /* of resident memory */
};

/* Bytes in resident memory, found through a list of pages. */
struct lz_resident {
    uint32_t size;
    uint32_t first_page; /* in the batch's page list */
};

/* Blocks whose outputs follow one another. Written by the host. Without capacity, none of them is executed. */
struct lz_slice {
    uint32_t first_block, block_count;
    uint32_t out, capacity;
};

/* The part of a frame that is in this batch. Written by the host. */
struct lz_frame {
    uint32_t first_span, span_count;
    uint32_t window; /* not 0 */
    uint16_t chased; /* by expand and chase, not by walk */
    uint16_t kept;   /* it goes on in a later batch, so its output is added to its history */
    struct lz_resident dictionary;
    struct lz_resident history; /* its size stops at window + 1, which is enough to put the dictionary out of reach */
    uint32_t history_head, history_capacity; /* the history is a ring, and the next byte goes at its head */
};

/* Written by the format's kernels, and counted down by execution. A frame is done when nothing is left. */
struct lz_progress {
    uint32_t verdict;   /* of everything before execution; unless it is success, the frame is skipped */
    uint32_t out, size; /* out is an arena offset */
    uint32_t spans_left, tiles_left;
    uint32_t bad_match; /* 0, or the complement of the position of the first match whose offset reaches too far */
};

INLINE uint32_t lz_status_after_execution(struct lz_progress progress, uint32_t generation)
{
    uint32_t status = verdict_status(progress.verdict, generation);
    if (status != THAW_OK)
        return status;
    return progress.spans_left || progress.tiles_left ? THAW_E_DEVICE : progress.bad_match ? THAW_E_OFFSET : THAW_OK;
}

/* The tiles that a frame's part of this size has to count down. */
INLINE uint32_t lz_tiles_of(GLOBAL const struct lz_frame *frame, uint32_t size)
{
    uint32_t chased = frame->chased ? size : 0, kept = frame->kept ? (size < frame->window ? size : frame->window) : 0;
    return (chased + LZ_CHASE_TILE - 1) / LZ_CHASE_TILE + (kept + LZ_HISTORY_TILE - 1) / LZ_HISTORY_TILE;
}

enum lz_span_flag {
    LZ_ONE_LITERAL = 1 << 0, /* all the literals are the first */
    LZ_WIDE_OFFSETS = 1 << 1,
    LZ_LIMITED_REACH = 1 << 3, /* it has no relative offsets, and recent[0] is how far before it a match may start */
    LZ_SCATTERED_LITERALS = 1 << 2 /* they lie apart, and each record says where; the span leaves none */
};

/* Sequences, then any literals that they leave. Written by the format's kernels, with arena offsets. */
struct lz_span {
    uint32_t position, size; /* in the frame's part */
    uint32_t literals, literal_count;
    uint32_t sequences, sequence_count;
    uint32_t flags;
    uint32_t recent[3]; /* the offsets that the span's own may be relative to */
};

/* A frame's share of the groups of a kernel that only some frames need. Written by the host. */
struct lz_share {
    uint32_t frame;
    uint32_t first_tile;
    uint32_t first_span; /* counted over these frames alone */
};

#endif
