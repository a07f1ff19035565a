#include "daemon/server/connection/jobs.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

/* Faulting in this much takes about as long as the trip to another thread and back. */
#define FEW_BYTES (128 * KIB)

enum {
    MEMORY_SLOTS = 6,
    OTHER_SLOTS = 4
};

_Static_assert(MEMORY_SLOTS + 3 * OTHER_SLOTS <= MOST_POOL_THREADS, "a job that has a slot never waits for a thread");

static const struct {
    unsigned in_all, per_user;
} slot_counts[JOB_KIND_COUNT] = {
    [JOB_MEMORY] = { MEMORY_SLOTS, MEMORY_SLOTS / 2 },
    [JOB_SLOW] = { OTHER_SLOTS, 1 },
    [JOB_MEASURING] = { OTHER_SLOTS, 1 },
    [JOB_CLOSING] = { OTHER_SLOTS, 1 },
    [JOB_REPLAY] = { 1, 1 },
};

void jobs_init(struct jobs *jobs, struct mailbox *mailbox)
{
    *jobs = (struct jobs){ .mailbox = mailbox };
    thread_pool_init(&jobs->pool);
}

void jobs_destroy(struct jobs *jobs)
{
    thread_pool_destroy(&jobs->pool);
}

void job_queue_init(struct job_queue *queue, struct jobs *jobs, enum job_kind kind)
{
    *queue = (struct job_queue){ .jobs = jobs, .kind = kind };
    TAILQ_INIT(&queue->waiting);
}

static struct job_slots *slots_of(const struct job_queue *queue)
{
    return &queue->jobs->slots[queue->kind];
}

static void stop_waiting(struct job *job)
{
    TAILQ_REMOVE(&job->queue->waiting, job, in_queue);
    if (TAILQ_EMPTY(&job->queue->waiting))
        LIST_REMOVE(job->queue, in_slots);
}

/* NULL if no job can begin. */
static struct job_queue *next_queue(const struct job_slots *slots)
{
    struct job_queue *next = NULL;
    for (struct job_queue *each = LIST_FIRST(&slots->queues); each; each = LIST_NEXT(each, in_slots)) {
        if (slots->running >= slot_counts[each->kind].in_all)
            return NULL;
        if (each->running < slot_counts[each->kind].per_user && (!next || each->used_ns <= next->used_ns))
            next = each;
    }
    return next;
}

static void fill(struct job_slots *slots)
{
    for (struct job_queue *queue; (queue = next_queue(slots));) {
        struct job *job = TAILQ_FIRST(&queue->waiting);
        stop_waiting(job);
        slots->running++;
        queue->running++;
        if (slots->used_ns < queue->used_ns)
            slots->used_ns = queue->used_ns;
        job->state = JOB_RUNNING;
        job->began = clock_now();
        job->begin(job);
    }
}

static void enqueue(struct job *job)
{
    struct job_queue *queue = job->queue;
    struct job_slots *slots = slots_of(queue);
    if (TAILQ_EMPTY(&queue->waiting)) {
        if (queue->used_ns < slots->used_ns)
            queue->used_ns = slots->used_ns;
        LIST_INSERT_HEAD(&slots->queues, queue, in_slots);
    }
    TAILQ_INSERT_TAIL(&queue->waiting, job, in_queue);
    fill(slots);
}

void job_await_slot(struct job_queue *queue, struct job *job, job_step *begin)
{
    *job = (struct job){ .queue = queue, .state = JOB_WAITING, .begin = begin };
    enqueue(job);
}

static void free_slot(struct job *job)
{
    slots_of(job->queue)->running--;
    job->queue->used_ns += clock_now() - job->began;
}

void job_mark_overdue(struct job *job)
{
    free_slot(job);
    job->state = JOB_OVERDUE;
    fill(slots_of(job->queue));
}

void job_end(struct job *job)
{
    if (job->state == JOB_WAITING)
        stop_waiting(job);
    if (job->state == JOB_RUNNING)
        free_slot(job);
    if (job->state == JOB_RUNNING || job->state == JOB_OVERDUE)
        job->queue->running--;
    job->state = JOB_ENDED;
    fill(slots_of(job->queue));
}

bool job_withdraw(struct job *job)
{
    const bool waiting = job->state == JOB_WAITING;
    if (waiting)
        job_end(job);
    return waiting;
}

static void on_loop(struct callback *callback)
{
    struct job *job = CONTAINER_OF(callback, struct job, callback);
    job_end(job);
    job->done(job);
}

static void on_thread(struct callback *callback)
{
    struct job *job = CONTAINER_OF(callback, struct job, callback);
    job->run(job);
    callback->call = on_loop;
    mailbox_post(job->queue->jobs->mailbox, callback);
}

static void send_to_thread(struct job *job)
{
    job->callback.call = on_thread;
    thread_pool_run(&job->queue->jobs->pool, &job->callback);
}

void job_start(struct job_queue *queue, struct job *job, job_step *run, job_step *done)
{
    *job = (struct job){ .queue = queue, .state = JOB_WAITING, .begin = send_to_thread, .run = run, .done = done };
    enqueue(job);
}

void job_start_sized(struct job_queue *queue, struct job *job, uint64_t bytes, job_step *run, job_step *done)
{
    if (bytes > FEW_BYTES) {
        job_start(queue, job, run, done);
        return;
    }
    run(job);
    done(job);
}
