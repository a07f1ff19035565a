/* Times zstd frames from a host region into this process's GPU memory, through a running thawd, beside the same frames
 * into a host region. It also checks what only a real driver can show: that a false size is refused. */
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/base/parse_size.h"
#include "lib/cli/contents.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/workload.h"
#include "tests/bench/device_region/cuda.h"

#include <assert.h>
#include <getopt.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define USAGE                                                                                                          \
    "usage: device_region [--frame-size SIZE] [--total SIZE] [--request-size SIZE] [--gap SIZE] [--runs N] "           \
    "[--checksum] FILE"
#define LEVEL 3
#define MOST_RUNS 99
#define POISON 0xA5

struct bench {
    struct workload_spec spec;
    uint64_t request_size, gap; /* the output of one request; the bytes left alone after each frame's */
    uint64_t runs;              /* after one to warm up */
    struct workload workload;
    thaw_client *client;
    thaw_region *input, *host_output, *gpu_output;
    struct gpu_memory gpu;
    struct thaw_item *items;
    struct thaw_result *results;
};

static bool called(int status)
{
    return status == THAW_OK || complain("%s: %s", thaw_strerror(status), thaw_last_error());
}

static bool read_options(struct bench *bench, int argc, char **argv)
{
    static const struct option options[] = { { "frame-size", required_argument, NULL, 0 },
                                             { "total", required_argument, NULL, 0 },
                                             { "request-size", required_argument, NULL, 0 },
                                             { "gap", required_argument, NULL, 0 },
                                             { "runs", required_argument, NULL, 0 },
                                             { "checksum", no_argument, NULL, 'c' },
                                             { 0 } };
    uint64_t *const sizes[] = { &bench->spec.frame_size, &bench->spec.total, &bench->request_size, &bench->gap,
                                &bench->runs };
    for (int index = 0, option; (option = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (option == 'c')
            bench->spec.checksum = true;
        else if (option != 0 || !parse_size(optarg, sizes[index]))
            return complain(USAGE);
    }
    return (optind == argc - 1 && bench->spec.frame_size > 0 && bench->spec.total > 0 && bench->runs - 1 < MOST_RUNS) ||
           complain(USAGE);
}

static bool make_frames(struct bench *bench, const char *path)
{
    struct contents source;
    int error = read_path(path, bench->spec.total, EXCESS_IGNORED, &source);
    if (error)
        return complain("%s: %s", path, strerror(error));
    const char *cause = workload_make(&bench->workload, &bench->spec, source.data, source.size);
    free(source.data);
    return !cause || complain("%s", cause);
}

static bool set_up(struct bench *bench)
{
    static const struct thaw_params params = { .struct_size = sizeof params, .engine = THAW_ENGINE_OPENCL };
    size_t count = bench->workload.frame_count, output_size = bench->spec.total + count * bench->gap;
    if (count == 0) {
        complain("there are no frames");
        return false;
    }
    bench->items = calloc(count, sizeof *bench->items);
    bench->results = calloc(count, sizeof *bench->results);
    if (!bench->items || !bench->results) {
        complain("out of memory");
        return false;
    }
    if (!gpu_allocate(output_size, &bench->gpu) || !called(thaw_connect(NULL, &bench->client)) ||
        !called(thaw_region_import(bench->client, &bench->gpu.exported, &bench->gpu_output)) ||
        !called(thaw_region_create(bench->client, output_size, &bench->host_output)) ||
        !called(thaw_region_create(bench->client, bench->workload.compressed_size, &bench->input)))
        return false;
    uint8_t *input = thaw_region_data(bench->input);
    for (size_t i = 0; i < count; input += bench->items[i++].input_size) {
        struct frame frame = workload_frame(&bench->workload, i);
        bench->results[i].struct_size = sizeof *bench->results;
        bench->items[i] = (struct thaw_item){ .struct_size = sizeof *bench->items,
                                              .input = memcpy(input, frame.compressed, frame.compressed_size),
                                              .input_size = frame.compressed_size,
                                              .room = frame.size,
                                              .params = &params };
    }
    return true;
}

static uint8_t *output_of(const struct bench *bench, thaw_region *region, size_t index)
{
    return (uint8_t *)thaw_region_data(region) + index * (bench->spec.frame_size + bench->gap);
}

/* From the first submission to the last result. */
static bool decode_all(struct bench *bench, thaw_region *output, int64_t *elapsed)
{
    size_t count = bench->workload.frame_count, each = max_u64(bench->request_size / bench->spec.frame_size, 1);
    assert(bench->items);
    for (size_t i = 0; i < count; i++)
        bench->items[i].output = output_of(bench, output, i);
    int64_t start = clock_now();
    for (size_t sent = 0, reaped = 0, more = 0; reaped < count; reaped += more) {
        int status = THAW_OK;
        while (sent < count &&
               (status = thaw_submit(bench->client, bench->items + sent, min_u64(each, count - sent), NULL)) == THAW_OK)
            sent += min_u64(each, count - sent);
        if ((status != THAW_E_AGAIN && !called(status)) ||
            !called(thaw_reap(bench->client, bench->results + reaped, count - reaped, -1, &more)))
            return false;
    }
    *elapsed = clock_now() - start;
    return true;
}

static bool verify(const struct bench *bench)
{
    for (size_t i = 0; i < bench->workload.frame_count; i++) {
        const uint8_t *output = output_of(bench, bench->host_output, i);
        bool right = workload_verify(&bench->workload, i, output);
        for (size_t at = bench->items[i].room; at < bench->items[i].room + bench->gap; at++)
            right = right && output[at] == POISON;
        if (bench->results[i].status != THAW_OK)
            return complain("a frame failed: %s", thaw_strerror((int)bench->results[i].status));
        if (!right || bench->results[i].engine != THAW_ENGINE_OPENCL)
            return complain("frame %zu is wrong", i);
    }
    return true;
}

/* The GPU's bytes are compared in the host region. */
static bool run(struct bench *bench, thaw_region *output, int64_t *elapsed)
{
    uint8_t *host = thaw_region_data(bench->host_output);
    size_t size = thaw_region_size(bench->host_output);
    if (output == bench->gpu_output)
        return gpu_fill(&bench->gpu, POISON) && decode_all(bench, output, elapsed) &&
               gpu_read(&bench->gpu, host, size) && verify(bench);
    memset(host, POISON, size);
    return decode_all(bench, output, elapsed) && verify(bench);
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static bool measure(struct bench *bench, thaw_region *output)
{
    int64_t times[1 + MOST_RUNS] = { 0 };
    for (uint64_t i = 0; i <= bench->runs; i++)
        if (!run(bench, output, &times[i]))
            return false;
    qsort(times + 1, bench->runs, sizeof *times, ascending);
    size_t middle = 1 + bench->runs / 2;
    double bytes = (double)bench->spec.total, median = (double)times[middle];
    json_t *row = json_pack("{sssssIsIsIsbsfsfsf}", "device", bench->gpu.device_name, "output",
                            output == bench->gpu_output ? "device region" : "host region", "frame_size",
                            (json_int_t)bench->spec.frame_size, "bytes", (json_int_t)bench->spec.total, "gap",
                            (json_int_t)bench->gap, "checksum", bench->spec.checksum, "ms", median / 1e6,
                            "gb_per_second", bytes / median, "best_gb_per_second", bytes / (double)times[1]);
    json_dumpf(row, stdout, JSON_REAL_PRECISION(4));
    json_decref(row);
    return putchar('\n') != EOF && fflush(stdout) == 0;
}

static bool refuses_false_sizes(struct bench *bench)
{
    const uint64_t excesses[] = { 1, 2 * MIB, 4 * GIB };
    for (size_t i = 0; i < COUNT_OF(excesses); i++) {
        struct thaw_device_memory claimed = bench->gpu.exported;
        thaw_region *region = NULL;
        claimed.size += excesses[i];
        int status = thaw_region_import(bench->client, &claimed, &region);
        if (status != THAW_E_BAD_REGION)
            return complain("a size %llu bytes too large got: %s", (unsigned long long)excesses[i],
                            thaw_strerror(status));
    }
    return true;
}

int main(int argc, char **argv)
{
    static struct bench bench = { .spec = { .total = GIB, .frame_size = 64 * KIB, .level = LEVEL },
                                  .request_size = 64 * MIB,
                                  .runs = 7 };
    bench.spec.format = workload_format_named("zstd");
    messages_start("device_region");
    bool succeeded = read_options(&bench, argc, argv) && make_frames(&bench, argv[optind]) && set_up(&bench) &&
                     measure(&bench, bench.gpu_output) && refuses_false_sizes(&bench) &&
                     measure(&bench, bench.host_output);
    thaw_disconnect(bench.client);
    workload_release(&bench.workload);
    free(bench.items);
    free(bench.results);
    return exit_status(succeeded);
}
