/* Times and deadlines, in nanoseconds of the monotonic clock. */
#ifndef THAW_CLOCK_H
#define THAW_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NO_DEADLINE INT64_MAX

static inline int64_t clock_read(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* What all the process's threads have used. */
static inline int64_t clock_cpu_time(void)
{
    return clock_read(CLOCK_PROCESS_CPUTIME_ID);
}

static inline int64_t deadline_after(int milliseconds)
{
    return milliseconds < 0 ? NO_DEADLINE : clock_now() + milliseconds * MILLISECOND;
}

static inline struct timespec to_timespec(int64_t nanoseconds)
{
    return (struct timespec){ .tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND };
}

#endif
