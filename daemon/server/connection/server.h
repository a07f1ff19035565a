/* What all connections share. All of daemon/server runs on the event loop's thread, except where a comment says
 * otherwise. */
#ifndef THAW_SERVER_H
#define THAW_SERVER_H

#include "daemon/base/settings.h"
#include "daemon/server/connection/holes.h"
#include "daemon/server/connection/jobs.h"
#include "lib/base/table.h"

#include <sys/queue.h>
#include <uv.h>

/* A user's windows, or everyone's; see windows.h. */
struct window_set {
    LIST_HEAD(, window) windows;
    uint64_t reserved;
};

struct server {
    const struct server_settings *settings;
    struct service *service;

    uv_loop_t loop;
    uv_timer_t replay_overdue, trimming;
    struct mailbox mailbox;
    struct jobs jobs;
    struct hole_guard hole_guard;

    LIST_HEAD(, connection) connections;
    STAILQ_HEAD(, connection) woken; /* see connection_wake */
    LIST_HEAD(, query) queries;      /* whose jobs have not ended */
    LIST_HEAD(, resource) mapped_regions;
    struct table users;
    LIST_HEAD(, user) users_with_paused;
    uint64_t used[QUOTA_COUNT];

    struct window_set windows;
    TAILQ_HEAD(, window) waiting_windows;
    uv_timer_t window_review;
    uint64_t earliest_window_review; /* in the loop's milliseconds */

    uint64_t started_at;
    uint64_t last_client, last_admission; /* the numbers that were last given out */
    uint64_t round;                       /* of the event loop */
    struct {
        uint64_t users;              /* who are connected */
        uint64_t unfinished_streams; /* that are not resumable */
        uint64_t requests, limit_refusals;
    } counts;
};

/* Sets up the loop and its handles, for a zeroed server whose settings are set. Returns 0 or libuv's error. */
int server_init(struct server *server);

/* Closes every handle of the loop. After server_init, whether or not that failed, and once no job is running. */
void server_destroy(struct server *server);

/* Notes that much memory may have been freed, which soon goes back to the kernel. */
void server_trim_soon(struct server *server);

#endif
