/* The commands that only ask. They complain when they fail. */
#ifndef THAW_CLI_THAWCTL_INSPECT_H
#define THAW_CLI_THAWCTL_INSPECT_H

#include "lib/cli/thawctl/options.h"

#include <thaw/thaw.h>

bool show_status(thaw_client *client, const struct options *options);
bool show_devices(thaw_client *client, const struct options *options);
bool show_metrics(thaw_client *client, const struct options *options);

#endif
