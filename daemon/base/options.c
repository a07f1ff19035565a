#include "daemon/base/options.h"

#include "daemon/base/config_file.h"
#include "daemon/base/option_keys.h"
#include "lib/base/bytes.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define DEFAULT_CONFIG SYSCONFDIR "/thaw/thawd.conf"

enum {
    ON_DEMAND_IDLE_SECONDS = 10
};

enum flag {
    FLAG_HELP = 'h',
    FLAG_VERSION = 'V',
    FLAG_CONFIG = 256,
    FLAG_ON_DEMAND,
    FLAG_CONNECTION,
    FLAG_SET,
    FLAG_FIRST_KEY
};

static const struct option plain_flags[] = {
    { "help", no_argument, NULL, FLAG_HELP },           { "version", no_argument, NULL, FLAG_VERSION },
    { "config", required_argument, NULL, FLAG_CONFIG }, { "on-demand", no_argument, NULL, FLAG_ON_DEMAND },
    { "set", required_argument, NULL, FLAG_SET },       { "connection", required_argument, NULL, FLAG_CONNECTION },
};

static const struct options defaults = {
    .log_level = LOG_LEVEL_INFO,
    .server.socket_mode = SOCKET_MODE_UNSET,
    .server.drain_seconds = 30,
    .server.stall_seconds = 10,
    .server.connection = -1,
    .server.limits = { .message_size = 64 * MIB,
                       .items = 65536,
                       .request_bytes = 1024 * GIB,
                       .window = MAX_WINDOW,
                       .regions = 1024,
                       .region_bytes = 1024 * GIB,
                       .dictionaries = 1024,
                       .dictionary_bytes = 8 * GIB,
                       .streams = 1024,
                       .requests = 1024,
                       .items_in_flight = 524288,
                       .buffered_bytes = 256 * MIB },
};

/* What takes the daemon's own memory follows the machine's, but always admits the largest window or dictionary. */
static void set_default_quotas(struct server_limits *limits)
{
    const uint64_t constraint = uv_get_constrained_memory();
    const uint64_t memory = min_u64(uv_get_total_memory(), constraint ? constraint : UINT64_MAX);
    const uint64_t quotas[QUOTA_COUNT][2] = {
        [QUOTA_CONNECTIONS] = { 4096, 16384 },
        [QUOTA_REGIONS] = { 12288, 49152 }, /* the kernel gives a process 65530 mappings */
        [QUOTA_REGION_BYTES] = { 1024 * GIB, 4096 * GIB },
        [QUOTA_DICTIONARIES] = { 65536, 262144 },
        [QUOTA_DICTIONARY_BYTES] = { max_u64(memory / 16, 2 * GIB), max_u64(memory / 4, 4 * GIB) },
        [QUOTA_STREAMS] = { 8192, 32768 },
        [QUOTA_WINDOW_BYTES] = { max_u64(memory / 8, 3 * GIB), max_u64(memory / 2, 6 * GIB) },
        [QUOTA_ITEMS_IN_FLIGHT] = { 2 << 20, 8 << 20 },
        [QUOTA_BYTES_IN_FLIGHT] = { 1024 * GIB, 4096 * GIB },
        [QUOTA_BUFFERED_BYTES] = { GIB, 4 * GIB },
    };
    for (size_t i = 0; i < QUOTA_COUNT; i++) {
        limits->user[i] = quotas[i][0];
        limits->total[i] = quotas[i][1];
    }
}

static void print_help(void)
{
    puts("Usage: thawd [OPTION]...\n"
         "Decompress frames for the processes of this machine. See thawd(8).\n\n"
         "  --config FILE                 read FILE in place of " DEFAULT_CONFIG "\n"
         "  --on-demand                   start devices when needed, and exit when idle\n"
         "  --connection FD               serve only the client on this descriptor, and exit with it\n"
         "  --set KEY=VALUE               the same as --KEY VALUE\n"
         "  -h, --help\n"
         "  -V, --version\n\n"
         "Each of these is also a key of the configuration file:");
    for (size_t i = 0; i < OPTION_KEY_COUNT; i++) {
        const struct option_key *key = &option_keys[i];
        char usage[64];
        snprintf(usage, sizeof usage, "%s %s", key->name, key->kind == VALUE_SWITCH ? "yes|no" : key->value);
        printf("  --%-33s %s\n", usage, key->help);
    }
}

static int next_flag(int argc, char **argv)
{
    struct option flags[COUNT_OF(plain_flags) + OPTION_KEY_COUNT + 1] = { 0 };
    memcpy(flags, plain_flags, sizeof plain_flags);
    for (int i = 0; i < OPTION_KEY_COUNT; i++)
        flags[COUNT_OF(plain_flags) + i] =
            (struct option){ option_keys[i].name, required_argument, NULL, FLAG_FIRST_KEY + i };
    return getopt_long(argc, argv, ":hV", flags, NULL);
}

static enum options_outcome refuse_argument(const char *problem, const char *argument)
{
    log_line(LOG_LEVEL_ERROR, "%s \"%s\"; try thawd --help", problem, argument);
    return OPTIONS_BAD;
}

static bool parse_descriptor(const char *text, int *fd)
{
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    *fd = (int)number;
    return end > text && !*end && number >= 0 && number <= INT_MAX;
}

/* The first pass takes what must be known before the file is read. */
static enum options_outcome read_plain_flags(struct options *options, int argc, char **argv, const char **config)
{
    optind = 0;
    for (int flag = next_flag(argc, argv); flag != -1; flag = next_flag(argc, argv)) {
        switch (flag) {
        case FLAG_HELP:
            print_help();
            return OPTIONS_ANSWERED;
        case FLAG_VERSION:
            puts("thawd " PACKAGE_VERSION);
            return OPTIONS_ANSWERED;
        case FLAG_CONFIG:
            *config = optarg;
            break;
        case FLAG_ON_DEMAND:
            options->server.on_demand = true;
            options->server.idle_exit_seconds = ON_DEMAND_IDLE_SECONDS;
            options->service.start_devices_lazily = true;
            break;
        case FLAG_CONNECTION:
            if (!parse_descriptor(optarg, &options->server.connection))
                return refuse_argument("--connection takes a descriptor's number, not", optarg);
            break;
        case ':':
            return refuse_argument("no value after", argv[optind - 1]);
        case '?': {
            const char letter[] = { '-', (char)optopt, '\0' };
            return refuse_argument("unknown option", letter[1] && optopt < FLAG_CONFIG ? letter : argv[optind - 1]);
        }
        default:
            break;
        }
    }
    return optind < argc ? refuse_argument("unexpected argument", argv[optind]) : OPTIONS_RUN;
}

static void forget_devices(struct service_settings *service)
{
    for (unsigned i = 0; i < service->device_count; i++) {
        free((void *)service->devices[i]);
        service->devices[i] = NULL;
    }
    service->device_count = 0;
}

/* The first device on the command line replaces the file's. */
static bool set_from_flag(struct options *options, const char *name, const char *value, bool *devices_named)
{
    if (!*devices_named && option_key_matches("device", name)) {
        forget_devices(&options->service);
        *devices_named = true;
    }
    return option_set(options, "command line", name, value);
}

static bool set_from_pair(struct options *options, const char *pair, bool *devices_named)
{
    const char *equals = strchr(pair, '=');
    if (!equals) {
        refuse_argument("--set takes KEY=VALUE, not", pair);
        return false;
    }
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)(equals - pair), pair);
    return set_from_flag(options, name, equals + 1, devices_named);
}

static bool read_key_flags(struct options *options, int argc, char **argv)
{
    bool good = true;
    bool devices_named = false;
    optind = 0;
    for (int flag = next_flag(argc, argv); good && flag != -1; flag = next_flag(argc, argv)) {
        const char *value = optarg ? optarg : "";
        if (flag >= FLAG_FIRST_KEY)
            good = set_from_flag(options, option_keys[flag - FLAG_FIRST_KEY].name, value, &devices_named);
        else if (flag == FLAG_SET)
            good = set_from_pair(options, value, &devices_named);
    }
    return good;
}

/* Leaves a path that is already set. The XDG specification has relative directories ignored. */
static void default_path(const char **path, const char *variable, const char *suffix)
{
    const char *directory = getenv(variable);
    char *joined = NULL;
    if (!*path && directory && directory[0] == '/' && asprintf(&joined, "%s%s", directory, suffix) >= 0)
        *path = joined;
}

static void fill_in_paths(struct options *options)
{
    default_path(&options->server.socket, "XDG_RUNTIME_DIR", "/thaw.sock");

    const char **cache = &options->service.cache_directory;
    default_path(cache, "CACHE_DIRECTORY", "");
    default_path(cache, "XDG_CACHE_HOME", "/thaw");
    default_path(cache, "HOME", "/.cache/thaw");
    if (*cache && !**cache) {
        free((void *)*cache);
        *cache = NULL;
    }
}

enum options_outcome options_read(struct options *options, int argc, char **argv)
{
    *options = defaults;
    set_default_quotas(&options->server.limits);
    const char *config = NULL;
    const enum options_outcome outcome = read_plain_flags(options, argc, argv, &config);
    if (outcome != OPTIONS_RUN)
        return outcome;
    if (!config_file_read(options, config ? config : DEFAULT_CONFIG, !config) || !read_key_flags(options, argc, argv))
        return OPTIONS_BAD;
    fill_in_paths(options);
    return OPTIONS_RUN;
}

void options_free(struct options *options)
{
    forget_devices(&options->service);
    free((void *)options->service.cache_directory);
    free((void *)options->server.socket);
    free((void *)options->server.socket_group);
}
