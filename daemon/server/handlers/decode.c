#include "daemon/server/handlers/decode.h"

#include "daemon/base/folding.h"
#include "daemon/route/service.h"
#include "daemon/server/handlers/work.h"
#include "lib/base/bytes.h"

#include <inttypes.h>
#include <string.h>

/* After this, other users' replays go ahead beside it. */
#define REPLAY_OVERDUE_MS 2000

#define LARGE_WINDOW (32 * MIB) /* smaller ones of items are left to the queue, which bounds how many are begun */
#define MOST_HEADERS_READ 64

struct decode {
    struct work work;
    struct work_window window;
    struct thaw_wire_result results[]; /* good if the work is plain */
};

/* A request that was in flight when a daemon died, and may have killed it. These are decoded one at a time, and each
 * client is told when its own begins. If the daemon dies again, the others know that they are not the cause. */
struct replay {
    struct work work;
    struct job job;
};

/* A small request can have a large reply, so ceasing to read does not bound what a user leaves unread. */
static bool may_send_outputs(const struct connection *connection)
{
    const uint64_t buffered = connection->user->used[QUOTA_BUFFERED_BYTES] + transport_unsent(&connection->transport);
    return buffered < 2 * (connection->limits->user[QUOTA_BUFFERED_BYTES] + connection->limits->message_size);
}

/* Returns how many typed outputs the reply is to list, which the engines have bounded. Items whose outputs may not be
 * sent fail here. */
static uint32_t count_outputs(struct item *items, uint32_t count, bool may_send)
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct item *item = &items[i];
        if (item->status == THAW_OK && item->output_count > 0 && !may_send) {
            item->status = THAW_E_OUTPUTS;
            item->size = 0;
        }
        if (item->status != THAW_OK)
            item->output_count = 0;
        total += item->output_count;
    }
    return total;
}

static struct thaw_wire_result result_of(const struct item *item)
{
    return (struct thaw_wire_result){ .status = item->status,
                                      .engine = item->engine_used,
                                      .size_kind = item->size_kind,
                                      .output_count = item->output_count,
                                      .size = item->size,
                                      .detail = item->detail };
}

static uint8_t *put_outputs(uint8_t *bytes, const struct item *item)
{
    for (uint32_t i = 0; i < item->output_count; i++) {
        const struct typed_output *typed = &item->outputs[i];
        const struct thaw_wire_output output = { typed->type, typed->width, typed->count, typed->offset, typed->size };
        bytes = mempcpy(bytes, &output, sizeof output);
    }
    return bytes;
}

/* Returns where the results go, or NULL. */
static uint8_t *begin_results(struct connection *connection, uint64_t tag, uint32_t count, uint32_t output_count)
{
    const struct thaw_wire_results results = { .result_count = count,
                                               .output_count = output_count,
                                               .body_size = sizeof results,
                                               .result_stride = sizeof(struct thaw_wire_result),
                                               .output_stride = sizeof(struct thaw_wire_output) };
    uint8_t *bytes = reply_begin(connection, THAW_WIRE_RESULTS, tag,
                                 sizeof results + count * sizeof(struct thaw_wire_result) +
                                     output_count * sizeof(struct thaw_wire_output));
    return bytes ? mempcpy(bytes, &results, sizeof results) : NULL;
}

static void reply_from_items(struct connection *connection, uint64_t tag, struct item *items, uint32_t count)
{
    const uint32_t output_count = count_outputs(items, count, may_send_outputs(connection));
    uint8_t *bytes = begin_results(connection, tag, count, output_count);
    if (!bytes)
        return;
    for (uint32_t i = 0; i < count; i++) {
        const struct thaw_wire_result result = result_of(&items[i]);
        bytes = mempcpy(bytes, &result, sizeof result);
    }
    for (uint32_t i = 0; output_count > 0 && i < count; i++)
        bytes = put_outputs(bytes, &items[i]);
}

/* On the thread that finished the last item. There are many of those and one event loop, which then touches no item. */
static void collect_results(struct request *request)
{
    struct decode *decode = CONTAINER_OF(request, struct decode, work.request);
    bool is_plain = true;
    for (uint32_t i = 0; i < request->item_count; i++) {
        const struct item *item = &request->items[i];
        decode->results[i] = result_of(item);
        is_plain &= !item->outputs && item->status != THAW_E_NO_ROOM;
    }
    decode->work.is_plain = is_plain;
    operation_post(&decode->work.operation);
}

static void complete(struct operation *operation)
{
    struct work *work = (struct work *)operation;
    const uint32_t count = work->request.item_count;
    if (work->is_plain) {
        uint8_t *bytes = begin_results(operation->connection, operation->tag, count, 0);
        if (bytes)
            memcpy(bytes, ((struct decode *)work)->results, count * sizeof(struct thaw_wire_result));
    } else {
        reply_from_items(operation->connection, operation->tag, work->request.items, count);
    }
    work_end(work);
    work_free(work);
}

static void on_replay_overdue(uv_timer_t *timer)
{
    job_mark_overdue(timer->data);
}

/* Its reply goes out before the next one begins, or its client would take the blame for that one. */
static void end_replay(struct operation *operation)
{
    const struct replay *replay = (struct replay *)operation;
    struct connection *connection = operation->connection;
    struct job job = replay->job;
    if (job.state == JOB_RUNNING)
        uv_timer_stop(&connection->server->replay_overdue);
    complete(operation);
    transport_flush(&connection->transport);
    job_end(&job);
}

static void begin_replay(struct job *job)
{
    struct work *work = &CONTAINER_OF(job, struct replay, job)->work;
    struct connection *connection = work->operation.connection;
    uv_timer_t *overdue = &connection->server->replay_overdue;
    overdue->data = job;
    uv_timer_start(overdue, on_replay_overdue, REPLAY_OVERDUE_MS, 0);
    reply_begin(connection, THAW_WIRE_STARTED, work->operation.tag, 0);
    transport_flush(&connection->transport);
    connection_wake(connection);
    work_submit(work, end_replay);
}

static void cancel_waiting_replay(struct operation *operation)
{
    struct replay *replay = (struct replay *)operation;
    work_cancel_items(&replay->work);
    operation->cancel = NULL;
    job_end(&replay->job);
    operation_post(operation);
}

static void submit_replay(struct replay *replay)
{
    struct operation *operation = &replay->work.operation;
    replay->work.request.alone = true;
    operation->cancel = cancel_waiting_replay;
    operation->complete = complete;
    job_await_slot(&operation->connection->user->jobs[JOB_REPLAY], &replay->job, begin_replay);
}

static bool all_zero(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != 0)
            return false;
    }
    return true;
}

/* All zero if the stride has no room for one. */
static struct thaw_wire_placement placement_of(const uint8_t *item, uint32_t stride)
{
    struct thaw_wire_placement placement = { 0 };
    if (stride >= sizeof(struct thaw_wire_item) + sizeof placement)
        memcpy(&placement, item + sizeof(struct thaw_wire_item), sizeof placement);
    return placement;
}

/* The stages up to the last that an item names, as far as the message holds them. */
static uint32_t count_stages(const struct call *call, uint32_t items_end)
{
    const uint32_t stride = call->body.decode.item_stride;
    const uint64_t held = (call->message->header.size - items_end) / sizeof(struct thaw_wire_stage);
    uint32_t count = 0;
    for (uint32_t at = call->body_end; at < items_end && stride > sizeof(struct thaw_wire_item); at += stride) {
        const uint32_t number = placement_of(call->message->bytes + at, stride).stage;
        count = number > count && number <= held ? number : count;
    }
    return count;
}

/* A request's stages, and then each item's own part of them. They lie in the work's allocation. */
struct stages {
    struct stage *shared;
    uint32_t count;
};

static void read_stages(struct stages stages, const uint8_t *bytes)
{
    for (uint32_t i = 0; i < stages.count; i++) {
        struct thaw_wire_stage wire;
        memcpy(&wire, bytes + i * sizeof wire, sizeof wire);
        stage_read(&stages.shared[i], &wire);
    }
}

/* For a stride with room for more than the item. */
static void admit_long_item(struct admission *admission, const uint8_t *bytes, uint32_t stride, struct stages stages,
                            uint32_t index)
{
    struct item *item = &admission->work->request.items[index];
    struct item_stage *own = (struct item_stage *)(stages.shared + stages.count);
    const struct thaw_wire_placement placement = placement_of(bytes, stride);
    struct thaw_wire_item wire;
    memcpy(&wire, bytes, sizeof wire);
    const size_t known = sizeof wire + (placement.stage ? sizeof placement : 0);
    if (placement.stage == 0)
        admit(admission, &wire, item);
    else if (placement.stage > stages.count)
        admit_with_stage(admission, &wire, item, NULL, NULL, &placement);
    else
        admit_with_stage(admission, &wire, item, own + index, &stages.shared[placement.stage - 1], &placement);
    if (placement.reserved != 0 || !all_zero(bytes + known, stride - known))
        item->status = THAW_E_UNSUPPORTED;
}

static void admit_items(struct admission *admission, const uint8_t *bytes, uint32_t stride, struct stages stages)
{
    if (stride == sizeof(struct thaw_wire_item)) {
        admit_all(admission, bytes);
        return;
    }
    for (uint32_t i = 0; i < admission->work->request.item_count; i++, bytes += stride)
        admit_long_item(admission, bytes, stride, stages, i);
}

static uint64_t largest_window(const struct request *request)
{
    uint64_t largest = 0;
    for (uint32_t i = 0, read = 0; i < request->item_count && read < MOST_HEADERS_READ;
         i += item_span(&request->items[i])) {
        const struct item *item = &request->items[i];
        if (item->status == THAW_OK && item->stage) /* its chunk lies in the daemon's memory, and is filtered there */
            largest = max_u64(largest, item->stage->shared->largest_size);
        if (item->status != THAW_OK || item->room < LARGE_WINDOW)
            continue;
        const uint64_t claim = service_first_window(item, &(bool){ false });
        largest = max_u64(largest, min_u64(claim, min_u64(item->room, item->max_window)));
        read++;
    }
    return largest;
}

static void release_and_complete(struct operation *operation)
{
    window_release(&((struct decode *)operation)->window.window);
    complete(operation);
}

static void submit(struct decode *decode)
{
    struct work *work = &decode->work;
    work->request.finished = collect_results;
    const uint64_t claim = work->bytes >= LARGE_WINDOW ? largest_window(&work->request) : 0;
    if (claim < LARGE_WINDOW) {
        work_submit(work, complete);
        return;
    }
    decode->window = (struct work_window){ .window.owner = work->operation.connection };
    work_submit_within(work, &decode->window, claim, claim, release_and_complete);
}

static void begin_decode(const struct call *call, uint32_t items_end)
{
    const bool alone = call->message->header.flags & THAW_WIRE_ALONE;
    struct admission admission;
    const uint32_t item_count = call->body.decode.item_count;
    struct stages stages = { .count = count_stages(call, items_end) };
    const size_t stages_at =
        alone ? sizeof(struct replay) : sizeof(struct decode) + item_count * sizeof(struct thaw_wire_result);
    const size_t stages_size =
        stages.count > 0 ? stages.count * sizeof(struct stage) + item_count * sizeof(struct item_stage) : 0;
    struct work *work = work_begin(&admission, call, stages_at + stages_size, item_count, items_end);
    if (!work)
        return;
    stages.shared = (struct stage *)((uint8_t *)work + stages_at);
    read_stages(stages, call->message->bytes + items_end);
    admit_items(&admission, call->message->bytes + call->body_end, call->body.decode.item_stride, stages);
    if (!check_limit(call, 0, work->bytes, call->connection->limits->request_bytes, "max-request-bytes")) {
        work_end(work);
        work_free(work);
    } else if (alone) {
        submit_replay((struct replay *)work);
    } else {
        submit((struct decode *)work);
    }
}

void handle_decode(const struct call *call)
{
    struct connection *connection = call->connection;
    const uint32_t count = call->body.decode.item_count;
    const uint32_t stride = call->body.decode.item_stride;
    const uint64_t items_end = call->body_end + (uint64_t)count * stride;
    if (stride < sizeof(struct thaw_wire_item)) {
        refuse(connection, call->tag, THAW_E_PROTOCOL, "a stride of %" PRIu32 " bytes is less than an item", stride);
    } else if (items_end > call->message->header.size) {
        refuse(connection, call->tag, THAW_E_PROTOCOL, "%" PRIu32 " items do not fit in the message", count);
    } else if (count == 0) {
        begin_results(connection, call->tag, 0, 0);
    } else if (check_limit(call, 0, count, connection->limits->items, "max-items")) {
        begin_decode(call, (uint32_t)items_end);
    }
}
