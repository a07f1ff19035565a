/* The output stage: the filters that an item's bytes go through beside its codec, and the box of the resulting chunk
 * that is placed in an array. All sizes and strides are checked here, so the engines trust them. */
#ifndef THAW_BASE_STAGE_H
#define THAW_BASE_STAGE_H

#include "daemon/base/item.h"
#include "lib/base/box.h"

#define LARGEST_CHUNK ((uint64_t)INT32_MAX) /* and the largest box */

enum {
    CHECK_BYTES = 4
};

struct filter {
    enum thaw_filter_kind kind;
    uint32_t width, stored_width;
    uint32_t block_size; /* not 0 */
    bool is_signed;
};

/* What many items share. */
struct stage {
    enum thaw_status status; /* unless that is success, nothing else is set */
    uint32_t filter_count, filters_before_codec;
    struct filter filters[THAW_MOST_FILTERS];
    uint32_t coded_size;   /* of the codec's output */
    uint32_t largest_size; /* between there and the chunk */
    uint32_t chunk_size;

    struct box box; /* its row is 0 if it is empty */
    uint32_t box_bytes;

    /* From the client's first element: to the box's first row, and to the ends of what it reads and writes. */
    int64_t first_from, lowest_from, end_from;
    int64_t first_to, end_to;
};

/* One item's. The item itself is what its codec sees: no checksums at the end of its input, the coded size for room,
 * and no output. */
struct item_stage {
    const struct stage *shared;
    uint8_t *to;   /* the box's first row, in the item's output_memory */
    uint32_t from; /* and in the chunk */
    uint64_t input_size;

    /* A device's own. */
    bool is_placed_alone;
    struct passes *passes;
};

static inline bool filter_is_check(enum thaw_filter_kind kind)
{
    return kind == THAW_FILTER_FLETCHER32 || kind == THAW_FILTER_CRC32C;
}

/* For a size that the stage has found to be right. */
static inline uint64_t filter_output_size(const struct filter *filter, uint64_t size)
{
    if (filter->kind == THAW_FILTER_DELTA)
        return size / filter->stored_width * filter->width;
    return filter_is_check(filter->kind) ? size - CHECK_BYTES : size;
}

/* Whether a check's stored word, read as little-endian, goes with the checksum that was computed. */
bool check_passes(enum thaw_filter_kind kind, uint32_t computed, uint32_t stored);

void stage_read(struct stage *stage, const struct thaw_wire_stage *wire);

/* For an admitted item, whose output is still its array. Leaves the item as it was if it refuses. */
enum thaw_status stage_attach(struct item *item, struct item_stage *own, const struct stage *stage,
                              const struct thaw_wire_placement *placement);

/* Whether a filter has to rewrite the input before the codec can read it. */
bool stage_rewrites_input(const struct stage *stage);

/* About what the stage adds to an item's work, in bytes decoded. */
uint64_t stage_cost(const struct item *item);

#endif
