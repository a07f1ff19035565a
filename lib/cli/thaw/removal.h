/* Removes sources for --rm, once their outputs and those outputs' names are on disk. A sync takes milliseconds, so
 * sources wait and share one. */
#ifndef THAW_CLI_THAW_REMOVAL_H
#define THAW_CLI_THAW_REMOVAL_H

#include "lib/base/table.h"
#include "lib/cli/thaw/input.h"

enum {
    REMOVALS_PER_SYNC = 4096
};

/* All zero at first. */
struct removals {
    struct removal *waiting; /* REMOVALS_PER_SYNC of them */
    size_t count;
    int64_t deadline;
    uint64_t bytes;
    bool has_new_directories;
    struct table sources;     /* those that wait */
    struct table sole_copies; /* the outputs of those that wait or are gone, if -f could replace them */
    bool has_failed;
};

/* The input's name must last. These complain, and set has_failed. */
void removals_add(struct removals *removals, const struct options *options, const struct input *input,
                  const char *output_path);
void removals_finish(struct removals *removals);

/* Carries out the removals now if the path is one of their sources, so that it is seen as it would be after them. */
void removals_settle(struct removals *removals, const char *path);

/* Two inputs may name the same output, and -f must not cost the only copy of the first. */
bool is_sole_copy(const struct removals *removals, const struct stat *file);

#endif
