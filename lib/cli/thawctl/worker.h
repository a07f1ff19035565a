/* One process of the benchmark: it holds a share of the frames, and decodes them by the daemon or a library. */
#ifndef THAW_CLI_THAWCTL_WORKER_H
#define THAW_CLI_THAWCTL_WORKER_H

#include "lib/cli/arguments.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/workload.h"

/* What the workers of a crew have in common. */
struct task {
    const struct workload *workload;
    size_t frame_count; /* the first so many frames are shared out */
    size_t request_frames, passes;
    uint64_t in_flight;
    bool scattered;
    bool use_library;
    const char *socket;
};

/* What a worker says after each step. */
struct report {
    int64_t start, end;            /* of a run, by clock_now */
    uint64_t frames[ENGINE_COUNT]; /* by the engine that decoded them */
    char cause[CAUSE_SIZE];        /* empty unless the step failed */
};

struct worker;

/* Its outputs start poisoned. NULL on failure. */
struct worker *worker_create(const struct task *task, size_t first_frame, size_t frame_count, struct report *report);
void worker_destroy(struct worker *worker);

/* latencies receives nanoseconds for each request of each pass. */
void worker_run(struct worker *worker, uint32_t engine, uint32_t flags, int64_t *latencies, struct report *report);

/* Verifies the outputs, and poisons them again. */
void worker_check(struct worker *worker, struct report *report);

#endif
