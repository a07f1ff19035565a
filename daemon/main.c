#include "daemon/base/options.h"
#include "daemon/route/service.h"
#include "daemon/server/server.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    EXIT_BAD_OPTIONS = 2,
    LARGEST_HEAP_BLOCK = 16 << 20,
    KEPT_HEAP = 64 << 20
};

static void prepare_process(void)
{
    /* Were standard error closed, a client's socket could take its number and receive the log. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILURE);
    }
    signal(SIGPIPE, SIG_IGN);

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Left to itself, malloc returns a large request's memory to the kernel, and the page faults of the next one
     * cost the loop more than its items do. A CPU device's arenas are larger, and stay out of the heap: they would
     * leave it holding pages at its end, where malloc_trim reaches only for the first thread. */
    mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP);

    char threads[16];
    snprintf(threads, sizeof threads, "%u", lane_pool_threads());
    setenv("UV_THREADPOOL_SIZE", threads, 1);
}

static int serve(const struct options *options)
{
    struct server server;
    const enum listen_outcome outcome = server_open(&server, &options->server);
    if (outcome != LISTEN_READY)
        return outcome == LISTEN_TAKEN && options->server.on_demand ? EXIT_SUCCESS : EXIT_FAILURE;

    struct service *service = service_start(&options->service);
    if (!service) {
        log_line(LOG_LEVEL_ERROR, "cannot start the engines");
        server_close(&server);
        return EXIT_FAILURE;
    }
    /* Exit handlers must not run under a thread that is still inside a driver. */
    if (!server_run(&server, service) || !service_stop(service))
        _exit(EXIT_SUCCESS);
    server_close(&server);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    prepare_process();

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
