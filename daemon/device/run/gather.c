#include "daemon/device/run/gather.h"

#include "daemon/base/folding.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define SHARE_COST (8 * MIB) /* the most that a batch takes at a time */
#define LINGER_NS 250000

/* A client's requests mostly lie side by side, and then move in one transfer if they follow one another in a batch. So
 * it goes again until it has added this much. */
#define SERIES_COST (20 * MIB)

/* The part of the most that is enough for a batch. A still smaller first one would cross the link before the second is
 * decoded. */
#define IDLE_DIVISOR 8
#define BUSY_DIVISOR 4

/* A batch is billed in bytes of its arena. These are the prices of what takes time and no memory. That of time is low
 * enough that a full batch of ordinary frames on a fast GPU is billed more for its bytes. */
#define COST_PER_BLOCK 1024
#define COST_PER_NS 4

/* Work that is on the device cannot be overtaken, so batches are this much smaller while users share it. */
#define CROWDED_GPU_DIVISOR 4
#define CROWDED_CPU_DIVISOR 64
#define SMALLEST_CROWDED_OUTPUT (2 * MIB)

void gatherer_init(struct gatherer *gatherer, const struct device *device, struct queue *queue)
{
    *gatherer = (struct gatherer){ .device = device, .queue = queue, .lock = PTHREAD_MUTEX_INITIALIZER };
    queue_set_threads(queue, device->batches_in_flight);
}

static bool ends_its_request(struct share share)
{
    const struct request *request = share.items->request;
    return share.items + share.count == request->items + request->item_count;
}

static bool take_share(struct gathering *gathering)
{
    const uint64_t taken = gathering->turn.taken;
    const struct request *last =
        gathering->share_count ? gathering->shares[gathering->share_count - 1].items->request : NULL;
    const bool goes_again = last && taken - gathering->series_start < SERIES_COST;
    const struct share share = turn_take_preferring(&gathering->turn, SHARE_COST, goes_again ? last : NULL);
    if (share.count == 0)
        return false;
    if (!goes_again || share.items->request->client != last->client)
        gathering->series_start = taken;
    gathering->shares[gathering->share_count++] = share;
    return true;
}

/* Takes shares until their cost is `most`, or until it is `enough` and a request has just ended. Costs are guesses,
 * so this may take more than the batch turns out to hold. */
static void take_more(struct gathering *gathering, uint64_t enough, uint64_t most)
{
    while (gathering->turn.taken < most && gathering->share_count < MOST_SHARES &&
           !(gathering->turn.taken >= enough && ends_its_request(gathering->shares[gathering->share_count - 1])) &&
           take_share(gathering))
        continue;
}

static void shrink(struct load *limit, const struct device *device)
{
    const uint64_t divisor = device_is_cpu(device) ? CROWDED_CPU_DIVISOR : CROWDED_GPU_DIVISOR;
    limit->output = min_u64(limit->output, max_u64(limit->output / divisor, SMALLEST_CROWDED_OUTPUT));
    limit->blocks /= divisor;
}

/* The first batch on an idle device is small, so that the link soon has something to carry. On a busy one, a
 * batch that would be small waits a moment for more work: it takes a worker for as long as a large one does. */
static void fill(struct gatherer *gatherer, struct gathering *gathering, const struct load *limit)
{
    int64_t delay_ns = gatherer->device->settings->batch_delay_ms * MILLISECOND;
    const unsigned busy = gatherer->busy;
    const uint64_t most = cost_of_output(limit->output);
    const uint64_t enough = delay_ns || gathering->turn.crowded ? most : most / (busy ? BUSY_DIVISOR : IDLE_DIVISOR);
    take_more(gathering, enough, most);
    if (delay_ns == 0 && busy >= 2 && gathering->turn.taken < enough / 4)
        delay_ns = LINGER_NS;
    if (delay_ns > 0 && gathering->turn.taken < enough && !gathering->turn.closed) {
        const struct timespec delay = to_timespec(delay_ns);
        nanosleep(&delay, NULL);
        take_more(gathering, enough, most);
    }
}

bool gather_take(struct gatherer *gatherer, struct gathering *gathering, struct batch *batch)
{
    struct load *limit = &batch->budget.limit;
    gathering->share_count = 0;
    turn_begin(&gathering->turn, gatherer->queue, cost_of_output(limit->output));
    pthread_mutex_lock(&gatherer->lock);
    const bool any = take_share(gathering);
    if (any) {
        if (gathering->turn.crowded)
            shrink(limit, gatherer->device);
        fill(gatherer, gathering, limit);
        if (gathering->share_count == 1 && gathering->shares->count == 1 &&
            gatherer->queue->outstanding <= gathering->turn.taken)
            batch_offer_lone_arena(batch, device_lone_arena_limit(gatherer->device));
        gatherer->busy++;
    }
    pthread_mutex_unlock(&gatherer->lock);
    return any;
}

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t count_distinct(uint64_t *values, uint32_t count)
{
    uint64_t distinct = 0;
    qsort(values, count, sizeof *values, ascending);
    for (uint32_t i = 0; i < count; i++)
        distinct += i == 0 || values[i] != values[i - 1];
    return distinct;
}

static uint64_t cost_so_far(const struct batch *batch)
{
    return batch->budget.used.memory + batch->budget.used.blocks * COST_PER_BLOCK;
}

/* Unfinished items go back only after planning, so an item's next slice is always in a later batch. */
uint64_t gather_plan(struct gathering *gathering, struct pipeline *pipeline)
{
    struct queue *queue = gathering->turn.queue;
    uint32_t reached = 0, planned = 0, client_count = 0;
    bool unfinished = false;
    for (; reached < gathering->share_count; reached++) {
        const struct share share = gathering->shares[reached];
        const uint64_t before = cost_so_far(pipeline->batch);
        items_unfold(share.items, share.count);
        planned = pipeline_add_share(pipeline, share, &unfinished);
        turn_bill(&gathering->turn, share.items->request, cost_so_far(pipeline->batch) - before);
        if (planned > 0)
            gathering->clients[client_count++] = share.items->request->client;
        if (planned < share.count || unfinished)
            break;
    }
    for (uint32_t i = gathering->share_count; i-- > reached;) {
        const struct share share = gathering->shares[i];
        const uint32_t done = i == reached ? planned : 0;
        if (done < share.count)
            queue_put_back(queue, (struct share){ share.items + done, share.count - done });
        if (i == reached && unfinished)
            queue_put_back(queue, (struct share){ share.items + done - 1, 1 });
    }
    const struct batch *batch = pipeline->batch;
    const bool has_carries = pipeline->delivered.count > 0;
    for (const struct slice *slice = batch->slices.at; has_carries && slice < batch->slices.at + batch->slices.count;
         slice++)
        if (slice->carry && slice->hands_over)
            feed_hand_over(slice->item, slice->between_frames);
    return count_distinct(gathering->clients, client_count);
}

unsigned gather_end(struct gatherer *gatherer, struct gathering *gathering)
{
    turn_end(&gathering->turn, COST_PER_NS);
    return gatherer->busy--;
}
