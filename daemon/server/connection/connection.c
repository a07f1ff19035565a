#include "daemon/server/connection/connection.h"

#include "lib/base/bytes.h"
#include "lib/base/status_text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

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

void connection_end(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text)
{
    if (connection->state >= CONNECTION_ENDING)
        return;
    connection->state = CONNECTION_ENDING;
    connection->last_ack.tag = tag;
    connection->last_ack.status = status;
    snprintf(connection->last_ack.text, sizeof connection->last_ack.text, "%s", text);
    connection_wake(connection);
}

void connection_fail(struct connection *connection, enum thaw_status status, const char *format, ...)
{
    char text[sizeof connection->last_ack.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    connection_end(connection, 0, status, text);
    operations_cancel_all(connection);
}

void quota_add(struct connection *connection, enum quota quota, uint64_t amount)
{
    connection->used[quota] += amount;
    connection->user->used[quota] += amount;
    connection->server->used[quota] += amount;
}

void quota_remove(struct connection *connection, enum quota quota, uint64_t amount)
{
    connection->used[quota] -= amount;
    connection->user->used[quota] -= amount;
    connection->server->used[quota] -= amount;
}

uint8_t *reply_begin(struct connection *connection, enum thaw_wire_type type, uint64_t tag, size_t body_size)
{
    const struct thaw_wire_header header = { .size = (uint32_t)(sizeof header + body_size), .type = type, .tag = tag };
    uint8_t *bytes = transport_append(&connection->transport, header.size);
    if (!bytes)
        return NULL;
    memcpy(bytes, &header, sizeof header);
    return bytes + sizeof header;
}

void reply_with(struct connection *connection, enum thaw_wire_type type, uint64_t tag, const void *body, size_t size)
{
    uint8_t *bytes = reply_begin(connection, type, tag, size);
    if (bytes)
        memcpy(bytes, body, size);
}

static void reply_ack(struct connection *connection, uint64_t tag, enum thaw_status status, const void *text,
                      size_t size)
{
    const struct thaw_wire_ack ack = { .status = status };
    uint8_t *bytes = reply_begin(connection, THAW_WIRE_ACK, tag, sizeof ack + size);
    if (!bytes)
        return;
    memcpy(bytes, &ack, sizeof ack);
    memcpy(bytes + sizeof ack, text, size);
}

void reply_text(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text)
{
    reply_ack(connection, tag, status, text, strlen(text));
}

void reply_status(struct connection *connection, uint64_t tag, enum thaw_status status)
{
    reply_text(connection, tag, status, status == THAW_OK ? "" : status_text(status));
}

void refuse(struct connection *connection, uint64_t tag, enum thaw_status status, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    reply_text(connection, tag, status, text);
}

static void on_posted(struct callback *callback)
{
    struct operation *operation = CONTAINER_OF(callback, struct operation, posted);
    operation->complete(operation);
}

void operation_post(struct operation *operation)
{
    operation->posted.call = on_posted;
    mailbox_post(&operation->connection->server->mailbox, &operation->posted);
}

void *operation_begin(struct connection *connection, uint64_t tag, size_t size)
{
    struct operation *operation = malloc(size);
    if (!operation || !thawlib_table_add(&connection->operations, tag, operation)) {
        free(operation);
        reply_status(connection, tag, THAW_E_NO_MEMORY);
        return NULL;
    }
    *operation = (struct operation){ .connection = connection, .tag = tag };
    connection->server->counts.requests++;
    return operation;
}

static void forget_tag(struct connection *connection, uint64_t tag)
{
    thawlib_table_take(&connection->operations, tag);
    connection->server->counts.requests--;
}

void operation_end(struct operation *operation)
{
    struct connection *connection = operation->connection;
    forget_tag(connection, operation->tag);
    while (operation->follower) {
        struct operation *follower = operation->follower;
        operation->follower = follower->follower;
        reply_status(connection, follower->tag, THAW_OK);
        forget_tag(connection, follower->tag);
        free(follower);
    }
    connection_wake(connection);
}

bool acknowledge_after(struct connection *connection, uint64_t tag, struct operation *leader)
{
    if (!leader) {
        reply_status(connection, tag, THAW_OK);
        return true;
    }
    struct operation *follower = operation_begin(connection, tag, sizeof *follower);
    if (!follower)
        return false;
    follower->follower = leader->follower;
    leader->follower = follower;
    return true;
}

void operations_cancel_all(struct connection *connection)
{
    size_t cursor = 0;
    for (struct operation *each; (each = thawlib_table_next(&connection->operations, &cursor));) {
        if (each->cancel)
            each->cancel(each);
    }
}
