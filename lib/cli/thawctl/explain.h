/* thawctl explain: the daemon's plan for each file, as text, JSON or a graph. */
#ifndef THAW_CLI_THAWCTL_EXPLAIN_H
#define THAW_CLI_THAWCTL_EXPLAIN_H

#include "lib/cli/thawctl/options.h"

#include <thaw/thaw.h>

/* It complains of each file that fails, and goes on. */
bool explain_files(thaw_client *client, const struct options *options);

#endif
