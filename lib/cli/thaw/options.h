/* The command line of thaw(1). */
#ifndef THAW_CLI_THAW_OPTIONS_H
#define THAW_CLI_THAW_OPTIONS_H

#include "lib/cli/thaw/tools.h"

#include <stdbool.h>
#include <string.h>
#include <thaw/thaw.h>

enum choice {
    CHOICE_DEFAULT,
    CHOICE_YES,
    CHOICE_NO
};

/* The strings are those of argv. "-" is standard input, or standard output. */
struct options {
    const struct tool *tool;
    char **files;
    int file_count;
    const char **file_lists; /* the caller frees the array */
    int file_list_count;

    const char *output; /* NULL: each input names its own */
    const char *flat_directory, *mirror_directory;
    const char *suffix; /* besides the usual ones */
    const char *dictionary, *reference;
    const char *socket;
    struct thaw_params params;
    uint64_t size;
    uint64_t offset, length; /* of the part of each output that is wanted */
    bool has_size, has_range;
    enum choice pass_through, sparse, progress;
    bool decompress; /* -d was given, so the caller does not take us for a compressor */
    bool force, recursive, test, list, remove_source, stored_name, synchronous, verbose, quiet;
};

/* Exits after --help and --version; complains of a bad command line. */
bool parse_options(int argc, char **argv, struct options *options);

static inline bool is_standard_stream(const char *path)
{
    return strcmp(path, "-") == 0;
}

#endif
