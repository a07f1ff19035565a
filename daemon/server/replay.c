#include "daemon/server/replay.h"

#include "daemon/server/reply.h"
#include "lib/base/bytes.h"

/* After this, other users' replays go ahead beside it. */
#define LONGEST_WAIT_MS 2000

static void on_overdue(uv_timer_t *timer)
{
    lane_overstay(timer->data);
}

/* Its reply goes out before the next one begins, or its client would take the blame for that one. */
static void end(struct operation *operation)
{
    const struct replay *replay = (struct replay *)operation;
    struct connection *connection = operation->connection;
    struct ticket ticket = replay->ticket;
    if (ticket.state == TICKET_RUNNING)
        uv_timer_stop(&connection->server->replay_overdue);
    replay->complete(operation);
    transport_flush(&connection->transport);
    lane_leave(&ticket);
}

static void begin(struct ticket *ticket)
{
    struct work *work = &CONTAINER_OF(ticket, struct replay, ticket)->work;
    struct connection *connection = work->operation.connection;
    uv_timer_t *overdue = &connection->server->replay_overdue;
    overdue->data = ticket;
    uv_timer_start(overdue, on_overdue, LONGEST_WAIT_MS, 0);
    reply_begin(connection, THAW_WIRE_STARTED, work->operation.tag, 0);
    transport_flush(&connection->transport);
    connection_wake(connection);
    work_submit(work, end);
}

static void cancel_waiting(struct operation *operation)
{
    struct replay *replay = (struct replay *)operation;
    const struct request *request = &replay->work.request;
    for (struct item *item = request->items; item < request->items + request->item_count; item++)
        item->status = item->status == THAW_OK ? THAW_E_CANCELLED : item->status;
    operation->cancel = NULL;
    lane_leave(&replay->ticket);
    operation_post(operation);
}

void replay_submit(struct replay *replay, void (*complete)(struct operation *operation))
{
    struct operation *operation = &replay->work.operation;
    replay->work.request.alone = true;
    replay->complete = complete;
    operation->cancel = cancel_waiting;
    operation->complete = complete;
    lane_enter(operation->connection->user, LANE_REPLAY, &replay->ticket, begin);
}
