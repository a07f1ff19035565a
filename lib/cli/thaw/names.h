/* The path that an input gives its output. */
#ifndef THAW_CLI_THAW_NAMES_H
#define THAW_CLI_THAW_NAMES_H

#include "lib/cli/thaw/input.h"

#include <limits.h>

/* Makes the directories that a mirror needs. With -N it also sets the input's time to the stored one.
 * Complains when it fails. */
bool name_output(const struct options *options, struct input *input, char path[PATH_MAX]);

#endif
