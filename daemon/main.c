#include "daemon/base/options.h"
#include "daemon/base/process.h"
#include "daemon/route/service.h"
#include "daemon/server/loop/event_loop.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    EXIT_BAD_OPTIONS = 2
};

static int serve(const struct options *options)
{
    struct event_loop loop;
    const enum listen_outcome outcome = event_loop_open(&loop, &options->server);
    if (outcome != LISTEN_READY)
        return outcome == LISTEN_TAKEN && options->server.on_demand ? EXIT_SUCCESS : EXIT_FAILURE;

    struct service *service = service_start(&options->service);
    if (!service) {
        log_line(LOG_LEVEL_ERROR, "cannot start the engines");
        event_loop_close(&loop);
        return EXIT_FAILURE;
    }
    /* Exit handlers must not run under a thread that is still inside a driver. */
    if (!event_loop_run(&loop, service) || !service_stop(service))
        _exit(EXIT_SUCCESS);
    event_loop_close(&loop);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    process_prepare();

    struct options options;
    const enum options_outcome outcome = options_read(&options, argc, argv);
    int status = outcome == OPTIONS_BAD ? EXIT_BAD_OPTIONS : EXIT_SUCCESS;
    if (outcome == OPTIONS_RUN) {
        log_set_level(options.log_level);
        status = serve(&options);
    }
    options_free(&options);
    return status;
}
