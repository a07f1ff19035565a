/* Where decoded bytes go. A file is written under a temporary name and takes its own only when it is complete,
 * so neither a failure nor a signal leaves part of one, or harms the file that it would replace. */
#ifndef THAW_CLI_THAW_OUTPUT_H
#define THAW_CLI_THAW_OUTPUT_H

#include "lib/cli/thaw/options.h"

#include <sys/stat.h>

struct output {
    const char *name; /* the caller's path, or a description */
    int fd;
    bool is_new_file; /* not standard output, a device or a named pipe */
    bool may_replace, sparse, synchronous;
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

static inline bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether writing the output would destroy this file. */
bool output_is(const struct output *output, const struct stat *file);

#endif
