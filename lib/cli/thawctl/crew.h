/* Worker processes that move in step: all run, then all verify. The calls complain when they fail. */
#ifndef THAW_CLI_THAWCTL_CREW_H
#define THAW_CLI_THAWCTL_CREW_H

#include "lib/cli/thawctl/worker.h"

#include <sys/types.h>

struct member {
    pid_t pid;
    int fd;
};

struct crew {
    const struct task *task;
    struct member *members;
    size_t size;
    int64_t *latencies; /* of the last run, in memory that the workers share */
    size_t latency_count;
};

/* size is at most the task's frame count. The task must outlast the crew. Stop the crew even if this fails. */
bool crew_start(struct crew *crew, const struct task *task, size_t size);
void crew_stop(struct crew *crew);

/* Releases all workers together. total spans from the first one's start to the last one's end. */
bool crew_run(struct crew *crew, uint32_t engine, uint32_t flags, struct report *total);

/* Verifies the last run's outputs, and poisons them for the next. */
bool crew_check(struct crew *crew);

#endif
