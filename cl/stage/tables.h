/* What the host hands to the output stage's kernels, and what comes back. They also filter Blosc's blocks. */
#ifndef THAW_CL_STAGE_TABLES_H
#define THAW_CL_STAGE_TABLES_H

#include "cl/common/binding.h"

enum {
    REORDER_TILE = 8192, /* bytes */
    DELTA_TILE = 2048,   /* elements */
    CHECK_TILE = 65536,  /* bytes */
    BOX_TILE = 2048,     /* units */
    BOXES_AT_ONCE = 48
};

/* HDF5 keeps both of Fletcher's sums from 1 to 65535, unless they are 0. */
INLINE uint32_t fletcher_fold(uint64_t sum)
{
    return sum == 0 ? 0 : (uint32_t)((sum - 1) % 65535 + 1);
}

/* The checksum of one tile, as if that were all. For Fletcher-32 the last tile is the short one. For CRC-32C it
 * is the first, so that the host carries a CRC only over whole tiles. */
struct tile_checksum {
    uint32_t computed;
    uint32_t stored; /* the word after all the tiles */
};

/* A codec's output that is to be filtered. */
struct coded_chunk {
    uint32_t at, size;
    uint32_t first_frame, frame_count;
};

enum split_source {
    SPLIT_FROM_FRAME, /* `from` is an lz_frame, and if that has failed, the split is zeros */
    SPLIT_FROM_INPUT, /* the `period` bytes at `from`, repeated */
    SPLIT_FROM_BYTE   /* `from` is the byte that fills it */
};

struct joined_split {
    uint32_t first_tile;
    uint32_t to, size;
    uint32_t from, period;
    uint16_t source;      /* enum split_source */
    uint16_t is_filtered; /* then it goes to the filters' input, and else to the output */
};

/* A box is copied in units of 1 to 16 bytes: the largest that its rows and their offsets in the target allow. */
struct assembled_axis {
    uint32_t count;
    uint32_t from, to; /* strides; a negative `from` wraps round */
};

/* Boxes of one shape that go to a client's device memory, each from bytes that lie together in the arena. Like
 * scattered_ranges, they travel as a kernel's argument. */
struct scattered_boxes {
    uint64_t to[BOXES_AT_ONCE], strides[THAW_MOST_AXES];
    uint32_t from[BOXES_AT_ONCE], counts[THAW_MOST_AXES];
    uint32_t rank, unit;
    uint32_t units_per_row, units_per_box;
};

#endif
