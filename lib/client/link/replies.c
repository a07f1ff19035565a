#include "lib/client/link/replies.h"

#include "lib/base/bytes.h"
#include "lib/client/link/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_CAPACITY (64 * KIB)
#define LONGEST_REPLY GIB

bool thawlib_replies_make_room(thaw_client *client)
{
    struct connection *connection = &client->connection;
    if (connection->received_size < connection->received_capacity)
        return true;
    /* It grows with the bytes that have come, not with the size that a header claims. */
    size_t capacity = max_u64(2 * connection->received_capacity, USUAL_CAPACITY);
    uint8_t *grown = realloc(connection->received, capacity);
    if (!grown)
        return false;
    connection->received = grown;
    connection->received_capacity = capacity;
    return true;
}

static bool unwrap_ack(struct reply *reply)
{
    struct thaw_wire_ack ack;
    if (reply->size < sizeof ack)
        return false;
    memcpy(&ack, reply->body, sizeof ack);
    reply->status = (int)ack.status;
    reply->body += sizeof ack;
    reply->size -= sizeof ack;
    return ack.status <= UINT16_MAX;
}

/* The daemon says why it ends the connection. While connecting, that answers the connector's request. */
static void take_leave(thaw_client *client, const struct reply *reply)
{
    char reason[ERROR_TEXT_SIZE];
    if (reply->size > 0)
        (void)snprintf(reason, sizeof reason, "%.*s", (int)min_u64(reply->size, sizeof reason), reply->body);
    else
        (void)snprintf(reason, sizeof reason, "%s", status_text(reply->status));
    client->connection.farewell = reply->status;
    size_t cursor = 0;
    struct request *request = client->connecting ? thawlib_table_next(&client->connection.pending, &cursor) : NULL;
    if (request && request->losses == 0 && reply->status != THAW_OK) {
        thawlib_table_take(&client->connection.pending, request->tag);
        request->answer(client, request, reply);
    }
    thawlib_transport_close(client, reply->status == THAW_E_SHUTDOWN ? ENDED_BY_SHUTDOWN : ENDED_BY_FAULT, reason);
}

static bool note_start(struct request *request)
{
    if (request)
        request->started = true;
    return request != NULL;
}

static bool deliver(thaw_client *client, const struct thaw_wire_header *header, const uint8_t *body)
{
    struct reply reply = { .type = header->type, .body = body, .size = header->size - sizeof *header };
    if (reply.type == THAW_WIRE_ACK && !unwrap_ack(&reply))
        return false;
    if (reply.type == THAW_WIRE_ACK && header->tag == 0) {
        take_leave(client, &reply);
        return true;
    }
    if (reply.type == THAW_WIRE_STARTED)
        return note_start(thawlib_table_get(&client->connection.pending, header->tag));
    struct request *request = thawlib_table_take(&client->connection.pending, header->tag);
    return request && request->answer(client, request, &reply);
}

void thawlib_replies_deliver(thaw_client *client)
{
    struct connection *connection = &client->connection;
    struct thaw_wire_header header;
    size_t at = 0;
    while (connection->epoch != 0 && connection->received_size - at >= sizeof header) {
        memcpy(&header, connection->received + at, sizeof header);
        bool plausible = header.size >= sizeof header && header.size <= LONGEST_REPLY;
        if (plausible && header.size > connection->received_size - at)
            break;
        if (!plausible || !deliver(client, &header, connection->received + at + sizeof header)) {
            thawlib_transport_close(client, ENDED_BY_FAULT, "it sent a malformed reply");
            return;
        }
        at += header.size;
    }
    connection->received_size -= at;
    if (at > 0)
        memmove(connection->received, connection->received + at, connection->received_size);
}

void thawlib_replies_abandon(thaw_client *client, enum ending ending)
{
    struct connection *connection = &client->connection;
    struct reply reply = { .type = THAW_WIRE_ACK,
                           .status = THAW_E_DISCONNECTED,
                           .body = (const uint8_t *)connection->loss,
                           .size = strlen(connection->loss),
                           .ending = ending };
    size_t cursor = 0;
    for (struct request *request; (request = thawlib_table_next(&connection->pending, &cursor));)
        request->answer(client, request, &reply);
    thawlib_table_clear(&connection->pending);
}
