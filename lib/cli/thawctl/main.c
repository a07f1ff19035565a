/* thawctl(1): inspects and measures the daemon. */
#include "lib/cli/connect.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/bench.h"
#include "lib/cli/thawctl/inspect.h"

#include <stdlib.h>

static bool (*const commands[])(thaw_client *client, const struct options *options) = {
    [COMMAND_STATUS] = show_status,
    [COMMAND_DEVICES] = show_devices,
    [COMMAND_EXPLAIN] = explain_files,
    [COMMAND_BENCH] = run_bench,
};

int main(int argc, char **argv)
{
    messages_start("thawctl");
    struct options options;
    if (!parse_options(argc, argv, &options))
        return EXIT_FAILURE;

    /* The status of a daemon that was started to give it would say nothing. */
    thaw_client *client = connect_to_daemon(options.socket, options.command == COMMAND_STATUS ? 0 : THAW_START_DAEMON);
    if (!client)
        return EXIT_FAILURE;
    bool succeeded = commands[options.command](client, &options);
    thaw_disconnect(client);
    return exit_status(succeeded);
}
