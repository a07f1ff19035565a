/* Times decoding on the device alone, thaw beside nvCOMP on the same frames, and prints one line of JSON for each.
 * tests/bench/table runs it; by hand, its options are for trying other kernel shapes. */
#include "daemon/device/fleet/discovery.h"
#include "daemon/device/run/trial.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/base/parse_size.h"
#include "lib/cli/thawctl/workload.h"
#include "tests/bench/link.h"
#include "tests/bench/rig.h"

#include <ctype.h>
#include <getopt.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define USAGE                                                                                                          \
    "usage: on_device [--shape NAME=N]... [--compiler OPTIONS] [--batches N]... [--plain] [--store packed|cached]\n"   \
    "                 [--execution walk|chase] [--runs N] [--cache DIR] [--no-peer] [--link] [--copy] [--checksum]\n"  \
    "                 FILE [[FORMAT:]FRAME:TOTAL[:LEVEL] | ready:TOTAL:GLOB]...\n"                                     \
    "FORMAT and ready-made frames are as for thawctl bench."
#define LARGEST_SOURCE GIB
#define STEADY_MS 300 /* a run that is longer than this varies little, so it is timed once */

enum {
    MOST_CHOICES = 16
};

struct arguments {
    struct service_settings settings;
    const char *shapes[MOST_CHOICES], *compiler;
    unsigned batches[MOST_CHOICES];
    unsigned shape_count, batch_count, runs;
    bool no_peer, link, copy, checksum;
};

void fail(const char *what)
{
    fprintf(stderr, "on_device: failed: %s\n", what);
    _Exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    require(memory, "memory");
    return memory;
}

static uint64_t number(const char *text)
{
    uint64_t value = 0;
    require(text && parse_size(text, &value) && value > 0, USAGE);
    return value;
}

static void parse_options(int argc, char **argv, struct arguments *options)
{
    static const struct option known[] = { { "shape", 1, NULL, 's' },
                                           { "compiler", 1, NULL, 'o' },
                                           { "batches", 1, NULL, 'b' },
                                           { "plain", 0, NULL, 'p' },
                                           { "store", 1, NULL, 'l' },
                                           { "execution", 1, NULL, 'e' },
                                           { "runs", 1, NULL, 'r' },
                                           { "cache", 1, NULL, 'c' },
                                           { "no-peer", 0, NULL, 'n' },
                                           { "link", 0, NULL, 'k' },
                                           { "copy", 0, NULL, 'y' },
                                           { "checksum", 0, NULL, 'x' },
                                           { 0 } };
    struct service_settings *settings = &options->settings;
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) { /* NOLINT(concurrency-mt-unsafe) */
        require(option != '?' && options->shape_count < MOST_CHOICES && options->batch_count < MOST_CHOICES, USAGE);
        if (option == 's')
            options->shapes[options->shape_count++] = optarg;
        else if (option == 'o')
            options->compiler = optarg;
        else if (option == 'b')
            options->batches[options->batch_count++] = (unsigned)number(optarg);
        else if (option == 'l')
            settings->literal_store = strcmp(optarg, "cached") == 0 ? LITERAL_STORE_CACHED : LITERAL_STORE_PACKED;
        else if (option == 'e')
            settings->execution = strcmp(optarg, "chase") == 0 ? EXECUTION_CHASE : EXECUTION_WALK;
        else if (option == 'r')
            options->runs = (unsigned)min_u64(number(optarg), MOST_RUNS);
        else if (option == 'c')
            settings->cache_directory = optarg;
        settings->plain_kernels |= option == 'p';
        options->no_peer |= option == 'n';
        options->link |= option == 'k';
        options->copy |= option == 'y';
        options->checksum |= option == 'x';
    }
    require(optind < argc, USAGE);
    if (options->batch_count == 0)
        options->batches[options->batch_count++] = 1;
}

static void override_shape(struct tuning *tuning, const char *assignment)
{
    const struct {
        const char *name;
        uint32_t *field;
    } shapes[] = { { "wide_lanes=", &tuning->wide_lanes },
                   { "local_memory=", &tuning->local_memory },
                   { "lz_lanes=", &tuning->lz_lanes },
                   { "lz_bytes_per_lane=", &tuning->lz_bytes_per_lane },
                   { "lz_loads=", &tuning->lz_loads },
                   { "literal_lanes=", &tuning->literal_lanes },
                   { "literal_blocks=", &tuning->literal_blocks },
                   { "sequence_lanes=", &tuning->sequence_lanes },
                   { "sequence_blocks=", &tuning->sequence_blocks },
                   { "sequence_burst=", &tuning->sequence_burst } };
    size_t i = 0;
    while (i < COUNT_OF(shapes) && strncmp(assignment, shapes[i].name, strlen(shapes[i].name)) != 0)
        i++;
    require(i < COUNT_OF(shapes), "a shape's name, as in struct tuning");
    *shapes[i].field = (uint32_t)number(assignment + strlen(shapes[i].name));
}

static struct device *open_best_device(const struct arguments *options, struct metrics *metrics)
{
    static struct device_info found[MAX_FOUND];
    struct tuning tuning;
    const char *error = NULL;
    require(discover_devices(found) > 0 && tuning_choose(found->limits, &options->settings, &tuning),
            "an OpenCL device");
    for (unsigned i = 0; i < options->shape_count; i++)
        override_shape(&tuning, options->shapes[i]);
    if (options->compiler)
        tuning.compiler_options = options->compiler;
    struct device *device = device_open(found, &tuning, &options->settings, metrics, &error);
    if (device)
        error = device_try_out(device);
    require(!error, error);
    return device;
}

static uint8_t *map_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "memory");
    madvise(pages, size, MADV_HUGEPAGE); /* only to shorten the first touch */
    return pages;
}

static struct frames lay_out_frames(const struct workload *workload)
{
    struct frames frames = { workload, .starts = allocate(workload->frame_count + 1, sizeof(size_t)) };
    for (size_t i = 0; i < workload->frame_count; i++)
        frames.starts[i + 1] =
            frames.starts[i] + round_up(workload_frame(workload, i).compressed_size, FRAME_ALIGNMENT);
    frames.input = map_pages(frames.starts[workload->frame_count]);
    frames.output = map_pages(workload->spec.total);
    for (size_t i = 0; i < workload->frame_count; i++)
        memcpy(frames.input + frames.starts[i], workload_frame(workload, i).compressed,
               workload_frame(workload, i).compressed_size);
    return frames;
}

static void release_frames(struct frames *frames)
{
    munmap(frames->input, frames->starts[frames->workload->frame_count]);
    munmap(frames->output, frames->workload->spec.total);
    free(frames->starts);
}

static int ascending(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

double median_of(double *values, unsigned count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

struct verifier {
    const struct frames *frames;
    size_t first, end;
    pthread_t thread;
};

/* Spoils each frame afterwards, so that a run which leaves one out cannot pass. */
static void *verify_share(void *argument)
{
    const struct verifier *verifier = argument;
    const struct workload *workload = verifier->frames->workload;
    for (size_t i = verifier->first; i < verifier->end; i++) {
        uint8_t *output = verifier->frames->output + workload_frame(workload, i).start;
        require(workload_verify(workload, i, output), "the right bytes");
        workload_poison(workload, i, output);
    }
    return NULL;
}

static double timed_run(struct rig *rig, const struct frames *frames)
{
    uint64_t elapsed = rig->run(rig);
    size_t count = frames->workload->frame_count, cores = core_count();
    struct verifier *verifiers = allocate(cores, sizeof *verifiers);
    for (size_t i = 0; i < cores; i++) {
        verifiers[i] = (struct verifier){ frames, i * count / cores, .end = (i + 1) * count / cores };
        require(pthread_create(&verifiers[i].thread, NULL, verify_share, &verifiers[i]) == 0, "a thread");
    }
    for (size_t i = 0; i < cores; i++)
        pthread_join(verifiers[i].thread, NULL);
    free(verifiers);
    return (double)elapsed / 1e6;
}

static void print_row(json_t *row)
{
    json_dumpf(row, stdout, JSON_COMPACT | JSON_REAL_PRECISION(4));
    putchar('\n');
    fflush(stdout);
    json_decref(row);
}

static void measure(const char *decoder, struct rig *rig, const struct frames *frames, unsigned runs)
{
    const struct workload_spec *spec = &frames->workload->spec;
    double ms[MOST_RUNS];
    if (timed_run(rig, frames) > STEADY_MS)
        runs = 1;
    for (unsigned run = 0; run < runs; run++)
        ms[run] = timed_run(rig, frames);
    double median = median_of(ms, runs);
    json_t *row = json_pack("{ss ss sI sI sI si sf sf}", "decoder", decoder, "format", spec->format->name,
                            "compressed_bytes", (json_int_t)frames->workload->compressed_size, "frame_size",
                            (json_int_t)spec->frame_size, "bytes", (json_int_t)spec->total, "level", spec->level, "ms",
                            median, "gb_per_second", (double)spec->total / median / 1e6);
    rig->close(rig, row);
    print_row(row);
}

#ifdef HAVE_NVCOMP
static void measure_nvcomp(const struct frames *frames, unsigned runs)
{
    struct rig *rig = nvcomp_rig_open(frames);
    if (rig)
        measure("nvcomp", rig, frames, runs);
}

/* nvCOMP's calls read no container. It gets the payloads of a BGZF file's members, or of an LZ4 frame's blocks. */
static void measure_peer(const struct frames *frames, unsigned runs)
{
    const struct workload *whole = frames->workload;
    struct workload_spec spec = whole->spec;
    if (!spec.format->piece_format) {
        measure_nvcomp(frames, runs);
        return;
    }
    struct workload pieces;
    spec.frame_size = min_u64(spec.frame_size, spec.format->piece_size);
    spec.format = workload_format_named(spec.format->piece_format);
    const char *error = workload_make(&pieces, &spec, whole->plain, whole->source_size);
    require(!error, error);
    struct frames payloads = lay_out_frames(&pieces);
    measure_nvcomp(&payloads, runs);
    release_frames(&payloads);
    workload_release(&pieces);
}
#endif

static const char *load_workload(struct workload *workload, char *work)
{
    struct workload_spec spec = { workload_format_named("auto"), .total = number(strsep(&work, ":")) };
    glob_t paths;
    require(work && glob(work, 0, NULL, &paths) == 0,
            "a pattern that matches some files"); /* NOLINT(concurrency-mt-unsafe) */
    const char *error = workload_load(workload, &spec, paths.gl_pathv, paths.gl_pathc);
    globfree(&paths);
    return error;
}

static const char *make_workload(struct workload *workload, char *work, bool checksum, const uint8_t *source,
                                 size_t size)
{
    const char *format = isdigit((unsigned char)*work) ? "zstd" : strsep(&work, ":");
    if (strcmp(format, "ready") == 0)
        return load_workload(workload, work);
    struct workload_spec spec = { workload_format_named(format), .checksum = checksum };
    require(spec.format && spec.format->library, "a format that the benchmark can write");
    spec.frame_size = number(strsep(&work, ":"));
    spec.total = number(strsep(&work, ":"));
    spec.level =
        work ? (int)min_u64(number(work), spec.format->library->most_level) : spec.format->library->usual_level;
    return workload_make(workload, &spec, source, size);
}

static void run_work(struct device *device, const struct arguments *options, char *work, const uint8_t *source,
                     size_t size)
{
    struct workload workload;
    const char *error = make_workload(&workload, work, options->checksum, source, size);
    require(!error, error);
    struct frames frames = lay_out_frames(&workload);
    for (unsigned i = 0; i < options->batch_count; i++)
        measure("thaw", thaw_rig_open(device, &frames, options->batches[i]), &frames, options->runs);
#ifdef HAVE_NVCOMP
    if (!options->no_peer)
        measure_peer(&frames, options->runs);
#endif
    release_frames(&frames);
    workload_release(&workload);
}

/* The bare transfers are those of thawctl bench: of its usual requests, of requests of 1 MiB, and with --scattered. */
static void add_link_rates(json_t *row, const struct device *device)
{
    const struct traffic large = { 4 * MIB, .upload = 1376 * KIB }, small = { MIB, .upload = 344 * KIB },
                         scattered = { 64 * KIB, 256, 1376 * KIB };
    json_object_update_new(
        row, json_pack("{sf s{sf sf sf}}", "link_gb_per_second", link_gb_per_second(device, (struct traffic){ 0 }),
                       "bare_gb_per_second", "large", link_gb_per_second(device, large), "small",
                       link_gb_per_second(device, small), "scattered", link_gb_per_second(device, scattered)));
}

int main(int argc, char **argv)
{
    static struct arguments options = { .runs = 5 };
    static struct metrics metrics;
    parse_options(argc, argv, &options);
    FILE *file = fopen(argv[optind], "rbe");
    require(file, argv[optind]);
    uint8_t *source = map_pages(LARGEST_SOURCE);
    size_t size = fread(source, 1, LARGEST_SOURCE, file);
    fclose(file);

    metrics_init(&metrics);
    struct device *device = open_best_device(&options, &metrics);
    json_t *row = json_pack("{ssssss}", "device", device->info.name, "driver", device->info.driver, "literal_store",
                            device->literal_store == LITERAL_STORE_CACHED ? "cached" : "packed");
    if (options.link)
        add_link_rates(row, device);
    if (options.copy)
        json_object_set_new(row, "copy_gb_per_second", json_real(copy_gb_per_second(device)));
    print_row(row);
    for (int i = optind + 1; i < argc; i++)
        run_work(device, &options, argv[i], source, size);
    device_close(device);
    return EXIT_SUCCESS;
}
