#include "lib/cli/thawctl/crew.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A run is announced ahead, so that the worker told last starts with the first. */
#define NOTICE (2 * MILLISECOND)
#define NOTICE_PER_WORKER (MILLISECOND / 20)

struct order {
    enum {
        ORDER_RUN,
        ORDER_CHECK
    } step;
    uint32_t engine, flags;
    int64_t start;
};

static size_t first_frame_of(const struct task *task, size_t member, size_t size)
{
    return member * task->frame_count / size;
}

static size_t frame_count_of(const struct task *task, size_t member, size_t size)
{
    return first_frame_of(task, member + 1, size) - first_frame_of(task, member, size);
}

static size_t request_count_of(const struct task *task, size_t member, size_t size)
{
    return divide_up(frame_count_of(task, member, size), task->request_frames) * task->passes;
}

static void obey(struct worker *worker, const struct order *order, int64_t *latencies, struct report *report)
{
    if (order->step == ORDER_CHECK) {
        worker_check(worker, report);
        return;
    }
    struct timespec start = to_timespec(order->start);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL);
    worker_run(worker, order->engine, order->flags, latencies, report);
}

static void serve(const struct task *task, size_t member, size_t size, int fd, int64_t *latencies)
{
    struct report report = { 0 };
    struct worker *worker =
        worker_create(task, first_frame_of(task, member, size), frame_count_of(task, member, size), &report);
    struct order order;
    while (send(fd, &report, sizeof(report), MSG_NOSIGNAL) > 0 && worker && recv(fd, &order, sizeof(order), 0) > 0) {
        report = (struct report){ 0 };
        obey(worker, &order, latencies, &report);
    }
    if (worker)
        worker_destroy(worker);
}

static bool add_member(struct crew *crew, size_t size, int64_t *latencies)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return complain("cannot start process %zu of %zu: %s", crew->size + 1, size, strerror(errno));
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        for (size_t i = 0; i < crew->size; i++)
            close(crew->members[i].fd);
        serve(crew->task, crew->size, size, ends[1], latencies);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0) {
        complain("cannot start process %zu of %zu: %s", crew->size + 1, size, strerror(errno));
        close(ends[0]);
    } else {
        crew->members[crew->size++] = (struct member){ pid, ends[0] };
    }
    close(ends[1]);
    return pid > 0;
}

static bool collect(const struct crew *crew, struct report *total)
{
    *total = (struct report){ .start = INT64_MAX };
    for (size_t i = 0; i < crew->size; i++) {
        struct report report;
        if (recv(crew->members[i].fd, &report, sizeof(report), 0) != sizeof(report))
            return complain("process %zu of %zu died", i + 1, crew->size);
        if (*report.cause)
            return complain("%s", report.cause);
        total->start = min_u64(total->start, report.start);
        total->end = max_u64(total->end, report.end);
        for (size_t engine = 0; engine < ENGINE_COUNT; engine++)
            total->frames[engine] += report.frames[engine];
    }
    return true;
}

/* A worker that cannot be told has died, which collect reports. */
static bool command(const struct crew *crew, const struct order *order, struct report *total)
{
    for (size_t i = 0; i < crew->size; i++)
        send(crew->members[i].fd, order, sizeof(*order), MSG_NOSIGNAL);
    return collect(crew, total);
}

bool crew_start(struct crew *crew, const struct task *task, size_t size)
{
    *crew = (struct crew){ .task = task, .members = calloc(size, sizeof(*crew->members)) };
    for (size_t i = 0; i < size; i++)
        crew->latency_count += request_count_of(task, i, size);
    int64_t *latencies =
        mmap(NULL, crew->latency_count * sizeof(*latencies), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    crew->latencies = latencies == MAP_FAILED ? NULL : latencies;
    if (!crew->members || !crew->latencies)
        return complain("out of memory");

    for (size_t i = 0; i < size; i++) {
        if (!add_member(crew, size, latencies))
            return false;
        latencies += request_count_of(task, i, size);
    }
    struct report ready;
    return collect(crew, &ready);
}

void crew_stop(struct crew *crew)
{
    for (size_t i = 0; i < crew->size; i++)
        close(crew->members[i].fd);
    for (size_t i = 0; i < crew->size; i++)
        waitpid(crew->members[i].pid, NULL, 0);
    if (crew->latencies)
        munmap(crew->latencies, crew->latency_count * sizeof(*crew->latencies));
    free(crew->members);
}

bool crew_run(struct crew *crew, uint32_t engine, uint32_t flags, struct report *total)
{
    struct order order = { ORDER_RUN, engine, flags, clock_now() + NOTICE + NOTICE_PER_WORKER * (int64_t)crew->size };
    return command(crew, &order, total);
}

bool crew_check(struct crew *crew)
{
    struct report checked;
    return command(crew, &(struct order){ .step = ORDER_CHECK }, &checked);
}
