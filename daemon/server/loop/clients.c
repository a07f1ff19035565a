#include "daemon/server/loop/clients.h"

#include "daemon/base/log.h"
#include "daemon/route/service.h"
#include "daemon/server/connection/resource.h"
#include "daemon/server/handlers/dispatch.h"
#include "daemon/server/handlers/streams.h"
#include "daemon/server/loop/pacing.h"
#include "lib/base/bytes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_HELLO = 4096
};

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = CONTAINER_OF(poll, struct connection, transport.poll);
    transport_notice(&connection->transport, status, events);
    connection_wake(connection);
    clients_serve_woken(connection->server);
}

static void discard(struct transport *transport, int fd)
{
    user_discard(CONTAINER_OF(transport, struct connection, transport)->user, fd);
}

static void admit_or_refuse(struct connection *connection)
{
    struct server *server = connection->server;
    const struct excess excess = quota_excess(connection->user, QUOTA_CONNECTIONS, 1);
    server->counts.users += connection->user->used[QUOTA_CONNECTIONS] == 0;
    quota_add(connection, QUOTA_CONNECTIONS, 1);
    if (!excess.key) {
        transport_watch(&connection->transport, true);
        return;
    }
    server->counts.limit_refusals++;
    connection_fail(connection, THAW_E_LIMIT, "%s is %" PRIu64 ", and all are in use", excess.key, excess.limit);
    clients_serve_woken(server);
}

void clients_add(struct server *server, int fd)
{
    struct user *user = user_at(server, fd);
    struct connection *connection = user ? calloc(1, sizeof *connection) : NULL;
    if (!connection || !transport_open(&connection->transport, &server->loop, fd, on_socket, discard)) {
        log_line(LOG_LEVEL_WARNING, "cannot take a new client: %s", strerror(errno));
        free(connection);
        close(fd);
        return;
    }
    connection->server = server;
    connection->user = user;
    connection->limits = &server->settings->limits;
    connection->number = ++server->last_client;
    connection->references = 1;
    LIST_INSERT_HEAD(&server->connections, connection, in_server);
    log_line(LOG_LEVEL_DEBUG, "client %" PRIu64 " connected, of user %" PRIu32, connection->number, user->id);
    admit_or_refuse(connection);
}

static void count_buffered_bytes(struct connection *connection)
{
    quota_remove(connection, QUOTA_BUFFERED_BYTES, connection->used[QUOTA_BUFFERED_BYTES]);
    quota_add(connection, QUOTA_BUFFERED_BYTES, connection->inline_bytes + transport_buffered(&connection->transport));
}

static bool is_within_own_limits(const struct connection *connection)
{
    const struct server_limits *limits = connection->limits;
    return connection->operations.count < limits->requests &&
           connection->used[QUOTA_ITEMS_IN_FLIGHT] < limits->items_in_flight &&
           connection->inline_bytes + transport_unsent(&connection->transport) < limits->buffered_bytes;
}

static bool may_read(struct connection *connection)
{
    count_buffered_bytes(connection);
    return connection->state < CONNECTION_ENDING && !connection->is_creating && !connection->transport.hung_up &&
           is_within_own_limits(connection) && pacing_allows_reading(connection);
}

static void fail_framing(struct connection *connection, enum framing framing, uint32_t size)
{
    if (connection->state == CONNECTION_NEW)
        connection_fail(connection, THAW_E_PROTOCOL, "the first message is not a hello");
    else if (framing == FRAMING_TOO_SHORT)
        connection_fail(connection, THAW_E_PROTOCOL, "a message of %" PRIu32 " bytes is shorter than its header", size);
    else if (framing == FRAMING_TOO_LONG)
        connection_fail(connection, THAW_E_LIMIT, "a message of %" PRIu32 " bytes is over max-message-size, %" PRIu64,
                        size, connection->limits->message_size);
    else
        connection_fail(connection, THAW_E_NO_MEMORY, "no memory for a message of %" PRIu32 " bytes", size);
}

/* Why no more messages were taken. */
enum stop {
    STOPPED_BY_LIMIT, /* or by the connection's state */
    STOPPED_FOR_INPUT,
    STOPPED_FOR_MEMORY /* for the next message */
};

static enum stop take_messages(struct connection *connection, int64_t *since)
{
    struct transport *transport = &connection->transport;
    for (; may_read(connection); pacing_charge(connection->user, since)) {
        const uint64_t longest = connection->state == CONNECTION_NEW ? LONGEST_HELLO : connection->limits->message_size;
        struct message message;
        const enum framing framing = transport_next(transport, longest, &message);
        if (framing == FRAMING_MESSAGE) {
            dispatch(connection, &message);
        } else if (framing == FRAMING_INCOMPLETE) {
            if (!transport_read(transport))
                return STOPPED_FOR_INPUT;
        } else if (framing == FRAMING_LARGE && !pacing_allows_allocating(connection)) {
            return STOPPED_FOR_MEMORY;
        } else if (framing != FRAMING_LARGE || !transport_allocate(transport, message.header.size)) {
            fail_framing(connection, framing, message.header.size);
        }
        mailbox_deliver(&connection->server->mailbox);
    }
    return STOPPED_BY_LIMIT;
}

static void notice_hang_up(struct connection *connection)
{
    if (!connection->transport.hung_up || connection->hang_up_noticed)
        return;
    connection->hang_up_noticed = true;
    connection_fail(connection, THAW_E_DISCONNECTED, "the client closed its end");
    mailbox_deliver(&connection->server->mailbox);
}

static void send_last_ack(struct connection *connection)
{
    reply_text(connection, connection->last_ack.tag, connection->last_ack.status, connection->last_ack.text);
    transport_flush(&connection->transport);
    streams_drop_all(connection);
    resources_drop_all(connection);
    service_forget_client(connection->server->service, connection->number);
    thawlib_table_clear(&connection->operations);
    connection->state = CONNECTION_FLUSHING;
}

static void on_closed(uv_handle_t *handle)
{
    connection_unref(CONTAINER_OF(handle, struct connection, transport.poll));
}

static void close_connection(struct connection *connection)
{
    log_line(LOG_LEVEL_DEBUG, "client %" PRIu64 " left: %s", connection->number,
             connection->last_ack.status == THAW_OK ? "goodbye" : connection->last_ack.text);
    LIST_REMOVE(connection, in_server);
    pacing_forget(connection);
    server_trim_soon(connection->server);
    quota_remove(connection, QUOTA_BUFFERED_BYTES, connection->used[QUOTA_BUFFERED_BYTES]);
    quota_remove(connection, QUOTA_CONNECTIONS, 1);
    connection->server->counts.users -= connection->user->used[QUOTA_CONNECTIONS] == 0;
    transport_close(&connection->transport, on_closed);
}

/* It stays marked as woken until the end, so that its own handlers cannot put it on the list again. */
static void serve(struct connection *connection)
{
    int64_t since = pacing_clock(connection->server);
    enum stop stop = STOPPED_BY_LIMIT;
    do {
        stop = take_messages(connection, &since);
        transport_flush(&connection->transport);
        pacing_charge(connection->user, &since);
    } while (stop == STOPPED_BY_LIMIT && may_read(connection));

    notice_hang_up(connection);
    if (connection->state == CONNECTION_ENDING && connection->operations.count == 0)
        send_last_ack(connection);
    if (connection->state == CONNECTION_FLUSHING && transport_unsent(&connection->transport) == 0) {
        close_connection(connection);
        return;
    }
    count_buffered_bytes(connection);
    if (stop == STOPPED_FOR_MEMORY)
        pacing_await_quota(connection);
    transport_watch(&connection->transport, stop == STOPPED_FOR_INPUT);
    connection->woken = false;
}

void clients_serve_woken(struct server *server)
{
    mailbox_deliver(&server->mailbox);
    while (!STAILQ_EMPTY(&server->woken)) {
        struct connection *connection = STAILQ_FIRST(&server->woken);
        STAILQ_REMOVE_HEAD(&server->woken, in_woken);
        serve(connection);
    }
}
