#include "daemon/server/loop/watchdog.h"

#include "daemon/base/log.h"
#include "daemon/route/service.h"
#include "lib/base/clock.h"

#include <systemd/sd-daemon.h>

enum {
    BEATS_PER_PERIOD = 4, /* the period is the time that the service manager allows */
    STUCK_BEATS = 2,
    COMPILER_BEATS = 60 * BEATS_PER_PERIOD,
    BUSY_SHARE = 50 /* a compiler gets more of a core than one part in this many, and a waiting thread takes less */
};

/* Nothing can interrupt a driver, so one that is stuck is left to the service manager. A compiler that is merely slow
 * would begin again after each restart and never end, so it is told apart by the processor time that it uses. */
static void on_beat(uv_timer_t *timer)
{
    struct watchdog *watchdog = timer->data;
    const int64_t beat = (int64_t)uv_timer_get_repeat(timer) * MILLISECOND, cpu_time = clock_cpu_time();
    const bool is_busy = cpu_time - watchdog->cpu_time > beat / BUSY_SHARE;
    watchdog->cpu_time = cpu_time;

    const int64_t stalled = service_stalled_ns(watchdog->service, is_busy ? COMPILER_BEATS * beat : 0);
    if (stalled <= STUCK_BEATS * beat)
        sd_notify(0, "WATCHDOG=1");
    else
        log_line(LOG_LEVEL_ERROR, "a device has been stuck for %.1f s", (double)stalled / SECOND);
}

void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, struct service *service)
{
    uint64_t period_us = 0;
    *watchdog = (struct watchdog){ .service = service };
    uv_timer_init(loop, &watchdog->timer);
    watchdog->timer.data = watchdog;
    if (sd_watchdog_enabled(0, &period_us) > 0)
        uv_timer_start(&watchdog->timer, on_beat, 0, period_us / 1000 / BEATS_PER_PERIOD + 1);
}
