/* Where decoded bytes go. A file has no name until it is complete, so neither a failure nor a kill leaves part of one,
 * or harms the file that it would replace. Where the file system cannot do that, it has a temporary name. */
#ifndef THAW_CLI_THAW_OUTPUT_H
#define THAW_CLI_THAW_OUTPUT_H

#include "lib/cli/thaw/input.h"

struct output {
    const char *name; /* the caller's path, or a description */
    int fd;
    bool is_new_file; /* not standard output, a device or a named pipe */
    bool is_nameless, may_replace, sparse, synchronous;
    struct stat existing; /* what the name stood for when it was opened; zero if nothing */
};

/* Call it once, before any thread starts. */
void output_handle_signals(void);

/* These give 0 or an errno; EEXIST means that a file is in the way. The path "-" is standard output.
 * One output is open at a time. Either commit or discard ends it. */
int output_open(struct output *output, const char *path, const struct options *options);
int output_write(const struct output *output, const void *bytes, size_t size);

/* A new file takes the owner, mode and times of source, which may be NULL. On failure it is discarded. */
int output_commit(struct output *output, const struct stat *source);
void output_discard(struct output *output);

/* Makes the name of the open file at this path last. Gives 0 or an errno. */
int sync_directory_of(const char *path, int fd);

/* Whether writing the output would destroy this file. */
bool output_is(const struct output *output, const struct stat *file);

#endif
