#include "daemon/server/queue.h"

#include "lib/common/clock.h"

void queue_init(struct queue *queue, unsigned index, void (*finished)(struct queue *, struct share), void *owner)
{
    *queue = (struct queue){ .index = index, .finished = finished, .owner = owner };
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->filled, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&queue->lock, NULL);
}

void queue_destroy(struct queue *queue)
{
    pthread_cond_destroy(&queue->filled);
    pthread_mutex_destroy(&queue->lock);
}

void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}

uint64_t share_cost(struct share share)
{
    uint64_t cost = 0;
    for (uint32_t i = 0; i < share.count; i++)
        cost += share.jobs[i].cost;
    return cost;
}

/* A flow is in the rotation exactly while it has jobs. */
static void join_rotation(struct queue *queue, struct flow *flow)
{
    flow->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = flow;
    queue->last = flow;
}

static void leave_rotation(struct queue *queue, const struct flow *flow)
{
    struct flow **link = &queue->first, *previous = NULL;
    for (; *link != flow; link = &previous->next)
        previous = *link;
    *link = flow->next;
    if (queue->last == flow)
        queue->last = previous;
}

static void insert(struct queue *queue, struct share share, bool in_front)
{
    struct job *head = share.jobs;
    struct flow *flow = &head->request->flows[queue->index];
    head->share_length = share.count;
    head->next_share = NULL;
    pthread_mutex_lock(&queue->lock);
    if (!flow->first) {
        flow->first = flow->last = head;
        join_rotation(queue, flow);
    } else if (in_front) {
        head->next_share = flow->first;
        flow->first = head;
    } else {
        flow->last->next_share = head;
        flow->last = head;
    }
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->filled);
}

void queue_put(struct queue *queue, struct share share)
{
    atomic_fetch_add(&queue->outstanding, share_cost(share));
    insert(queue, share, false);
}

void queue_put_back(struct queue *queue, struct share share)
{
    insert(queue, share, true);
}

enum queue_event queue_wait(struct queue *queue, uint64_t timeout_ns)
{
    struct timespec deadline = to_timespec(clock_now() + timeout_ns);
    int timed_out = 0;
    pthread_mutex_lock(&queue->lock);
    while (!queue->first && !queue->closed && !timed_out)
        timed_out = timeout_ns ? pthread_cond_timedwait(&queue->filled, &queue->lock, &deadline)
                               : pthread_cond_wait(&queue->filled, &queue->lock);
    enum queue_event event = queue->first ? QUEUE_HAS_WORK : queue->closed ? QUEUE_CLOSED : QUEUE_TIMED_OUT;
    pthread_mutex_unlock(&queue->lock);
    return event;
}

static struct share take_from(struct flow *flow, uint64_t budget)
{
    struct job *head = flow->first;
    struct share share = { head, 1 };
    for (uint64_t cost = head->cost; share.count < head->share_length; share.count++) {
        cost += head[share.count].cost;
        if (cost > budget)
            break;
    }
    flow->first = head->next_share;
    if (share.count < head->share_length) {
        struct job *rest = head + share.count;
        rest->share_length = head->share_length - share.count;
        rest->next_share = head->next_share;
        flow->first = rest;
        if (flow->last == head)
            flow->last = rest;
    }
    return share;
}

struct share queue_take(struct queue *queue, uint64_t budget)
{
    struct share share = { 0 };
    pthread_mutex_lock(&queue->lock);
    struct flow *flow = queue->first;
    if (flow) {
        queue->first = flow->next;
        share = take_from(flow, budget);
        if (flow->first)
            join_rotation(queue, flow);
    }
    bool more = queue->first;
    pthread_mutex_unlock(&queue->lock);
    if (more)
        pthread_cond_signal(&queue->filled);
    return share;
}

void queue_finish(struct queue *queue, struct share share)
{
    atomic_fetch_sub(&queue->outstanding, share_cost(share));
    queue->finished(queue, share);
}

void queue_fail(struct queue *queue, struct share share, enum thaw_status status)
{
    for (uint32_t i = 0; i < share.count; i++)
        share.jobs[i].status = status;
    queue_finish(queue, share);
}

void queue_withdraw(struct queue *queue, const struct request *request)
{
    struct flow *flow = &request->flows[queue->index];
    struct job *withdrawn = NULL;
    pthread_mutex_lock(&queue->lock);
    for (struct job **link = &flow->first; *link;) {
        struct job *head = *link;
        if (head->request == request && !head->started) {
            *link = head->next_share;
            head->next_share = withdrawn;
            withdrawn = head;
        } else {
            flow->last = head;
            link = &head->next_share;
        }
    }
    if (withdrawn && !flow->first)
        leave_rotation(queue, flow);
    pthread_mutex_unlock(&queue->lock);

    while (withdrawn) {
        struct share share = { withdrawn, withdrawn->share_length };
        withdrawn = withdrawn->next_share;
        queue_fail(queue, share, THAW_E_CANCELLED);
    }
}
