/* thawctl(1): inspects and measures the daemon. */
#include "lib/cli/connect.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/bench.h"
#include "lib/cli/thawctl/explain.h"
#include "lib/cli/thawctl/inspect.h"

#include <stdlib.h>

static bool (*const commands[])(thaw_client *client, const struct options *options) = {
    [COMMAND_STATUS] = show_status,    [COMMAND_DEVICES] = show_devices, [COMMAND_METRICS] = show_metrics,
    [COMMAND_EXPLAIN] = explain_files, [COMMAND_BENCH] = run_bench,
};

int main(int argc, char **argv)
{
    messages_start("thawctl");
    struct options options;
    if (!parse_options(argc, argv, &options))
        return EXIT_FAILURE;

    /* The counts of a daemon that was started to give them would say nothing. */
    bool only_counts = options.command == COMMAND_STATUS || options.command == COMMAND_METRICS;
    thaw_client *client = connect_to_daemon(options.socket, only_counts ? 0 : THAW_START_DAEMON);
    if (!client)
        return EXIT_FAILURE;
    bool succeeded = commands[options.command](client, &options);
    thaw_disconnect(client);
    return exit_status(succeeded);
}
