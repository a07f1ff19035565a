#include "daemon/router.h"

#include "daemon/choice.h"
#include "lib/common/bytes.h"

#include <stdlib.h>

#define TINY_COST (32 * KIB) /* takes about as long as waking a worker and being woken by it */
#define TINY_DICTIONARY MIB  /* a library may copy it at its first use */
#define MOST_REPLAYS 2       /* so that a job which itself makes devices fail comes to an end */

/* What is to become of a job that an engine has finished with. */
enum fate {
    COMPLETED,
    SENT_BACK, /* it reached an engine that is not ready for it */
    REPLAYED
};

static void complete(struct router *router, struct share share)
{
    for (struct job *job = share.jobs; job < share.jobs + share.count; job++) {
        if (job->status == THAW_E_AGAIN) /* its device failed while it was queued */
            job->status = THAW_E_DEVICE;
        if (job->state && (!job->feeds || job->status != THAW_OK)) {
            job->state->release(job->state);
            job->state = NULL;
        }
        if (job->feeds)
            job->feeds->state = job->state;
        else if (job->status != THAW_OK && job->status != THAW_E_NO_ROOM)
            job->size = 0;
    }
    metrics_count_jobs(router->metrics, share.jobs, share.count);
    struct request *request = share.jobs->request;
    if (atomic_fetch_sub(&request->unfinished, share.count) == share.count)
        request->finished(request);
}

/* A feed in the middle of a frame cannot begin again, since its engine's state has moved on. */
static enum fate fate_of(const struct job *job)
{
    if (job->status == THAW_OK || job->feeds_before.state)
        return COMPLETED;
    if (job->status == THAW_E_AGAIN || (job->status == THAW_E_NO_CPU_ENGINE && job->engine == THAW_ENGINE_AUTO))
        return SENT_BACK;
    if (job->engine_used != THAW_ENGINE_OPENCL || job->replays >= MOST_REPLAYS)
        return COMPLETED;
    bool may_succeed = job->status == THAW_E_DEVICE || job->status == THAW_E_NO_MEMORY ||
                       (job->status == THAW_E_DEVICE_MEMORY && cpu_can_take(job));
    return may_succeed ? REPLAYED : COMPLETED;
}

static void rewind_job(struct router *router, struct job *job, enum fate fate)
{
    if (job->state)
        job->state->release(job->state);
    if (job->feeds)
        *job->feeds = job->feeds_before;
    free(job->outputs);
    job->state = NULL;
    job->outputs = NULL;
    job->status = THAW_OK;
    job->engine_used = THAW_ENGINE_AUTO;
    job->size = job->detail = job->consumed = job->frames = job->room_wanted = 0;
    job->output_count = job->size_kind = 0;
    job->started = false;
    job->replays += fate == REPLAYED;
    router->metrics->cpu_replays += fate == REPLAYED && cpu_can_take(job);
}

static void route(struct router *router, struct share share, bool is_new);

static void engine_finished(struct queue *queue, struct share share)
{
    struct router *router = queue->owner;
    if (queue->index == WAITING_QUEUE) {
        route(router, share, false);
        return;
    }
    while (share.count > 0) {
        enum fate fate = fate_of(share.jobs);
        struct share alike = { share.jobs, 1 };
        while (alike.count < share.count && fate_of(share.jobs + alike.count) == fate)
            alike.count++;
        share = (struct share){ share.jobs + alike.count, share.count - alike.count };
        for (uint32_t i = 0; i < alike.count && fate != COMPLETED; i++)
            rewind_job(router, &alike.jobs[i], fate);
        if (fate == COMPLETED)
            complete(router, alike);
        else
            route(router, alike, false);
    }
}

/* All are taken before any is routed, since some may have to wait again. */
void router_look_again(void *owner)
{
    struct queue *queue = &((struct router *)owner)->queues[WAITING_QUEUE];
    struct job *first = NULL, **link = &first;
    for (struct share share = queue_take(queue, UINT64_MAX); share.count > 0; share = queue_take(queue, UINT64_MAX)) {
        share.jobs->share_length = share.count;
        share.jobs->next_share = NULL;
        *link = share.jobs;
        link = &share.jobs->next_share;
    }
    while (first) {
        struct share share = { first, first->share_length };
        first = first->next_share;
        queue_finish(queue, share);
    }
}

void router_init(struct router *router, struct metrics *metrics)
{
    *router = (struct router){ .metrics = metrics };
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_init(&router->queues[i], i, engine_finished, router);
}

void router_destroy(struct router *router)
{
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_destroy(&router->queues[i]);
}

static bool is_tiny(const struct job *job)
{
    return job->request->job_count == 1 && job->cost <= TINY_COST &&
           (!job->dictionary || job->dictionary->size <= TINY_DICTIONARY);
}

/* Only the thread that submits may decode by itself. */
static void hand_over(struct router *router, struct share share, struct leg leg, bool is_new)
{
    struct job *job = share.jobs;
    if (leg.queue == WAITING_QUEUE && atomic_load(&job->request->cancelled))
        leg.refusal = THAW_E_CANCELLED;
    if (leg.refusal) {
        for (; job < share.jobs + share.count; job++)
            job->status = job->status == THAW_OK ? leg.refusal : job->status;
        complete(router, share);
        return;
    }
    struct queue *queue = &router->queues[leg.queue];
    if (job->feeds && leg.queue != WAITING_QUEUE)
        job->feeds->queue = leg.queue;
    if (is_new && leg.queue == CPU_QUEUE && is_tiny(job) && cpu_pool_decode_here(router->cpu, job))
        engine_finished(queue, share);
    else
        queue_put(queue, share);
}

/* The request may be freed as soon as its last share is handed over. */
static void route(struct router *router, struct share share, bool is_new)
{
    struct choice choice = { .cpu = router->cpu, .devices = router->devices, .queues = router->queues };
    uint64_t version = devices_version(router->devices);
    bool any_waits = false;
    choice_weigh(&choice, share, !is_new);
    while (share.count > 0) {
        struct leg leg = choice_next(&choice, share);
        any_waits |= leg.queue == WAITING_QUEUE;
        hand_over(router, (struct share){ share.jobs, leg.count }, leg, is_new);
        share = (struct share){ share.jobs + leg.count, share.count - leg.count };
    }
    if (any_waits && devices_version(router->devices) != version) /* what it waits for may have come and gone */
        router_look_again(router);
}

void router_submit(struct router *router, struct request *request)
{
    atomic_store(&request->unfinished, request->job_count);
    atomic_store(&request->cancelled, false);
    if (request->jobs->feeds)
        request->jobs->feeds_before = *request->jobs->feeds;
    route(router, (struct share){ request->jobs, request->job_count }, true);
}

void router_cancel(struct router *router, struct request *request)
{
    /* An extra count keeps the request from finishing, and so from being freed, while the queues are searched. */
    unsigned unfinished = atomic_load(&request->unfinished);
    do {
        if (unfinished == 0)
            return;
    } while (!atomic_compare_exchange_weak(&request->unfinished, &unfinished, unfinished + 1));
    atomic_store(&request->cancelled, true);
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        queue_withdraw(&router->queues[i], request);
    if (atomic_fetch_sub(&request->unfinished, 1) == 1)
        request->finished(request);
}
