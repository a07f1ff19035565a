/* Takes one file through the decoder: which output it gets, and what becomes of its source. */
#ifndef THAW_CLI_THAW_FILE_H
#define THAW_CLI_THAW_FILE_H

#include "lib/base/table.h"
#include "lib/cli/thaw/decoder.h"

struct work {
    struct decoder *decoder;
    const struct output *joint_output; /* that all inputs share, if they do */
    struct table sole_copies;          /* the outputs whose sources are gone; the owner clears it */
};

/* All of these complain when they fail. */

/* The caller closes the descriptor with close_input. */
bool open_input(const struct options *options, const char *path, struct input *input);
void close_input(const struct input *input);

bool decode_file(struct work *work, const char *path);

/* For a file that a batch has decoded. */
bool deliver_file(struct work *work, struct input *input, const struct thaw_result *result);

/* subject is the input that it failed for, or NULL. */
bool complain_of_output(const char *subject, const struct output *output, int error);

#endif
