/* The event loop. All of daemon/server runs on its thread, except where a comment says otherwise. */
#ifndef THAW_SERVER_H
#define THAW_SERVER_H

#include "daemon/base/server_settings.h"
#include "daemon/server/lane.h"
#include "daemon/server/listener.h"
#include "daemon/server/operation.h"
#include "daemon/server/thread_pool.h"
#include "daemon/server/watchdog.h"
#include "lib/base/table.h"

#include <sys/queue.h>
#include <uv.h>

enum server_phase {
    SERVER_RUNNING,
    SERVER_DRAINING, /* work in flight finishes, and open streams go on */
    SERVER_LEAVING   /* what is left is cancelled, and the last replies go out */
};

struct server {
    const struct server_settings *settings;
    struct service *service;
    enum server_phase phase;

    uv_loop_t loop;
    uv_prepare_t before_poll;
    uv_idle_t keep_awake; /* while some connection waits for the next round */
    uv_signal_t signals[2];
    uv_timer_t deadline; /* of the idle time, then of each phase */
    uv_timer_t replay_overdue, trimming;
    struct watchdog watchdog;

    struct listener listener;
    uv_poll_t arrivals;
    uv_timer_t accept_retry;
    bool accept_failing;

    struct mailbox mailbox;
    struct thread_pool thread_pool;
    LIST_HEAD(, connection) connections;
    STAILQ_HEAD(, connection) woken;
    LIST_HEAD(, query) queries; /* that are not over */

    struct table users;
    LIST_HEAD(, user) users_with_paused;
    struct lane lanes[LANE_COUNT];
    uint64_t used[QUOTA_COUNT];

    uint64_t started_at, last_client, last_admission, round;
    struct {
        uint64_t users; /* who are connected */
        uint64_t requests, unfinished_streams, limit_refusals;
    } counts;
};

/* Starts listening. The settings outlast the server. Unless it returns LISTEN_READY, there is nothing to close. */
enum listen_outcome server_open(struct server *server, const struct server_settings *settings);

/* Serves until a signal or the idle time. False if some thread is still at work: then leave through _exit. */
bool server_run(struct server *server, struct service *service);

/* Notes that much memory may have been freed, which soon goes back to the kernel. */
void server_trim_soon(struct server *server);

void server_close(struct server *server);

#endif
