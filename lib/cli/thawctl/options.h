/* The command line of thawctl(1). */
#ifndef THAW_CLI_THAWCTL_OPTIONS_H
#define THAW_CLI_THAWCTL_OPTIONS_H

#include "lib/cli/arguments.h"
#include "lib/cli/thawctl/workload.h"

enum command {
    COMMAND_STATUS,
    COMMAND_DEVICES,
    COMMAND_METRICS,
    COMMAND_EXPLAIN,
    COMMAND_BENCH
};

struct bench_options {
    struct workload_spec workload;
    uint32_t engines[ENGINE_COUNT]; /* each at most once */
    unsigned engine_count;
    uint64_t clients, runs, passes;
    uint64_t request_frames; /* 0: to suit the frames */
    uint64_t in_flight;      /* decoded bytes, for each client */
    bool ready_made, scattered, no_peers, stages;
    const char *level;        /* as given, or NULL: its range depends on the format */
    const char *maker_option; /* one that says how to compress, or NULL */
};

/* The strings are those of argv. */
struct options {
    enum command command;
    char **files;
    int file_count;
    const char *socket, *dictionary, *format_name;
    uint32_t format; /* of explain's files */
    bool json, dot;
    struct bench_options bench;
};

/* Exits after --help and --version; complains of a bad command line. */
bool parse_options(int argc, char **argv, struct options *options);

#endif
