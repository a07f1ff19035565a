#include "daemon/server/loop/event_loop.h"

#include "daemon/base/log.h"
#include "daemon/server/handlers/queries.h"
#include "daemon/server/handlers/regions.h"
#include "daemon/server/loop/clients.h"
#include "daemon/server/loop/pacing.h"
#include "lib/base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

enum {
    ACCEPTS_PER_TURN = 64,
    ACCEPT_RETRY_MS = 50,
    LEAST_FINISHING_MS = 5000, /* for work that began just before drain-time was up */
    LEAVE_MS = 2000
};

static struct event_loop *loop_of(const uv_loop_t *handle)
{
    return CONTAINER_OF(handle, struct event_loop, server.loop);
}

static void on_arrival(uv_poll_t *poll, int status, int events);

static void on_accept_retry(uv_timer_t *timer)
{
    struct event_loop *loop = loop_of(timer->loop);
    uv_poll_start(&loop->arrivals, UV_READABLE, on_arrival);
}

/* False, with errno, if there is none to accept. */
static bool accept_one(struct event_loop *loop)
{
    const int fd = accept4(loop->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return false;
    if (loop->phase == PHASE_RUNNING)
        uv_timer_stop(&loop->deadline);
    clients_add(&loop->server, fd);
    return true;
}

/* Out of descriptors, the listener stays readable. So it is not polled for a while, and clients wait in its backlog. */
static void pause_accepting(struct event_loop *loop, int error)
{
    if (!loop->accept_failing)
        log_line(LOG_LEVEL_WARNING, "new clients must wait: %s", strerror(error));
    loop->accept_failing = true;
    uv_poll_stop(&loop->arrivals);
    uv_timer_start(&loop->accept_retry, on_accept_retry, ACCEPT_RETRY_MS, 0);
}

static void on_arrival(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct event_loop *loop = loop_of(poll->loop);
    if (status < 0) {
        pause_accepting(loop, -status);
        return;
    }
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        if (accept_one(loop))
            continue;
        if (errno == EAGAIN)
            loop->accept_failing = false;
        else if (errno != EINTR && errno != ECONNABORTED)
            pause_accepting(loop, errno);
        return;
    }
}

/* Clients that have connected to a socket of our own are taken in; an inherited one keeps them for our successor. */
static void stop_listening(struct event_loop *loop)
{
    if (loop->listener.fd < 0)
        return;
    bool backlog = loop->listener.path != NULL;
    listener_withdraw(&loop->listener);
    while (backlog)
        backlog = accept_one(loop);
    uv_timer_stop(&loop->accept_retry);
    uv_close((uv_handle_t *)&loop->arrivals, NULL);
    listener_close(&loop->listener);
}

static void on_leaving_overdue(uv_timer_t *timer)
{
    log_line(LOG_LEVEL_WARNING, "leaving with replies unread or work unfinished");
    uv_stop(timer->loop);
}

static void leave(struct event_loop *loop)
{
    loop->phase = PHASE_LEAVING;
    uv_timer_start(&loop->deadline, on_leaving_overdue, LEAVE_MS, 0);
    for (struct connection *each = LIST_FIRST(&loop->server.connections); each; each = LIST_NEXT(each, in_server))
        operations_cancel_all(each);
}

static void on_finishing_overdue(uv_timer_t *timer)
{
    leave(loop_of(timer->loop));
}

static uint64_t drain_ms(const struct event_loop *loop)
{
    return loop->server.settings->drain_seconds * UINT64_C(1000);
}

static void finish(struct event_loop *loop)
{
    const uint64_t least = min_u64(LEAST_FINISHING_MS, drain_ms(loop));
    stop_listening(loop);
    loop->phase = PHASE_FINISHING;
    uv_timer_start(&loop->deadline, on_finishing_overdue, max_u64(uv_timer_get_due_in(&loop->deadline), least), 0);
    queries_abandon(&loop->server);
    for (struct connection *each = LIST_FIRST(&loop->server.connections); each; each = LIST_NEXT(each, in_server))
        connection_end(each, 0, THAW_E_SHUTDOWN, "the daemon is shutting down");
}

static void on_streams_overdue(uv_timer_t *timer)
{
    struct event_loop *loop = loop_of(timer->loop);
    if (loop->server.counts.unfinished_streams > 0)
        log_line(LOG_LEVEL_WARNING, "drain-time is up, with %" PRIu64 " streams unfinished",
                 loop->server.counts.unfinished_streams);
    finish(loop);
}

/* systemd starts no successor until this daemon has gone, so it goes on accepting. One that is started by hand may take
 * the path at once. */
static void await_streams(struct event_loop *loop)
{
    sd_notify(0, "STOPPING=1");
    listener_offer_path(&loop->listener);
    loop->phase = PHASE_AWAITING_STREAMS;
    uv_timer_start(&loop->deadline, on_streams_overdue, drain_ms(loop), 0);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct event_loop *loop = loop_of(handle->loop);
    log_line(LOG_LEVEL_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    if (loop->phase == PHASE_RUNNING) {
        await_streams(loop);
        return;
    }
    if (loop->phase == PHASE_AWAITING_STREAMS)
        finish(loop);
    if (loop->phase == PHASE_FINISHING)
        leave(loop);
}

/* A client that connected at the last moment is served to its end. */
static void on_idle(uv_timer_t *timer)
{
    log_line(LOG_LEVEL_DEBUG, "idle");
    stop_listening(loop_of(timer->loop));
}

static void await_idle(struct event_loop *loop)
{
    const uint64_t seconds = loop->server.settings->idle_exit_seconds;
    if (loop->listener.fd < 0)
        await_streams(loop);
    else if (seconds > 0 && !uv_is_active((uv_handle_t *)&loop->deadline))
        uv_timer_start(&loop->deadline, on_idle, seconds * 1000, 0);
}

static void stay_awake(uv_idle_t *handle)
{
    (void)handle;
}

/* A query that waits for a stuck driver has been answered, and is not waited for. */
static bool all_have_left(const struct event_loop *loop)
{
    return loop->server.used[QUOTA_CONNECTIONS] == 0 && loop->server.jobs.slots[JOB_MEMORY].running == 0 &&
           loop->server.jobs.slots[JOB_CLOSING].running == 0;
}

/* Other callbacks only wake connections and change counts. This acts on both, before the loop sleeps. */
static void before_poll(uv_prepare_t *handle)
{
    struct event_loop *loop = loop_of(handle->loop);
    clients_serve_woken(&loop->server);
    if (pacing_next_round(&loop->server, clients_serve_woken))
        uv_idle_start(&loop->keep_awake, stay_awake);
    else
        uv_idle_stop(&loop->keep_awake);
    watchdog_note_work(&loop->watchdog, loop->server.counts.requests > 0);
    if (loop->phase == PHASE_RUNNING && loop->server.used[QUOTA_CONNECTIONS] == 0)
        await_idle(loop);
    if (loop->phase == PHASE_AWAITING_STREAMS && loop->server.counts.unfinished_streams == 0)
        finish(loop);
    clients_serve_woken(&loop->server);
    if (loop->phase == PHASE_FINISHING && loop->server.counts.requests == 0)
        leave(loop);
    if (loop->phase == PHASE_LEAVING && all_have_left(loop))
        uv_stop(&loop->server.loop);
}

/* Signals are caught before the socket exists, so that none leaves it behind. */
static int start_handles(struct event_loop *loop)
{
    static const int numbers[] = { SIGTERM, SIGINT };

    uv_timer_init(&loop->server.loop, &loop->deadline);
    uv_timer_init(&loop->server.loop, &loop->accept_retry);
    uv_idle_init(&loop->server.loop, &loop->keep_awake);
    uv_prepare_init(&loop->server.loop, &loop->before_poll);
    uv_prepare_start(&loop->before_poll, before_poll);
    int error = 0;
    for (int i = 0; i < 2 && error == 0; i++) {
        error = uv_signal_init(&loop->server.loop, &loop->signals[i]);
        if (error == 0)
            error = uv_signal_start(&loop->signals[i], on_signal, numbers[i]);
    }
    return error;
}

static bool loop_works(int error)
{
    if (error != 0)
        log_line(LOG_LEVEL_ERROR, "cannot set up the event loop: %s", uv_strerror(error));
    return error == 0;
}

static enum listen_outcome start_listening(struct event_loop *loop)
{
    const enum listen_outcome outcome = listener_open(&loop->listener, loop->server.settings);
    if (outcome == LISTEN_READY && !loop_works(uv_poll_init(&loop->server.loop, &loop->arrivals, loop->listener.fd)))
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

enum listen_outcome event_loop_open(struct event_loop *loop, const struct server_settings *settings)
{
    *loop = (struct event_loop){ .server.settings = settings, .listener.fd = -1 };
    enum listen_outcome outcome = LISTEN_FAILED;
    if (loop_works(server_init(&loop->server)) && loop_works(start_handles(loop)))
        outcome = settings->connection >= 0 ? take_only_client(settings->connection) : start_listening(loop);
    if (outcome != LISTEN_READY)
        event_loop_close(loop);
    return outcome;
}

bool event_loop_run(struct event_loop *loop, struct service *service)
{
    loop->server.service = service;
    if (loop->server.settings->connection >= 0) {
        clients_add(&loop->server, loop->server.settings->connection);
    } else {
        /* A private daemon needs no guard: its memory is charged where its client's is. */
        hole_guard_start(&loop->server.hole_guard, &loop->server.loop, &loop->server.mailbox, regions_inspect);
        uv_poll_start(&loop->arrivals, UV_READABLE, on_arrival);
        log_line(LOG_LEVEL_INFO, "listening on %s", loop->listener.path ? loop->listener.path : "systemd's socket");
    }
    sd_notify(0, "READY=1");
    watchdog_start(&loop->watchdog, &loop->server.loop, service);
    uv_run(&loop->server.loop, UV_RUN_DEFAULT);
    return all_have_left(loop) && loop->server.jobs.slots[JOB_SLOW].running == 0;
}

void event_loop_close(struct event_loop *loop)
{
    server_destroy(&loop->server);
    listener_close(&loop->listener);
    users_free(&loop->server);
}
