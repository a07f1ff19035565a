#include "daemon/server/connection/server.h"

#include <malloc.h>

enum {
    TRIM_MS = 10000
};

int server_init(struct server *server)
{
    server->started_at = uv_hrtime();
    STAILQ_INIT(&server->woken);
    TAILQ_INIT(&server->waiting_windows);
    jobs_init(&server->jobs, &server->mailbox);
    const int error = uv_loop_init(&server->loop);
    if (error != 0)
        return error;
    server->loop.data = server;
    uv_timer_init(&server->loop, &server->replay_overdue);
    uv_timer_init(&server->loop, &server->trimming);
    uv_timer_init(&server->loop, &server->window_review);
    return mailbox_open(&server->mailbox, &server->loop);
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_destroy(struct server *server)
{
    hole_guard_stop(&server->hole_guard);
    jobs_destroy(&server->jobs);
    if (!server->loop.data)
        return;
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

/* Streams' large allocations lie all over the heap, and free() returns only what lies at its end. */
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
