/* What would stall the event loop runs as a job on another thread. Each kind of job has a few slots, of which one user
 * gets only some. The user whose jobs of that kind have taken the least time goes next. */
#ifndef THAW_JOBS_H
#define THAW_JOBS_H

#include "daemon/server/connection/thread_pool.h"

#include <stdint.h>

enum job_kind {
    JOB_MEMORY,    /* mapping, copying and releasing */
    JOB_SLOW,      /* what may wait for a device, or take as long as its input makes it */
    JOB_MEASURING, /* finding the room that items need */
    JOB_CLOSING,   /* see user_discard */
    JOB_REPLAY,    /* takes a slot and no thread, since the engines do the work */
    JOB_KIND_COUNT
};

enum job_state {
    JOB_WAITING,
    JOB_RUNNING,
    JOB_OVERDUE, /* still running, but it holds up only its own user */
    JOB_ENDED
};

struct job;
typedef void job_step(struct job *job);

struct job {
    struct job_queue *queue;
    enum job_state state;
    job_step *begin, *run, *done;
    int64_t began;
    struct callback callback;
    TAILQ_ENTRY(job) in_queue;
};

/* One user's jobs of one kind. */
struct job_queue {
    struct jobs *jobs;
    enum job_kind kind;
    TAILQ_HEAD(, job) waiting;
    unsigned running;
    int64_t used_ns;
    LIST_ENTRY(job_queue) in_slots;
};

struct jobs {
    struct mailbox *mailbox;
    struct thread_pool pool;
    struct job_slots {
        LIST_HEAD(, job_queue) queues; /* that have jobs waiting */
        unsigned running;
        int64_t used_ns; /* by the user who was last served; a newcomer starts from here */
    } slots[JOB_KIND_COUNT];
};

void jobs_init(struct jobs *jobs, struct mailbox *mailbox);
void job_queue_init(struct job_queue *queue, struct jobs *jobs, enum job_kind kind);

/* Once no job is running. */
void jobs_destroy(struct jobs *jobs);

/* `run` is called on another thread, then `done` on the loop, which may free the job. */
void job_start(struct job_queue *queue, struct job *job, job_step *run, job_step *done);

/* The same for work on `bytes` of memory, but if they are few, both are called before it returns. */
void job_start_sized(struct job_queue *queue, struct job *job, uint64_t bytes, job_step *run, job_step *done);

/* True if the job was still waiting: then none of its steps is called. */
bool job_withdraw(struct job *job);

/* For a job that needs no thread. Calls `begin` on the loop when there is a slot, which may be at once. The slot stays
 * taken until job_end, which `begin` itself must not call. A job that has begun is in no list, so a copy can be ended.
 */
void job_await_slot(struct job_queue *queue, struct job *job, job_step *begin);
void job_mark_overdue(struct job *job);
void job_end(struct job *job);

#endif
