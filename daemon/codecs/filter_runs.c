#include "daemon/codecs/filter_runs.h"

#include "cl/common/crc_product.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <string.h>

#define CRC32C_OVER_A_TILE 0xFE7740E6u /* x to the power of CHECK_TILE's bits, modulo the polynomial */
#define BYTES_PER_FILTER 768           /* the rows, receipts and padding of delta's five runs */

static const struct transform reordering[] = {
    [THAW_FILTER_UNSHUFFLE] = { "unshuffle", KERNEL_STAGE_UNSHUFFLE, NULL },
    [THAW_FILTER_BIT_UNSHUFFLE] = { "bit unshuffle", KERNEL_STAGE_BIT_UNSHUFFLE, NULL },
    [THAW_FILTER_BYTE_SWAP] = { "byte swap", KERNEL_STAGE_BYTE_SWAP, NULL },
};
static const struct transform sum_tiles = { "tile sums", KERNEL_STAGE_TILE_SUMS, NULL };
static const struct transform running_sums = { "running sums", KERNEL_STAGE_RUNNING_SUMS, NULL };
static const struct transform fletcher32 = { "fletcher32", KERNEL_STAGE_FLETCHER32, NULL };
static const struct transform crc32c = { "crc32c", KERNEL_STAGE_CRC32C, NULL };

void filter_runs_begin(struct filter_runs *runs, struct plan *plan)
{
    runs->plan = plan;
    runs->run_count = runs->checksum_count = runs->signed_count = 0;
    runs->verdict_buffer = plan_add_scratch(plan, "receipts", shape_of_table(sizeof(uint32_t), 0));
    runs->checksum_buffer = plan_add_scratch(plan, "checksums", shape_of_table(sizeof(struct tile_checksum), 0));
}

void filter_runs_end(struct filter_runs *runs)
{
    if (runs->plan->incomplete)
        return;
    plan_buffer(runs->plan, runs->verdict_buffer)->shape.count = runs->run_count;
    plan_buffer(runs->plan, runs->checksum_buffer)->shape.count = runs->checksum_count;
    PLAN_REPORT(runs->plan, runs->verdict_buffer, runs->verdicts);
    PLAN_REPORT(runs->plan, runs->checksum_buffer, runs->checksums);
}

void filter_runs_free(struct filter_runs *runs)
{
    free(runs->verdicts.at);
    free(runs->checksums.at);
}

void filter_runs_add(struct filter_runs *runs, const struct transform *transform, uint32_t elements,
                     struct buffer_list inputs, struct buffer_list outputs, struct parameters parameters)
{
    if (elements == 0)
        return;
    struct run run = { transform, WHOLE_BATCH, elements, 1 + parameters.count, .parameters = { runs->run_count++ } };
    buffer_index written[3];
    memcpy(run.parameters + 1, parameters.at, parameters.count * sizeof *parameters.at);
    memcpy(written, outputs.at, outputs.count * sizeof *outputs.at);
    written[outputs.count] = runs->verdict_buffer;
    plan_add_run(runs->plan, run, inputs, (struct buffer_list){ written, outputs.count + 1 });
}

/* Three levels of tiles are enough for any chunk. */
static void add_delta(struct filter_runs *runs, const struct filter *filter, buffer_index from, uint32_t count,
                      buffer_index to)
{
    static const struct filter of_sums = { .width = sizeof(uint64_t), .stored_width = sizeof(uint64_t) };
    struct parameters parameters = RUN_PARAMETERS(filter->width, filter->stored_width, filter->is_signed);
    uint32_t tiles = (uint32_t)divide_up(count, DELTA_TILE);
    buffer_index starts = from;
    if (tiles > 1) {
        struct shape shape = { THAW_OUTPUT_NUMERIC, sizeof(uint64_t), tiles, false };
        buffer_index sums = plan_add_scratch(runs->plan, "tile sums", shape);
        starts = plan_add_scratch(runs->plan, "tile starts", shape);
        filter_runs_add(runs, &sum_tiles, count, BUFFERS(from, from), BUFFERS(sums), parameters);
        add_delta(runs, &of_sums, sums, tiles, starts);
    }
    filter_runs_add(runs, &running_sums, count, BUFFERS(from, starts), BUFFERS(to), parameters);
}

void filter_runs_add_filter(struct filter_runs *runs, const struct filter *filter, buffer_index from, uint32_t size,
                            buffer_index to)
{
    if (filter->kind == THAW_FILTER_DELTA)
        add_delta(runs, filter, from, size / filter->stored_width, to);
    else
        filter_runs_add(runs, &reordering[filter->kind], size, BUFFERS(from), BUFFERS(to),
                        RUN_PARAMETERS(filter->width, filter->block_size));
}

static uint32_t tiles_of(struct planned_check check)
{
    return (uint32_t)max_u64(divide_up(check.size, CHECK_TILE), 1);
}

struct planned_check filter_runs_add_check(struct filter_runs *runs, enum thaw_filter_kind kind, buffer_index from,
                                           uint32_t size)
{
    struct planned_check check = { kind, size - CHECK_BYTES, runs->checksum_count };
    runs->checksum_count += tiles_of(check);
    filter_runs_add(runs, kind == THAW_FILTER_CRC32C ? &crc32c : &fletcher32, tiles_of(check), BUFFERS(from),
                    BUFFERS(runs->checksum_buffer), RUN_PARAMETERS(check.size, check.first_checksum));
    return check;
}

/* Tiles' sums take less than a hundredth. */
uint64_t filter_memory(const struct filter *filter, uint64_t size)
{
    return BYTES_PER_FILTER + size / 100 + (filter_is_check(filter->kind) ? 0 : filter_output_size(filter, size));
}

enum thaw_status filter_runs_status(struct filter_runs *runs, uint32_t generation)
{
    while (runs->signed_count < runs->run_count &&
           verdict_status(runs->verdicts.at[runs->signed_count], generation) == THAW_OK)
        runs->signed_count++;
    return runs->signed_count == runs->run_count ? THAW_OK : THAW_E_DEVICE;
}

static uint32_t join_fletcher(uint32_t before, uint32_t tile, uint64_t tile_size)
{
    uint64_t first = before & UINT16_MAX, second = (before >> 16) + first * divide_up(tile_size, 2) + (tile >> 16);
    return fletcher_fold(second) << 16 | fletcher_fold(first + (tile & UINT16_MAX));
}

bool filter_runs_check_passes(const struct filter_runs *runs, struct planned_check check)
{
    const struct tile_checksum *tiles = &runs->checksums.at[check.first_checksum];
    uint32_t checksum = tiles->computed;
    for (uint64_t i = 1; i < tiles_of(check); i++)
        checksum = check.kind == THAW_FILTER_CRC32C
                       ? crc_multiply(CRC_32C, checksum, CRC32C_OVER_A_TILE) ^ tiles[i].computed
                       : join_fletcher(checksum, tiles[i].computed, min_u64(check.size - i * CHECK_TILE, CHECK_TILE));
    return check_passes(check.kind, checksum, tiles->stored);
}
