#include "daemon/formats/openzl/sums.h"

#include "daemon/formats/openzl/answers.h"

struct tile_sums {
    buffer_index buffer;
    uint32_t count, scan_at;
};

static struct tile_sums sum_tiles(const struct node *node, const struct value *input, struct openzl_scan scan)
{
    buffer_index tables = node->chunk->shared->buffers.tables;
    scan.width = input->width;
    struct tile_sums tiles = { .count = (uint32_t)divide_up(input->count, OPENZL_TILE),
                               .scan_at = add_to_tables(node, &scan, sizeof scan) };
    tiles.buffer = new_scratch(node, sizeof(uint64_t), tiles.count + 1);
    launch(node, KERNEL_OPENZL_SUM_TILES, input->count, BUFFERS(tables, input->bytes), BUFFERS(tiles.buffer),
           PARAMETERS(tiles.scan_at));
    launch(node, KERNEL_OPENZL_SCAN_TILES, 1, BUFFERS(tables, tiles.buffer), BUFFERS(tiles.buffer),
           PARAMETERS(tiles.scan_at, tiles.count));
    return tiles;
}

struct value running_sums(const struct node *node, const struct value *input, struct openzl_scan scan)
{
    struct tile_sums tiles = sum_tiles(node, input, scan);
    struct value sums = new_value(node, THAW_OUTPUT_NUMERIC, scan.sum_width, (uint64_t)input->count + 1);
    launch(node, KERNEL_OPENZL_RUNNING_SUMS, sums.count,
           BUFFERS(node->chunk->shared->buffers.tables, input->bytes, tiles.buffer), BUFFERS(sums.bytes),
           PARAMETERS(tiles.scan_at));
    return sums;
}

void check_total(const struct node *node, const struct value *input, struct openzl_scan scan)
{
    sum_tiles(node, input, scan);
}

bool learn_total(struct node *node, const struct value *input, struct openzl_scan scan, uint64_t *total)
{
    const uint8_t *answer = answer_to(node, ASK_SIZES, sizeof *total);
    if (answer) {
        *total = read_le(answer, sizeof *total);
        return require(node, *total <= INT64_MAX, THAW_E_SIZE_OVERFLOW);
    }
    scan.least = 0;
    scan.most = UINT64_MAX;
    struct tile_sums tiles = sum_tiles(node, input, scan);
    tell(node, part_of(node, tiles.buffer, tiles.count * sizeof *total, sizeof *total), sizeof *total,
         ask(node, ASK_SIZES, sizeof *total));
    return false;
}
