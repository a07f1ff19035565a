#include "daemon/route/router.h"

#include "daemon/base/folding.h"
#include "daemon/formats/passes.h"
#include "daemon/route/assignment.h"
#include "lib/base/bytes.h"

#define TINY_COST (32 * KIB) /* takes about as long as waking a worker and being woken by it */
#define TINY_DICTIONARY MIB  /* a library may copy it at its first use */
#define MOST_REPLAYS 2       /* so that an item which itself makes devices fail comes to an end */

/* What is to become of an item that an engine has finished with. */
enum fate {
    COMPLETED,
    SENT_BACK, /* its engine was not ready for it, or guessed wrong */
    REPLAYED
};

static void complete(struct router *router, struct share share)
{
    for (struct item *item = share.items; item < share.items + share.count; item++) {
        if (item->status == THAW_E_AGAIN) /* its device failed while it was queued */
            item->status = THAW_E_DEVICE;
        if (item->feed && item->status == THAW_E_TRAILING_DATA) /* a client may pass all that follows a member on */
            item->consumed -= item->feed->padding;
        bool passes_state_on = item->feed && !item->feed->is_handed_over;
        if (item->state && (!passes_state_on || item->status != THAW_OK)) {
            state_release(item->state);
            item->state = NULL;
        }
        if (passes_state_on)
            item->feed->state = item->state;
        if (!item->feed && item->status != THAW_OK && item->status != THAW_E_NO_ROOM)
            item->size = 0;
    }
    metrics_count_items(router->metrics, share.items, share.count);
    struct request *request = share.items->request;
    if (atomic_fetch_sub(&request->unfinished, share.count) == share.count)
        request->finished(request);
}

/* A feed in the middle of a frame cannot begin again, since its engine's state has moved on. */
static enum fate fate_of(const struct item *item)
{
    if (item->status == THAW_OK || (item->feed && item->feed->began_in_frame))
        return COMPLETED;
    if (item->status == THAW_E_AGAIN || (item->status == THAW_E_NO_CPU_ENGINE && item->engine == THAW_ENGINE_AUTO))
        return SENT_BACK;
    if (item->engine_used != THAW_ENGINE_OPENCL || item->replays >= MOST_REPLAYS)
        return COMPLETED;
    bool may_succeed =
        item->status == THAW_E_DEVICE || item->status == THAW_E_NO_MEMORY ||
        ((item->status == THAW_E_DEVICE_MEMORY || item->status == THAW_E_LONG_BITSTREAM) && cpu_can_take(item));
    return may_succeed ? REPLAYED : COMPLETED;
}

static void rewind_item(struct router *router, struct item *item, enum fate fate)
{
    item_rewind(item);
    item->replays += fate == REPLAYED;
    router->metrics->cpu_replays += fate == REPLAYED && cpu_can_take(item);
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
        if (pass_end(share.items)) { /* it holds memory now, so it goes before those that do not */
            queue_put_first(queue, (struct share){ share.items++, 1 });
            share.count--;
            continue;
        }
        enum fate fate = fate_of(share.items);
        struct share alike = { share.items, 1 };
        while (alike.count < share.count && !item_has_passes(share.items + alike.count) &&
               fate_of(share.items + alike.count) == fate)
            alike.count++;
        share = (struct share){ share.items + alike.count, share.count - alike.count };
        for (uint32_t i = 0; i < alike.count && fate != COMPLETED; i++)
            rewind_item(router, &alike.items[i], fate);
        if (fate == COMPLETED)
            complete(router, alike);
        else
            route(router, alike, false);
    }
}

/* The waiting queue is emptied before any share is routed, since some may return to it. */
void router_look_again(void *owner)
{
    struct queue *queue = &((struct router *)owner)->queues[WAITING_QUEUE];
    struct item *first = NULL, **link = &first;
    for (struct share share = queue_take(queue, UINT64_MAX); share.count > 0; share = queue_take(queue, UINT64_MAX)) {
        share.items->share_length = share.count;
        share.items->next_share = NULL;
        *link = share.items;
        link = &share.items->next_share;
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

static bool is_tiny(const struct item *item)
{
    return item->request->item_count == 1 && item->cost <= TINY_COST &&
           (!item->dictionary || item->dictionary->size <= TINY_DICTIONARY);
}

/* A tiny item is decoded at once, but only on the thread that submitted it, which has a workspace for that. */
static void send_to_queue(struct router *router, struct share share, struct assignment assignment, bool is_new)
{
    struct item *item = share.items;
    if (assignment.queue == WAITING_QUEUE && atomic_load(&item->request->cancelled))
        assignment.refusal = THAW_E_CANCELLED;
    if (assignment.refusal || assignment.queue >= CPU_QUEUE) /* the CPU's workers take only a few items at a time */
        items_unfold(share.items, share.count);
    if (assignment.refusal) {
        for (; item < share.items + share.count; item++)
            item->status = item->status == THAW_OK ? assignment.refusal : item->status;
        complete(router, share);
        return;
    }
    struct queue *queue = &router->queues[assignment.queue];
    if (item->feed && assignment.queue != WAITING_QUEUE)
        item->feed->queue = assignment.queue;
    if (is_new && assignment.queue == CPU_QUEUE && is_tiny(item) && cpu_pool_decode_here(router->cpu, item))
        engine_finished(queue, share);
    else
        queue_put(queue, share, assignment.cost);
}

/* The request may be freed as soon as its last share is queued. */
static void route(struct router *router, struct share share, bool is_new)
{
    struct assigner assigner = { .cpu = router->cpu, .devices = router->devices, .queues = router->queues };
    uint64_t version = devices_version(router->devices);
    bool any_waits = false;
    assigner_weigh(&assigner, share, !is_new);
    while (share.count > 0) {
        struct assignment assignment = assigner_next(&assigner, share);
        any_waits |= assignment.queue == WAITING_QUEUE;
        send_to_queue(router, (struct share){ share.items, assignment.count }, assignment, is_new);
        share = (struct share){ share.items + assignment.count, share.count - assignment.count };
    }
    if (any_waits && devices_version(router->devices) != version) /* what it waits for may have come and gone */
        router_look_again(router);
}

void router_submit(struct router *router, struct request *request)
{
    atomic_store(&request->unfinished, request->item_count);
    atomic_store(&request->cancelled, false);
    struct feed *feed = request->items->feed;
    if (feed) {
        format_begin_feed(request->items);
        feed->began_in_frame = feed->state;
        feed->began_past_first_frame = feed->past_first_frame;
        feed->began_format = feed->format;
    }
    route(router, (struct share){ request->items, request->item_count }, true);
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
