/* The command line of thaw(1). */
#ifndef THAW_CLI_THAW_OPTIONS_H
#define THAW_CLI_THAW_OPTIONS_H

#include <stdbool.h>
#include <thaw/thaw.h>

/* The strings are those of argv. */
struct options {
    char **files; /* at least one; "-" is standard input */
    int file_count;
    const char *output; /* "-" is standard output; NULL: each input names its own */
    const char *dictionary;
    const char *socket;
    struct thaw_params params;
    uint64_t size;
    bool has_size;
    bool force, recursive, test, remove_source, verbose;
};

/* Exits after --help and --version; complains of a bad command line. */
bool parse_options(int argc, char **argv, struct options *options);

#endif
