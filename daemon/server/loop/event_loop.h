/* The event loop: it accepts clients, serves them, and stops on a signal or when idle. */
#ifndef THAW_EVENT_LOOP_H
#define THAW_EVENT_LOOP_H

#include "daemon/server/connection/server.h"
#include "daemon/server/loop/listener.h"
#include "daemon/server/loop/watchdog.h"

enum loop_phase {
    PHASE_RUNNING,
    PHASE_AWAITING_STREAMS, /* after a signal: everyone is served, while some stream could not be resumed elsewhere */
    PHASE_FINISHING,        /* nothing more is read, and work in flight finishes */
    PHASE_LEAVING           /* what is left is cancelled, and the last replies go out */
};

struct event_loop {
    struct server server;
    enum loop_phase phase;

    uv_prepare_t before_poll;
    uv_idle_t keep_awake; /* while some connection waits for the next round */
    uv_signal_t signals[2];
    uv_timer_t deadline; /* of the idle time, then of each phase */
    struct watchdog watchdog;

    struct listener listener;
    uv_poll_t arrivals;
    uv_timer_t accept_retry;
    bool accept_failing;
};

/* Starts listening. The settings outlast the loop. Unless it returns LISTEN_READY, there is nothing to close. */
enum listen_outcome event_loop_open(struct event_loop *loop, const struct server_settings *settings);

/* Serves until a signal or the idle time. False if some thread is still at work: then leave through _exit. */
bool event_loop_run(struct event_loop *loop, struct service *service);

void event_loop_close(struct event_loop *loop);

#endif
