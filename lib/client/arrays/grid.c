#include "lib/client/arrays/grid.h"

#include "lib/base/box.h"
#include "lib/base/bytes.h"
#include "lib/base/huge_pages.h"
#include "lib/client/link/crew.h"

#include <stdlib.h>

/* A thread reads at least this much of a chunk in one place, or a transpose would fetch each cache line many times. */
#define SHORTEST_READ 256

/* A result is fresh memory, and clearing it costs more than the copy. One chunk may reach into many huge pages, and
 * threads that meet in one each clear a page of their own. So a thread takes one layer, along the outermost axis, of
 * many neighbouring chunks: about a page, which is then in its cache. */
struct placing {
    const struct grid *grid;
    uint64_t first_ordinal;
    const struct chunk_bytes *chunks;
    size_t count;
    uint8_t *result;
    uint64_t neighbours, layers;
};

static bool skips_chunks(const struct selected_axis *axis)
{
    return axis->step >= axis->chunk_length;
}

static uint64_t longest_count(const struct selected_axis *axis)
{
    return min_u64(axis->count, divide_up(axis->chunk_length, axis->step));
}

static void insert_axis(struct grid *grid, struct grid_axis axis)
{
    unsigned at = grid->rank++;
    for (; at > 0 && llabs(grid->axes[at - 1].selected.result_stride) <= llabs(axis.selected.result_stride); at--)
        grid->axes[at] = grid->axes[at - 1];
    grid->axes[at] = axis;
}

void thawlib_grid_init(struct grid *grid, const struct selected_axis *axes, unsigned rank, uint64_t element_size)
{
    *grid = (struct grid){ .chunk_size = element_size, .element_size = element_size, .chunk_count = 1 };
    for (unsigned i = rank; i-- > 0;) {
        struct selected_axis axis = axes[i];
        axis.first %= axis.chunk_length;
        const uint64_t last = axis.first + (axis.count - 1) * axis.step;
        const uint64_t chunks = skips_chunks(&axis) ? axis.count : last / axis.chunk_length + 1;
        if (axis.count > 1)
            insert_axis(grid, (struct grid_axis){ axis, chunks, grid->chunk_count });
        else
            grid->chunk_offset += axis.first * (uint64_t)axis.chunk_stride;
        grid->chunk_count *= chunks;
        grid->chunk_size *= axis.chunk_length;
    }
}

uint64_t thawlib_chunk_number(const struct grid *grid, uint64_t ordinal)
{
    uint64_t number = 0;
    for (unsigned i = grid->rank; i-- > 0; ordinal /= grid->axes[i].chunks)
        number += ordinal % grid->axes[i].chunks * grid->axes[i].number_stride;
    return number;
}

uint64_t thawlib_fill_row_size(const struct grid *grid)
{
    return grid->element_size * (grid->rank > 0 ? longest_count(&grid->axes[grid->rank - 1].selected) : 1);
}

/* How many selected indices lie before one of the touched chunks. */
static uint64_t selected_before(const struct selected_axis *axis, uint64_t chunk)
{
    if (chunk == 0 || skips_chunks(axis))
        return chunk;
    return min_u64(divide_up(chunk * axis->chunk_length - axis->first, axis->step), axis->count);
}

void thawlib_find_piece(const struct grid *grid, uint64_t ordinal, bool is_missing, struct piece *piece)
{
    piece->chunk_offset = is_missing ? 0 : grid->chunk_offset;
    piece->result_offset = 0;
    for (unsigned i = grid->rank; i-- > 0; ordinal /= grid->axes[i].chunks) {
        const struct selected_axis *axis = &grid->axes[i].selected;
        const uint64_t chunk = ordinal % grid->axes[i].chunks, before = selected_before(axis, chunk);
        piece->axes[i] = (struct thaw_axis){ selected_before(axis, chunk + 1) - before, 0, axis->result_stride };
        piece->result_offset += (int64_t)before * axis->result_stride;
        if (is_missing) {
            piece->axes[i].chunk_stride = i == grid->rank - 1 ? (int64_t)grid->element_size : 0;
        } else {
            piece->axes[i].chunk_stride = skips_chunks(axis) ? 0 : axis->chunk_stride * (int64_t)axis->step;
            piece->chunk_offset += (axis->first + before * axis->step) % axis->chunk_length * axis->chunk_stride;
        }
    }
}

void thawlib_grid_extent(const struct grid *grid, int64_t *lowest, uint64_t *size)
{
    *lowest = 0;
    *size = grid->element_size;
    for (const struct grid_axis *axis = grid->axes; axis < grid->axes + grid->rank; axis++) {
        const int64_t reach = (int64_t)(axis->selected.count - 1) * axis->selected.result_stride;
        *lowest += reach < 0 ? reach : 0;
        *size += (uint64_t)llabs(reach);
    }
}

static void skip(struct piece *piece, const struct thaw_axis *axis, uint64_t count)
{
    piece->chunk_offset += (uint64_t)axis->chunk_stride * count;
    piece->result_offset += axis->array_stride * (int64_t)count;
}

static void copy_piece(const struct grid *grid, struct piece *piece, const uint8_t *chunk, uint8_t *result)
{
    struct box box = { .row = (uint32_t)grid->element_size };
    for (unsigned i = grid->rank; i-- > 0;) {
        const struct thaw_axis *axis = &piece->axes[i];
        const int64_t direction = axis->array_stride < 0 ? -1 : 1;
        if (direction < 0)
            skip(piece, axis, axis->count - 1);
        if (axis->count > 1)
            box.axes[box.rank++] = (struct axis){ (uint32_t)axis->count, (int32_t)(direction * axis->chunk_stride),
                                                  (uint64_t)(direction * axis->array_stride) };
    }
    box_simplify(&box);
    box_copy(&box, chunk + piece->chunk_offset, result + piece->result_offset);
}

/* False if nothing of the piece lies in the layer. */
static bool cut_layer(struct piece *piece, uint64_t layer, uint64_t layers)
{
    struct thaw_axis *outermost = &piece->axes[0];
    const uint64_t start = outermost->count * layer / layers, end = outermost->count * (layer + 1) / layers;
    skip(piece, outermost, start);
    outermost->count = end - start;
    return end > start;
}

static void place_layer(void *context, size_t index)
{
    const struct placing *placing = context;
    const size_t first = index / placing->layers * placing->neighbours;
    for (size_t i = first; i < min_u64(first + placing->neighbours, placing->count); i++) {
        struct piece piece;
        thawlib_find_piece(placing->grid, placing->first_ordinal + i, placing->chunks[i].is_missing, &piece);
        if (placing->grid->rank == 0 || cut_layer(&piece, index % placing->layers, placing->layers))
            copy_piece(placing->grid, &piece, placing->chunks[i].data, placing->result);
    }
}

void thawlib_place_on_host(thaw_client *client, const struct grid *grid, uint64_t first_ordinal,
                           const struct chunk_bytes *chunks, size_t count, uint8_t *result)
{
    uint64_t piece_size = grid->element_size, side_by_side = 1, most_layers = 1;
    for (unsigned i = 0; i < grid->rank; i++) {
        const struct selected_axis *axis = &grid->axes[i].selected;
        piece_size *= longest_count(axis);
        if (i > 0)
            side_by_side *= grid->axes[i].chunks;
        else if (!skips_chunks(axis))
            most_layers = divide_up(longest_count(axis), divide_up(SHORTEST_READ, axis->chunk_stride * axis->step));
    }
    const uint64_t to_a_page = max_u64(HUGE_PAGE / piece_size, 1);
    const uint64_t neighbours = max_u64(min_u64(to_a_page * most_layers, side_by_side), to_a_page);
    const uint64_t layers = min_u64(max_u64(min_u64(neighbours, count) * piece_size / HUGE_PAGE, 1), most_layers);
    struct placing placing = { grid, first_ordinal, chunks, count, result, neighbours, layers };
    thawlib_in_parallel(client, divide_up(count, neighbours) * layers, place_layer, &placing);
}
