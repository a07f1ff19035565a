#include "daemon/base/options.h"
#include "daemon/base/process.h"
#include "daemon/route/service.h"
#include "daemon/server/loop/event_loop.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    EXIT_BAD_OPTIONS = 2
};

static atomic_bool has_lost_a_device;

/* A new process gets a fresh driver. The daemon drains as usual, and then fails so that it is started again. */
static void stop_for_lost_device(void)
{
    if (!atomic_exchange(&has_lost_a_device, true))
        kill(getpid(), SIGTERM);
}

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
    const bool has_stopped = event_loop_run(&loop, service) && service_stop(service);
    const int status = has_lost_a_device ? EXIT_FAILURE : EXIT_SUCCESS;
    if (!has_stopped)
        _exit(status);
    event_loop_close(&loop);
    return status;
}

int main(int argc, char **argv)
{
    process_prepare();

    struct options options;
    const enum options_outcome outcome = options_read(&options, argc, argv);
    int status = outcome == OPTIONS_BAD ? EXIT_BAD_OPTIONS : EXIT_SUCCESS;
    if (outcome == OPTIONS_RUN) {
        log_set_level(options.log_level);
        options.service.on_device_lost = stop_for_lost_device;
        status = serve(&options);
    }
    options_free(&options);
    return status;
}
