/* Feeds the service manager's watchdog for as long as the loop turns and no driver is stuck. Where there
 * is no such watchdog, it ends the daemon itself when a driver is stuck. */
#ifndef THAW_WATCHDOG_H
#define THAW_WATCHDOG_H

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct service;

struct watchdog {
    uv_timer_t timer; /* closed with the loop's other handles */
    struct service *service;
    int64_t cpu_time; /* the process's, at the last beat */
    bool is_managed, has_work, was_stuck;
};

void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, struct service *service);

/* Without a service manager it beats only while requests are in flight, so that an idle daemon never wakes. */
void watchdog_note_work(struct watchdog *watchdog, bool any);

#endif
