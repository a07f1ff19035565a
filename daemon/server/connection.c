#include "daemon/server/connection.h"

#include "daemon/base/log.h"
#include "daemon/server/dispatch.h"
#include "daemon/server/pacing.h"
#include "daemon/server/quota.h"
#include "daemon/server/reply.h"
#include "daemon/server/resource.h"
#include "daemon/server/streams.h"
#include "lib/base/bytes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_HELLO = 4096
};

void connection_unref(struct connection *connection)
{
    if (--connection->references == 0)
        free(connection);
}

void connection_wake(struct connection *connection)
{
    if (!connection->woken)
        STAILQ_INSERT_TAIL(&connection->server->woken, connection, in_woken);
    connection->woken = true;
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = CONTAINER_OF(poll, struct connection, transport.poll);
    transport_notice(&connection->transport, status, events);
    connection_wake(connection);
    connections_settle(connection->server);
}

static void discard(struct transport *transport, int fd)
{
    user_discard(CONTAINER_OF(transport, struct connection, transport)->user, fd);
}

static void welcome_or_turn_away(struct connection *connection)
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
    connections_settle(server);
}

void connection_open(struct server *server, int fd)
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
    welcome_or_turn_away(connection);
}

void connection_end(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text)
{
    if (connection->state >= CONNECTION_ENDING)
        return;
    connection->state = CONNECTION_ENDING;
    connection->farewell.tag = tag;
    connection->farewell.status = status;
    snprintf(connection->farewell.text, sizeof connection->farewell.text, "%s", text);
    connection_wake(connection);
}

void connection_shut_down(struct connection *connection)
{
    connection_end(connection, 0, THAW_E_SHUTDOWN, "the daemon is shutting down");
}

void connection_fail(struct connection *connection, enum thaw_status status, const char *format, ...)
{
    char text[sizeof connection->farewell.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    connection_end(connection, 0, status, text);
    operations_cancel_all(connection);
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
    if (connection->server->phase != SERVER_RUNNING && connection->unfinished_streams == 0)
        connection_shut_down(connection);
    count_buffered_bytes(connection);
    return connection->state < CONNECTION_ENDING && !connection->held && !connection->transport.hung_up &&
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

enum want {
    WANT_LEAVE, /* to read on */
    WANT_INPUT,
    WANT_MEMORY /* for the next message */
};

static enum want take_messages(struct connection *connection, int64_t *since)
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
                return WANT_INPUT;
        } else if (framing == FRAMING_LARGE && !pacing_allows_allocating(connection)) {
            return WANT_MEMORY;
        } else if (framing != FRAMING_LARGE || !transport_allocate(transport, message.header.size)) {
            fail_framing(connection, framing, message.header.size);
        }
        mailbox_deliver(&connection->server->mailbox);
    }
    return WANT_LEAVE;
}

static void notice_hang_up(struct connection *connection)
{
    if (!connection->transport.hung_up || connection->cancelled)
        return;
    connection->cancelled = true;
    connection_fail(connection, THAW_E_DISCONNECTED, "the client closed its end");
    mailbox_deliver(&connection->server->mailbox);
}

static void say_farewell(struct connection *connection)
{
    reply_text(connection, connection->farewell.tag, connection->farewell.status, connection->farewell.text);
    transport_flush(&connection->transport);
    streams_drop_all(connection);
    resources_drop_all(connection);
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
             connection->farewell.status == THAW_OK ? "goodbye" : connection->farewell.text);
    LIST_REMOVE(connection, in_server);
    pacing_forget(connection);
    server_trim_soon(connection->server);
    quota_remove(connection, QUOTA_BUFFERED_BYTES, connection->used[QUOTA_BUFFERED_BYTES]);
    quota_remove(connection, QUOTA_CONNECTIONS, 1);
    connection->server->counts.users -= connection->user->used[QUOTA_CONNECTIONS] == 0;
    transport_close(&connection->transport, on_closed);
}

/* It stays marked as woken meanwhile, so that what happens on the way cannot queue it again. */
static void advance(struct connection *connection)
{
    int64_t since = pacing_clock(connection->server);
    enum want want = WANT_LEAVE;
    do {
        want = take_messages(connection, &since);
        transport_flush(&connection->transport);
        pacing_charge(connection->user, &since);
    } while (want == WANT_LEAVE && may_read(connection));

    notice_hang_up(connection);
    if (connection->state == CONNECTION_ENDING && connection->operations.count == 0)
        say_farewell(connection);
    if (connection->state == CONNECTION_FLUSHING && transport_unsent(&connection->transport) == 0) {
        close_connection(connection);
        return;
    }
    count_buffered_bytes(connection);
    if (want == WANT_MEMORY)
        pacing_await_room(connection);
    transport_watch(&connection->transport, want == WANT_INPUT);
    connection->woken = false;
}

void connections_settle(struct server *server)
{
    mailbox_deliver(&server->mailbox);
    while (!STAILQ_EMPTY(&server->woken)) {
        struct connection *connection = STAILQ_FIRST(&server->woken);
        STAILQ_REMOVE_HEAD(&server->woken, in_woken);
        advance(connection);
    }
}
