/* Takes one file through the decoder: which output it gets, and what becomes of its source. */
#ifndef THAW_CLI_THAW_FILE_H
#define THAW_CLI_THAW_FILE_H

#include "lib/cli/thaw/decoder.h"
#include "lib/cli/thaw/removal.h"

struct work {
    struct decoder *decoder;
    const struct output *joint_output; /* that all inputs share, if they do */
    size_t whole_outputs;              /* that have gone into it */
    struct removals removals;          /* the owner finishes them */
};

/* Both complain when they fail. */

/* early is NULL, or the input with the work that was done on it ahead of its turn. */
bool decode_file(struct work *work, const char *path, struct input *early);

/* subject is the input that it failed for, or NULL. */
bool complain_of_output(const char *subject, const struct output *output, int error);

#endif
