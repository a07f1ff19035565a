/* Feeds the service manager's watchdog for as long as the loop turns and no driver is stuck. */
#ifndef THAW_WATCHDOG_H
#define THAW_WATCHDOG_H

#include <stdint.h>
#include <uv.h>

struct service;

struct watchdog {
    uv_timer_t timer; /* closed with the loop's other handles */
    struct service *service;
    int64_t cpu_time; /* the process's, at the last beat */
};

/* It stays idle unless the service manager asks to be fed. */
void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, struct service *service);

#endif
