#include "daemon/server/connection.h"

#include "daemon/log.h"
#include "daemon/server/dispatch.h"
#include "daemon/server/reply.h"
#include "daemon/server/resource.h"
#include "daemon/server/streams.h"
#include "lib/common/bytes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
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
    transport_receive(&connection->transport, status, events);
    connection_wake(connection);
    connections_settle(connection->server);
}

void connection_open(struct server *server, int fd)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection || !transport_open(&connection->transport, &server->loop, fd, on_socket)) {
        log_line(LOG_LEVEL_WARNING, "no memory for a new client");
        free(connection);
        close(fd);
        return;
    }
    connection->server = server;
    connection->limits = &server->settings->limits;
    connection->number = ++server->last_client;
    connection->references = 1;
    LIST_INSERT_HEAD(&server->connections, connection, in_server);
    server->counts.clients++;
    transport_watch(&connection->transport, true);
    log_line(LOG_LEVEL_DEBUG, "client %" PRIu64 " connected", connection->number);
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

static bool may_read(const struct connection *connection)
{
    const struct server_limits *limits = connection->limits;
    return connection->state < CONNECTION_ENDING && !connection->held && !connection->transport.hung_up &&
           connection->operations.count < limits->requests && connection->items_in_flight < limits->items_in_flight &&
           connection->inline_bytes + transport_unsent(&connection->transport) < limits->buffered_bytes;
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

/* True if it stopped for want of input. */
static bool take_messages(struct connection *connection)
{
    while (may_read(connection)) {
        const uint64_t longest = connection->state == CONNECTION_NEW ? LONGEST_HELLO : connection->limits->message_size;
        struct message message;
        const enum framing framing = transport_next(&connection->transport, longest, &message);
        if (framing == FRAMING_INCOMPLETE)
            return true;
        if (framing == FRAMING_MESSAGE)
            dispatch(connection, &message);
        else
            fail_framing(connection, framing, message.header.size);
        mailbox_deliver(&connection->server->mailbox);
    }
    return false;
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
    connection->server->counts.clients--;
    transport_close(&connection->transport, on_closed);
}

/* It stays marked as woken meanwhile, so that what happens on the way cannot queue it again. */
static void advance(struct connection *connection)
{
    bool wants_input = false;
    do {
        wants_input = take_messages(connection);
        transport_flush(&connection->transport);
    } while (!wants_input && may_read(connection));

    notice_hang_up(connection);
    if (connection->state == CONNECTION_ENDING && connection->operations.count == 0)
        say_farewell(connection);
    if (connection->state == CONNECTION_FLUSHING && transport_unsent(&connection->transport) == 0) {
        close_connection(connection);
        return;
    }
    transport_watch(&connection->transport, wants_input);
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
