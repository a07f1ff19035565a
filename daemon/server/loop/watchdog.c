#include "daemon/server/loop/watchdog.h"

#include "daemon/base/log.h"
#include "daemon/route/service.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum {
    BEATS_PER_PERIOD = 4, /* the period is the time that the service manager allows */
    STUCK_BEATS = 2,
    COMPILER_BEATS = 60 * BEATS_PER_PERIOD,
    BUSY_SHARE = 50 /* a compiler gets more of a core than one part in this many, and a waiting thread takes less */
};

/* Without a service manager. A driver that uses processor time may still be making progress, so it gets longer. */
enum {
    OWN_BEAT_MS = 5000,
    OWN_BUSY_STUCK_BEATS = 12
};

/* Two beats must agree, since after the process was stopped the first finds every wait long. */
static void exit_if_stuck(struct watchdog *watchdog, bool is_stuck)
{
    if (is_stuck && watchdog->was_stuck) {
        log_line(LOG_LEVEL_ERROR, "exiting, so that clients can go on with a new daemon");
        _exit(EXIT_FAILURE);
    }
    watchdog->was_stuck = is_stuck;
}

/* Nothing can interrupt a driver, so only the end of the process frees one that is stuck. A compiler that is merely
 * slow would begin again after each restart and never end, so it is told apart by the processor time that it uses. */
static void on_beat(uv_timer_t *timer)
{
    struct watchdog *watchdog = timer->data;
    const int64_t beat = (int64_t)uv_timer_get_repeat(timer) * MILLISECOND, cpu_time = clock_cpu_time();
    const bool is_busy = cpu_time - watchdog->cpu_time > beat / BUSY_SHARE;
    watchdog->cpu_time = cpu_time;

    const int64_t stalled = service_stalled_ns(watchdog->service, is_busy ? COMPILER_BEATS * beat : 0);
    const bool is_stuck = stalled > (is_busy && !watchdog->is_managed ? OWN_BUSY_STUCK_BEATS : STUCK_BEATS) * beat;
    if (is_stuck)
        log_line(LOG_LEVEL_ERROR, "a device has been stuck for %.1f s", (double)stalled / SECOND);
    if (watchdog->is_managed) {
        if (!is_stuck)
            sd_notify(0, "WATCHDOG=1");
        return;
    }
    exit_if_stuck(watchdog, is_stuck);
    if (!watchdog->has_work && stalled < beat)
        uv_timer_stop(timer);
}

void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, struct service *service)
{
    uint64_t period_us = 0;
    *watchdog = (struct watchdog){ .service = service, .is_managed = sd_watchdog_enabled(0, &period_us) > 0 };
    uv_timer_init(loop, &watchdog->timer);
    watchdog->timer.data = watchdog;
    if (watchdog->is_managed)
        uv_timer_start(&watchdog->timer, on_beat, 0, period_us / 1000 / BEATS_PER_PERIOD + 1);
}

void watchdog_note_work(struct watchdog *watchdog, bool any)
{
    watchdog->has_work = any;
    if (!any || uv_is_active((uv_handle_t *)&watchdog->timer))
        return;
    watchdog->cpu_time = clock_cpu_time();
    uv_timer_start(&watchdog->timer, on_beat, OWN_BEAT_MS, OWN_BEAT_MS);
}
