#include "lib/cli/thawctl/options.h"

#include "lib/base/bytes.h"
#include "lib/cli/message.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <thaw/thaw.h>

#define LARGEST_TOTAL (1024 * GIB)
#define MOST_CLIENTS 1000

static const char usage[] =
    "Usage: thawctl [--socket PATH] [--json] COMMAND\n"
    "Inspect and measure the thaw daemon.\n"
    "\n"
    "  status                     what the daemon has done, and what it holds\n"
    "  devices                    its OpenCL devices; the cause and the fix of each problem\n"
    "  metrics                    its counters, as Prometheus text\n"
    "  explain FILE...            the outputs, streams, waves and dispatches of each FILE's decoding\n"
    "  bench [OPTION]... FILE     compress FILE, and time its decoding by the daemon and by a library\n"
    "  bench --compressed FILE... time the decoding of these files; the original of a.zl is a\n"
    "\n"
    "Options of explain:\n"
    "  -D DICT                    the files' dictionary\n"
    "  --format NAME              their format, as for thaw (auto)\n"
    "  --dot                      draw the graph and its waves, for Graphviz\n"
    "\n"
    "Options of bench:\n"
    "  --format NAME              zstd (the default), lz4, lz4-block, snappy, deflate, zlib, gzip or bgzf;\n"
    "                             with --compressed also auto (the default), or another format of thaw's\n"
    "  --total SIZE               repeat or cut FILE to this size (1G)\n"
    "  --frame-size SIZE          and cut that into frames of this size (64K)\n"
    "  --level N                  the compression level (zstd 3, LZ4 1, Deflate 6)\n"
    "  --checksum                 give each frame a checksum\n"
    "  --dictionary SIZE          train a zstd dictionary of this size, and use it\n"
    "  --engine NAME[,NAME]...    auto (the default), opencl or cpu; each is timed in turn\n"
    "  --clients N                client processes (one for each core)\n"
    "  --request-frames N         frames in a request (4M of output, at most 1024 frames)\n"
    "  --in-flight SIZE           output that a client keeps in flight (all of it)\n"
    "  --scattered                leave a gap after each frame's output\n"
    "  --runs N                   timed runs, after one to warm up (5)\n"
    "  --passes N                 times that a run goes over the frames (1)\n"
    "  --no-peers                 do not time the library\n"
    "  --stages                   one more run, for the time of each kernel and transfer\n"
    "\n"
    "  --socket PATH              use the daemon at PATH, and start none\n"
    "  --json                     print JSON\n"
    "  -h, --help                 show this help\n"
    "  --version                  show the version\n";

static const struct {
    const char *name, *operands;
    int least_files, most_files;
} commands[] = {
    [COMMAND_STATUS] = { "status", "no file", 0, 0 },
    [COMMAND_DEVICES] = { "devices", "no file", 0, 0 },
    [COMMAND_METRICS] = { "metrics", "no file", 0, 0 },
    [COMMAND_EXPLAIN] = { "explain", "one or more files", 1, INT_MAX },
    [COMMAND_BENCH] = { "bench", "one file, or with --compressed one or more", 1, 1 },
};

enum {
    OPTION_SOCKET = 256,
    OPTION_JSON,
    OPTION_VERSION,
    OPTION_DOT,
    OPTION_FORMAT,
    OPTION_TOTAL, /* this and the rest are bench's */
    OPTION_COMPRESSED,
    OPTION_ENGINE,
    OPTION_CLIENTS,
    OPTION_REQUEST_FRAMES,
    OPTION_IN_FLIGHT,
    OPTION_SCATTERED,
    OPTION_RUNS,
    OPTION_PASSES,
    OPTION_NO_PEERS,
    OPTION_STAGES,
    OPTION_FRAME_SIZE, /* this and the rest say how to compress */
    OPTION_LEVEL,
    OPTION_CHECKSUM,
    OPTION_DICTIONARY
};

static const struct option long_options[] = {
    { "socket", required_argument, NULL, OPTION_SOCKET },
    { "json", no_argument, NULL, OPTION_JSON },
    { "help", no_argument, NULL, 'h' },
    { "version", no_argument, NULL, OPTION_VERSION },
    { "total", required_argument, NULL, OPTION_TOTAL },
    { "dot", no_argument, NULL, OPTION_DOT },
    { "format", required_argument, NULL, OPTION_FORMAT },
    { "compressed", no_argument, NULL, OPTION_COMPRESSED },
    { "frame-size", required_argument, NULL, OPTION_FRAME_SIZE },
    { "level", required_argument, NULL, OPTION_LEVEL },
    { "checksum", no_argument, NULL, OPTION_CHECKSUM },
    { "dictionary", required_argument, NULL, OPTION_DICTIONARY },
    { "engine", required_argument, NULL, OPTION_ENGINE },
    { "clients", required_argument, NULL, OPTION_CLIENTS },
    { "request-frames", required_argument, NULL, OPTION_REQUEST_FRAMES },
    { "in-flight", required_argument, NULL, OPTION_IN_FLIGHT },
    { "scattered", no_argument, NULL, OPTION_SCATTERED },
    { "runs", required_argument, NULL, OPTION_RUNS },
    { "passes", required_argument, NULL, OPTION_PASSES },
    { "no-peers", no_argument, NULL, OPTION_NO_PEERS },
    { "stages", no_argument, NULL, OPTION_STAGES },
    { 0 },
};

static bool parse_level(const char *text, const struct library *library, int *level)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < library->least_level || value > library->most_level)
        return complain("--level takes a number from %d to %d, not '%s'", library->least_level, library->most_level,
                        text);
    *level = (int)value;
    return true;
}

/* What depends on the format, which may come last on the line. */
static bool conclude_bench_options(struct bench_options *bench, const char *format)
{
    struct workload_spec *spec = &bench->workload;
    spec->format = workload_format_named(format ? format : bench->ready_made ? "auto" : "zstd");
    if (!spec->format)
        return complain("unknown format '%s': --help lists them", format);
    if (bench->ready_made)
        return !bench->maker_option || complain("--%s does not go with --compressed", bench->maker_option);
    if (!spec->format->library)
        return complain("--format %s needs --compressed: thawctl cannot write such frames", spec->format->name);
    if (spec->checksum && spec->format->checksums == CHECKSUMS_NEVER)
        return complain("--format %s has no checksum", spec->format->name);
    if (spec->dictionary_size && spec->format->id != THAW_FORMAT_ZSTD)
        return complain("--dictionary needs --format zstd");
    spec->level = spec->format->library->usual_level;
    return !bench->level || parse_level(bench->level, spec->format->library, &spec->level);
}

static bool add_engine(const char *name, struct bench_options *bench)
{
    uint32_t engine;
    if (!parse_engine(name, &engine))
        return false;
    for (unsigned i = 0; i < bench->engine_count; i++)
        if (bench->engines[i] == engine)
            return true;
    bench->engines[bench->engine_count++] = engine;
    return true;
}

static bool apply_bench_option(int option, const char *name, struct bench_options *bench)
{
    if (option >= OPTION_FRAME_SIZE)
        bench->maker_option = name;
    switch (option) {
    case OPTION_TOTAL:
        return parse_amount(name, optarg, 1, LARGEST_TOTAL, &bench->workload.total);
    case OPTION_FRAME_SIZE:
        return parse_amount(name, optarg, 1, LARGEST_TOTAL, &bench->workload.frame_size);
    case OPTION_LEVEL:
        bench->level = optarg;
        return true;
    case OPTION_DICTIONARY:
        return parse_amount(name, optarg, 256, 16 * MIB, &bench->workload.dictionary_size);
    case OPTION_ENGINE:
        for (char *rest = optarg; rest;)
            if (!add_engine(strsep(&rest, ","), bench))
                return false;
        return true;
    case OPTION_CLIENTS:
        return parse_amount(name, optarg, 1, MOST_CLIENTS, &bench->clients);
    case OPTION_REQUEST_FRAMES:
        return parse_amount(name, optarg, 1, UINT32_MAX, &bench->request_frames);
    case OPTION_IN_FLIGHT:
        return parse_amount(name, optarg, 1, LARGEST_TOTAL, &bench->in_flight);
    case OPTION_RUNS:
        return parse_amount(name, optarg, 1, 1000, &bench->runs);
    case OPTION_PASSES:
        return parse_amount(name, optarg, 1, 1000000, &bench->passes);
    default:
        bench->workload.checksum |= option == OPTION_CHECKSUM;
        bench->ready_made |= option == OPTION_COMPRESSED;
        bench->scattered |= option == OPTION_SCATTERED;
        bench->no_peers |= option == OPTION_NO_PEERS;
        bench->stages |= option == OPTION_STAGES;
        return true;
    }
}

static bool apply_option(int option, char **argv, struct options *options)
{
    switch (option) {
    case OPTION_SOCKET:
        options->socket = optarg;
        return true;
    case OPTION_JSON:
        options->json = true;
        return true;
    case OPTION_DOT:
        options->dot = true;
        return true;
    case OPTION_FORMAT:
        options->format_name = optarg;
        return true;
    case 'D':
        options->dictionary = optarg;
        return true;
    case 'h':
        fputs(usage, stdout);
        exit(exit_status(true));
    case OPTION_VERSION:
        printf("thawctl %s\n", thaw_version());
        exit(exit_status(true));
    default:
        return complain_of_option(option, argv);
    }
}

static bool parse_command(int count, char **words, struct options *options)
{
    if (count == 0)
        return complain("name a command: status, devices, metrics, explain or bench; see thawctl --help");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words[0], commands[i].name) != 0)
            continue;
        options->command = i;
        options->files = words + 1;
        options->file_count = count - 1;
        int most_files = i == COMMAND_BENCH && options->bench.ready_made ? INT_MAX : commands[i].most_files;
        return (options->file_count >= commands[i].least_files && options->file_count <= most_files) ||
               complain("%s takes %s", commands[i].name, commands[i].operands);
    }
    return complain("unknown command '%s': choose status, devices, metrics, explain or bench", words[0]);
}

bool parse_options(int argc, char **argv, struct options *options)
{
    *options = (struct options){ 0 };
    options->bench = (struct bench_options){
        .workload = { .total = GIB, .frame_size = 64 * KIB },
        .engines = { THAW_ENGINE_AUTO },
        .clients = min_u64(core_count(), MOST_CLIENTS),
        .runs = 5,
        .passes = 1,
        .in_flight = LARGEST_TOTAL,
    };
    const char *bench_option = NULL;
    for (int option, index; (option = getopt_long(argc, argv, ":D:h", long_options, &index)) != -1;) {
        if (option >= OPTION_TOTAL)
            bench_option = long_options[index].name;
        if (option >= OPTION_TOTAL ? !apply_bench_option(option, bench_option, &options->bench)
                                   : !apply_option(option, argv, options))
            return false;
    }
    options->bench.engine_count = max_u64(options->bench.engine_count, 1);

    if (!parse_command(argc - optind, argv + optind, options))
        return false;
    if (bench_option && options->command != COMMAND_BENCH)
        return complain("--%s is an option of bench alone", bench_option);
    if ((options->dictionary || options->dot) && options->command != COMMAND_EXPLAIN)
        return complain("%s is an option of explain alone", options->dot ? "--dot" : "-D");
    if (options->json && (options->dot || options->command == COMMAND_METRICS))
        return complain("--json does not go with %s", options->dot ? "--dot" : "metrics");
    if (options->command == COMMAND_BENCH)
        return conclude_bench_options(&options->bench, options->format_name);
    if (options->format_name && options->command != COMMAND_EXPLAIN)
        return complain("--format is an option of explain and bench alone");
    return !options->format_name || parse_format(options->format_name, &options->format);
}
