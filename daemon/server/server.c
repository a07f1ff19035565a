#include "daemon/server/server.h"

#include "daemon/base/log.h"
#include "daemon/server/connection.h"
#include "daemon/server/pacing.h"
#include "daemon/server/queries.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

enum {
    ACCEPTS_PER_TURN = 64,
    ACCEPT_RETRY_MS = 50,
    LEAVE_MS = 2000,
    TRIM_MS = 10000
};

static void on_arrival(uv_poll_t *poll, int status, int events);

static void on_accept_retry(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    uv_poll_start(&server->arrivals, UV_READABLE, on_arrival);
}

/* False, with errno, if there is none to accept. */
static bool accept_one(struct server *server)
{
    const int fd = accept4(server->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return false;
    uv_timer_stop(&server->deadline);
    connection_open(server, fd);
    return true;
}

/* Out of descriptors, the listener stays readable. Clients wait in its backlog while the loop looks away. */
static void pause_accepting(struct server *server, int error)
{
    if (!server->accept_failing)
        log_line(LOG_LEVEL_WARNING, "new clients must wait: %s", strerror(error));
    server->accept_failing = true;
    uv_poll_stop(&server->arrivals);
    uv_timer_start(&server->accept_retry, on_accept_retry, ACCEPT_RETRY_MS, 0);
}

static void on_arrival(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct server *server = poll->loop->data;
    if (status < 0) {
        pause_accepting(server, -status);
        return;
    }
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        if (accept_one(server))
            continue;
        if (errno == EAGAIN)
            server->accept_failing = false;
        else if (errno != EINTR && errno != ECONNABORTED)
            pause_accepting(server, errno);
        return;
    }
}

/* Clients that have connected to a socket of our own are taken in; an inherited one keeps them for our successor. */
static void stop_listening(struct server *server)
{
    if (server->listener.fd < 0)
        return;
    bool backlog = server->listener.path != NULL;
    listener_withdraw(&server->listener);
    while (backlog)
        backlog = accept_one(server);
    uv_timer_stop(&server->accept_retry);
    uv_close((uv_handle_t *)&server->arrivals, NULL);
    listener_close(&server->listener);
}

static void on_patience_lost(uv_timer_t *timer)
{
    log_line(LOG_LEVEL_WARNING, "leaving with replies unread or work unfinished");
    uv_stop(timer->loop);
}

static void leave(struct server *server)
{
    server->phase = SERVER_LEAVING;
    uv_timer_start(&server->deadline, on_patience_lost, LEAVE_MS, 0);
    for (struct connection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, in_server)) {
        connection_shut_down(each);
        operations_cancel_all(each);
    }
}

static void on_drain_overdue(uv_timer_t *timer)
{
    leave(timer->loop->data);
}

static void drain(struct server *server)
{
    sd_notify(0, "STOPPING=1");
    stop_listening(server);
    server->phase = SERVER_DRAINING;
    uv_timer_start(&server->deadline, on_drain_overdue, server->settings->drain_seconds * UINT64_C(1000), 0);
    queries_abandon(server);
    for (struct connection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, in_server))
        connection_wake(each);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    log_line(LOG_LEVEL_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    if (server->phase == SERVER_RUNNING)
        drain(server);
    else if (server->phase == SERVER_DRAINING)
        leave(server);
}

/* A client that connected at the last moment is served to its end. */
static void on_idle(uv_timer_t *timer)
{
    log_line(LOG_LEVEL_DEBUG, "idle");
    stop_listening(timer->loop->data);
}

static void await_idle(struct server *server)
{
    const uint64_t seconds = server->settings->idle_exit_seconds;
    if (server->listener.fd < 0)
        drain(server);
    else if (seconds > 0 && !uv_is_active((uv_handle_t *)&server->deadline))
        uv_timer_start(&server->deadline, on_idle, seconds * 1000, 0);
}

/* Streams' large buffers wander over the heap, and free() returns only what lies at its end. */
static void on_trimming(uv_timer_t *timer)
{
    (void)timer;
    malloc_trim(0);
}

void server_trim_soon(struct server *server)
{
    if (!uv_is_active((uv_handle_t *)&server->trimming))
        uv_timer_start(&server->trimming, on_trimming, TRIM_MS, 0);
}

static void stay_awake(uv_idle_t *handle)
{
    (void)handle;
}

/* A query that waits for a stuck driver has been answered, and is not waited for. */
static bool all_have_left(const struct server *server)
{
    return server->used[QUOTA_CONNECTIONS] == 0 && server->lanes[LANE_MEMORY].running == 0 &&
           server->lanes[LANE_CLOSING].running == 0;
}

/* Callbacks only note what has changed. Here, before the loop sleeps, the consequences are drawn. */
static void before_poll(uv_prepare_t *handle)
{
    struct server *server = handle->loop->data;
    connections_settle(server);
    if (pacing_next_round(server))
        uv_idle_start(&server->keep_awake, stay_awake);
    else
        uv_idle_stop(&server->keep_awake);
    if (server->phase == SERVER_RUNNING && server->used[QUOTA_CONNECTIONS] == 0)
        await_idle(server);
    if (server->phase == SERVER_DRAINING && server->counts.requests == 0 && server->counts.unfinished_streams == 0)
        leave(server);
    connections_settle(server);
    if (server->phase == SERVER_LEAVING && all_have_left(server))
        uv_stop(&server->loop);
}

/* Signals are caught before the socket exists, so that none leaves it behind. */
static int start_handles(struct server *server)
{
    static const int numbers[] = { SIGTERM, SIGINT };

    uv_timer_init(&server->loop, &server->deadline);
    uv_timer_init(&server->loop, &server->accept_retry);
    uv_timer_init(&server->loop, &server->replay_overdue);
    uv_timer_init(&server->loop, &server->trimming);
    uv_idle_init(&server->loop, &server->keep_awake);
    uv_prepare_init(&server->loop, &server->before_poll);
    uv_prepare_start(&server->before_poll, before_poll);
    int error = mailbox_open(&server->mailbox, &server->loop);
    for (int i = 0; i < 2 && error == 0; i++) {
        error = uv_signal_init(&server->loop, &server->signals[i]);
        if (error == 0)
            error = uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    return error;
}

static bool loop_works(int error)
{
    if (error != 0)
        log_line(LOG_LEVEL_ERROR, "cannot set up the event loop: %s", uv_strerror(error));
    return error == 0;
}

static enum listen_outcome start_listening(struct server *server)
{
    const enum listen_outcome outcome = listener_open(&server->listener, server->settings);
    if (outcome == LISTEN_READY && !loop_works(uv_poll_init(&server->loop, &server->arrivals, server->listener.fd)))
        return LISTEN_FAILED;
    return outcome;
}

/* The environment is the client's, and so is any service manager that it names. A driver's child processes must not
 * keep the connection open. */
static enum listen_outcome take_only_client(int fd)
{
    unsetenv("NOTIFY_SOCKET");
    if (sd_is_socket_unix(fd, SOCK_STREAM, 0, NULL, 0) > 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0)
        return LISTEN_READY;
    log_line(LOG_LEVEL_ERROR, "--connection: descriptor %d is not a connected Unix stream socket", fd);
    return LISTEN_FAILED;
}

enum listen_outcome server_open(struct server *server, const struct server_settings *settings)
{
    *server = (struct server){ .settings = settings, .listener.fd = -1, .started_at = uv_hrtime() };
    LIST_INIT(&server->connections);
    STAILQ_INIT(&server->woken);
    if (!loop_works(uv_loop_init(&server->loop)))
        return LISTEN_FAILED;
    server->loop.data = server;
    thread_pool_init(&server->thread_pool);

    enum listen_outcome outcome = LISTEN_FAILED;
    if (loop_works(start_handles(server)))
        outcome = settings->connection >= 0 ? take_only_client(settings->connection) : start_listening(server);
    if (outcome != LISTEN_READY)
        server_close(server);
    return outcome;
}

bool server_run(struct server *server, struct service *service)
{
    server->service = service;
    if (server->settings->connection >= 0) {
        connection_open(server, server->settings->connection);
    } else {
        uv_poll_start(&server->arrivals, UV_READABLE, on_arrival);
        log_line(LOG_LEVEL_INFO, "listening on %s", server->listener.path ? server->listener.path : "systemd's socket");
    }
    sd_notify(0, "READY=1");
    watchdog_start(&server->watchdog, &server->loop, service);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    return all_have_left(server) && server->lanes[LANE_SLOW].running == 0;
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_close(struct server *server)
{
    thread_pool_destroy(&server->thread_pool);
    uv_walk(&server->loop, close_handle, NULL);
    listener_close(&server->listener);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    users_free(server);
}
