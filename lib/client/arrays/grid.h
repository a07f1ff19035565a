/* The chunks that a selection touches, and the piece of each that goes into the result. */
#ifndef THAW_LIB_GRID_H
#define THAW_LIB_GRID_H

#include "lib/client/link/state.h"

/* Selects `count` indices from `first` on. Strides are in bytes: from one index to the next in a decoded chunk, and
 * from one selected element to the next in the result. */
struct selected_axis {
    uint64_t first, step, count;
    uint64_t chunk_length;
    int64_t chunk_stride, result_stride;
};

struct grid_axis {
    struct selected_axis selected; /* its `first` counts from the first chunk that is touched */
    uint64_t chunks;               /* that are touched */
    uint64_t number_stride;
};

/* A chunk's number counts the touched chunks in C order. Its ordinal counts them in the result's order. */
struct grid {
    uint64_t chunk_size, element_size;
    uint64_t chunk_count;
    uint64_t chunk_offset; /* from the axes that select one index, and are left out below */
    unsigned rank;
    struct grid_axis axes[THAW_MOST_AXES]; /* the result's outermost comes first */
};

struct piece {
    uint64_t chunk_offset;
    int64_t result_offset;
    struct thaw_axis axes[THAW_MOST_AXES]; /* as many as the grid has */
};

/* No count, step or length is 0, and there are at most THAW_MOST_AXES. */
void thawlib_grid_init(struct grid *grid, const struct selected_axis *axes, unsigned rank, uint64_t element_size);

uint64_t thawlib_chunk_number(const struct grid *grid, uint64_t ordinal);

/* A missing chunk is stood in for by one row of the fill value, of this size. */
uint64_t thawlib_fill_row_size(const struct grid *grid);

void thawlib_find_piece(const struct grid *grid, uint64_t ordinal, bool is_missing, struct piece *piece);

/* The lowest offset that the selection has in the result, which is at most 0, and the bytes from there to its end. */
void thawlib_grid_extent(const struct grid *grid, int64_t *lowest, uint64_t *size);

struct chunk_bytes {
    const uint8_t *data;
    uint64_t size;
    bool is_missing;
};

/* Copies the pieces of the chunks that follow each other from an ordinal on, on several threads. May wait. */
void thawlib_place_on_host(thaw_client *client, const struct grid *grid, uint64_t first_ordinal,
                           const struct chunk_bytes *chunks, size_t count, uint8_t *result);

#endif
