/* thawctl bench: the daemon and the format's library on the same frames, in one run. */
#ifndef THAW_CLI_THAWCTL_BENCH_H
#define THAW_CLI_THAWCTL_BENCH_H

#include "lib/cli/thawctl/options.h"

#include <thaw/thaw.h>

/* The client only asks for the daemon's status; the load comes from other processes. It complains when it fails. */
bool run_bench(thaw_client *client, const struct options *options);

#endif
