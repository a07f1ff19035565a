/* The path that an input gives its output. */
#ifndef THAW_CLI_THAW_NAMES_H
#define THAW_CLI_THAW_NAMES_H

#include "lib/cli/thaw/input.h"

#include <limits.h>

bool has_known_suffix(const struct options *options, const char *name);

/* For a tool that tries a name which does not exist with its suffix. False if the name stays as it is. */
bool complete_name(const struct options *options, const char *name, char completed[PATH_MAX]);

/* Says that the input has no known suffix. False if the tool counts that as a failure. */
bool skip_unknown_suffix(const struct options *options, const struct input *input);

/* The name has a known suffix. Makes the directories that a mirror needs. With -N it also sets the input's time to the
 * stored one. Complains when it fails. */
bool name_output(const struct options *options, struct input *input, char path[PATH_MAX]);

#endif
