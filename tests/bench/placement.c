/* Times chunks of a smooth, noisy array of uint16 from a host region into their places, through a running thawd. Each
 * argument is one row. Every row's values are compared. */
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/cli/message.h"
#include "tests/bench/device_region/cuda.h"

#include <blosc.h>
#include <libdeflate.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define USAGE                                                                                                          \
    "usage: placement SLABS CODEC,DEPTH,SIDE,ORDER,TARGET,ENGINE,CHUNKS_PER_REQUEST...\n"                              \
    "  CODEC   zstd, shuffle-zlib, blosc-lz4, blosc-blosclz or blosc-zstd-bits\n"                                      \
    "  chunks  DEPTH x SIDE x SIDE, in slabs of 32 x 1024 x 1024, stored in ORDER C or F\n"                            \
    "  TARGET  host or gpu;  ENGINE  auto, opencl, cpu, or timed for opencl with THAW_TIMED"
#define SLAB_BYTES (64 * MIB)
#define POISON 0xA5

enum {
    SLAB_DEPTH = 32,
    SIDE = 1024,
    WIDTH = sizeof(uint16_t),
    RUNS = 5, /* after one to warm up */
    NAME_SIZE = 24
};

struct row {
    char codec[NAME_SIZE], order, target[NAME_SIZE], engine[NAME_SIZE];
    uint64_t depth, side, per_request;
};

/* Every slab has the same values, and its own copy of their chunks. */
struct bench {
    uint64_t slabs;
    uint16_t *values;
    thaw_client *client;
    thaw_region *input, *host, *gpu_region;
    struct gpu_memory gpu;
    struct row encoded;
    uint64_t *starts; /* of one slab's chunks, and their end */
};

static bool called(int status)
{
    return status == THAW_OK || complain("%s: %s", thaw_strerror(status), thaw_last_error());
}

static void make_values(uint16_t *values)
{
    float wave[SIDE + SLAB_DEPTH];
    for (size_t i = 0; i < COUNT_OF(wave); i++)
        wave[i] = sinf((float)i / 40);
    uint32_t random = 1;
    for (size_t i = 0; i < SLAB_BYTES / WIDTH; i++) {
        random = random * 1664525 + 1013904223;
        values[i] =
            (uint16_t)(2000 + 1000 * wave[i % SIDE + i / SIDE / SIDE] * wave[i / SIDE % SIDE]) + (random >> 8) % 24;
    }
}

static uint64_t chunk_bytes(const struct row *row)
{
    return row->depth * row->side * row->side * WIDTH;
}

/* In elements. */
static uint64_t origin_of(const struct row *row, uint64_t chunk)
{
    uint64_t across = SIDE / row->side;
    return (chunk / across / across * row->depth * SIDE + chunk / across % across * row->side) * SIDE +
           chunk % across * row->side;
}

static void describe_axes(const struct row *row, struct thaw_axis axes[3])
{
    int64_t side = (int64_t)row->side, depth = (int64_t)row->depth;
    axes[0] =
        (struct thaw_axis){ row->depth, WIDTH * (row->order == 'C' ? side * side : 1), (int64_t)WIDTH * SIDE * SIDE };
    axes[1] = (struct thaw_axis){ row->side, WIDTH * (row->order == 'C' ? side : depth), (int64_t)WIDTH * SIDE };
    axes[2] = (struct thaw_axis){ row->side, WIDTH * (row->order == 'C' ? 1 : side * depth), WIDTH };
}

static bool is(const char *name, const char *other)
{
    return strcmp(name, other) == 0;
}

static void cut_chunk(const struct row *row, const uint16_t *first, uint8_t *chunk)
{
    struct thaw_axis axes[3];
    describe_axes(row, axes);
    bool shuffles = is(row->codec, "shuffle-zlib");
    for (uint64_t z = 0; z < row->depth; z++) {
        for (uint64_t y = 0; y < row->side; y++) {
            for (uint64_t x = 0; x < row->side; x++) {
                uint64_t at = z * axes[0].chunk_stride + y * axes[1].chunk_stride + x * axes[2].chunk_stride;
                uint16_t value = first[(z * SIDE + y) * SIDE + x];
                chunk[shuffles ? at / WIDTH : at] = (uint8_t)value;
                chunk[shuffles ? (at + chunk_bytes(row)) / WIDTH : at + 1] = value >> 8;
            }
        }
    }
}

static size_t encode(const char *codec, const uint8_t *chunk, size_t size, uint8_t *to)
{
    if (is(codec, "zstd"))
        return ZSTD_compress(to, 2 * size, chunk, size, 3);
    if (is(codec, "shuffle-zlib")) {
        struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(4);
        size_t encoded = libdeflate_zlib_compress(compressor, chunk, size, to, 2 * size);
        libdeflate_free_compressor(compressor);
        return encoded;
    }
    bool has_bits = is(codec, "blosc-zstd-bits");
    int encoded = blosc_compress_ctx(has_bits ? 3 : 5, has_bits ? BLOSC_BITSHUFFLE : BLOSC_SHUFFLE, WIDTH, size, chunk,
                                     to, 2 * size, has_bits ? "zstd" : codec + strlen("blosc-"), 0, 1);
    return encoded > 0 ? (size_t)encoded : 0;
}

static void encode_slabs(struct bench *bench, const struct row *row, uint64_t count)
{
    const struct row *last = &bench->encoded;
    if (is(last->codec, row->codec) && last->depth == row->depth && last->side == row->side &&
        last->order == row->order)
        return;
    uint8_t *chunk = malloc(chunk_bytes(row)), *input = thaw_region_data(bench->input);
    free(bench->starts);
    bench->starts = calloc(count + 1, sizeof *bench->starts);
    if (!chunk || !bench->starts)
        abort();
    for (uint64_t i = 0; i < count; i++) {
        cut_chunk(row, bench->values + origin_of(row, i), chunk);
        bench->starts[i + 1] = bench->starts[i] + encode(row->codec, chunk, chunk_bytes(row), input + bench->starts[i]);
    }
    for (uint64_t slab = 1; slab < bench->slabs; slab++)
        memcpy(input + slab * bench->starts[count], input, bench->starts[count]);
    bench->encoded = *row;
    free(chunk);
}

/* Returns the time from the first submission to the last result, or 0 after a failure. */
static int64_t place_all(thaw_client *client, const struct thaw_item *items, size_t count, size_t each, size_t *on_gpu)
{
    int64_t start = clock_now();
    for (size_t sent = 0; sent < count; sent += each)
        if (!called(thaw_submit(client, items + sent, min_u64(each, count - sent), NULL)))
            return 0;
    struct thaw_result results[256] = { { .struct_size = sizeof *results } };
    *on_gpu = 0;
    for (size_t reaped = 0, more = 0; reaped < count; reaped += more) {
        if (!called(thaw_reap(client, results, COUNT_OF(results), -1, &more)))
            return 0;
        for (size_t i = 0; i < more; i++) {
            *on_gpu += results[i].engine == THAW_ENGINE_OPENCL;
            if (results[i].status != THAW_OK)
                return complain("a chunk failed: %s", thaw_strerror((int)results[i].status));
        }
    }
    return clock_now() - start;
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static bool time_items(struct bench *bench, const struct row *row, const struct thaw_item *items, size_t count)
{
    uint8_t *host = thaw_region_data(bench->host);
    uint64_t size = bench->slabs * SLAB_BYTES;
    bool is_gpu = is(row->target, "gpu");
    int64_t times[1 + RUNS];
    size_t on_gpu = 0;
    for (size_t run = 0; run <= RUNS; run++) {
        if (run == RUNS && (is_gpu ? !gpu_fill(&bench->gpu, POISON) : !memset(host, POISON, size)))
            return false;
        if ((times[run] = place_all(bench->client, items, count, row->per_request, &on_gpu)) == 0)
            return false;
    }
    if (is_gpu && !gpu_read(&bench->gpu, host, size))
        return false;
    for (uint64_t at = 0; at < size; at += SLAB_BYTES)
        if (memcmp(host + at, bench->values, SLAB_BYTES) != 0)
            return complain("the values are wrong");
    qsort(times + 1, RUNS, sizeof *times, ascending);
    int64_t median = times[1 + RUNS / 2];
    printf("%6.1f GB/s, at best %6.1f; ratio %.2f; %3zu%% on opencl\n", (double)size / (double)median,
           (double)size / (double)times[1], (double)SLAB_BYTES / (double)bench->starts[count / bench->slabs],
           100 * on_gpu / count);
    return fflush(stdout) == 0;
}

static bool measure(struct bench *bench, const struct row *row)
{
    static const struct thaw_filter shuffle = { .kind = THAW_FILTER_UNSHUFFLE, .width = WIDTH };
    uint64_t per_slab = SLAB_BYTES / chunk_bytes(row), count = per_slab * bench->slabs;
    bool is_gpu = is(row->target, "gpu"), shuffles = is(row->codec, "shuffle-zlib");
    if (is_gpu && !bench->gpu_region &&
        !(gpu_allocate(bench->slabs * SLAB_BYTES, &bench->gpu) &&
          called(thaw_region_import(bench->client, &bench->gpu.exported, &bench->gpu_region))))
        return false;
    encode_slabs(bench, row, per_slab);
    struct thaw_axis axes[3];
    describe_axes(row, axes);
    const struct thaw_stage stage = {
        sizeof stage, shuffles, 0, COUNT_OF(axes), &shuffle, axes, chunk_bytes(row), WIDTH
    };
    const struct thaw_params params = {
        .struct_size = sizeof params,
        .format = shuffles                 ? THAW_FORMAT_ZLIB
                  : is(row->codec, "zstd") ? THAW_FORMAT_ZSTD
                                           : THAW_FORMAT_BLOSC,
        .engine = is(row->engine, "auto")  ? THAW_ENGINE_AUTO
                  : is(row->engine, "cpu") ? THAW_ENGINE_CPU
                                           : THAW_ENGINE_OPENCL,
        .flags = is(row->engine, "timed") ? THAW_TIMED : 0,
    };
    struct thaw_item *items = calloc(count, sizeof *items);
    const uint8_t *input = thaw_region_data(bench->input);
    for (uint64_t i = 0; items && i < count; input += items[i++].input_size)
        items[i] = (struct thaw_item){ .struct_size = sizeof *items,
                                       .input = input,
                                       .input_size = bench->starts[i % per_slab + 1] - bench->starts[i % per_slab],
                                       .output = thaw_region_data(is_gpu ? bench->gpu_region : bench->host),
                                       .room = bench->slabs * SLAB_BYTES,
                                       .params = &params,
                                       .stage = &stage,
                                       .array_offset = origin_of(row, i) * WIDTH };
    bool succeeded = items ? time_items(bench, row, items, count) : complain("out of memory");
    free(items);
    return succeeded;
}

static bool read_row(const char *text, struct row *row)
{
    char numbers[3][NAME_SIZE];
    if (sscanf(text, "%23[^,],%23[^,],%23[^,],%c,%23[^,],%23[^,],%23s", row->codec, numbers[0], numbers[1], &row->order,
               row->target, row->engine, numbers[2]) != 7)
        return complain(USAGE);
    row->depth = strtoull(numbers[0], NULL, 10);
    row->side = strtoull(numbers[1], NULL, 10);
    row->per_request = strtoull(numbers[2], NULL, 10);
    bool divides = row->depth > 0 && SLAB_DEPTH % row->depth == 0 && row->side > 0 && SIDE % row->side == 0;
    bool is_known = is(row->codec, "zstd") || is(row->codec, "shuffle-zlib") ||
                    strncmp(row->codec, "blosc-", strlen("blosc-")) == 0;
    return (divides && is_known && row->per_request > 0) || complain(USAGE);
}

int main(int argc, char **argv)
{
    static uint16_t values[SLAB_BYTES / WIDTH];
    static struct bench bench = { .values = values };
    messages_start("placement");
    bench.slabs = argc > 2 ? strtoull(argv[1], NULL, 10) : 0;
    make_values(values);
    bool succeeded = (bench.slabs > 0 || complain(USAGE)) && called(thaw_connect(NULL, &bench.client)) &&
                     called(thaw_region_create(bench.client, (bench.slabs + 2) * SLAB_BYTES, &bench.input)) &&
                     called(thaw_region_create(bench.client, bench.slabs * SLAB_BYTES, &bench.host));
    for (int i = 2; succeeded && i < argc; i++) {
        struct row row;
        succeeded = read_row(argv[i], &row) && printf("%-44s", argv[i]) > 0 && measure(&bench, &row);
    }
    thaw_disconnect(bench.client);
    free(bench.starts);
    return exit_status(succeeded);
}
