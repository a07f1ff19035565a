#include "lib/call.h"

#include "lib/common/bytes.h"

#include <stdio.h>
#include <string.h>

struct exchange {
    struct request request;
    const struct call *call;
    bool answered;
    int status;
    char *text; /* ERROR_TEXT_SIZE bytes */
};

static bool take_answer(thaw_client *client, struct request *request, const struct reply *reply)
{
    (void)client;
    struct exchange *exchange = CONTAINER_OF(request, struct exchange, request);
    const struct call *call = exchange->call;
    exchange->answered = true;
    exchange->status = reply->status;
    if (reply->status != THAW_OK) {
        (void)snprintf(exchange->text, ERROR_TEXT_SIZE, "%.*s", (int)min_u64(reply->size, ERROR_TEXT_SIZE),
                       reply->body);
        return true;
    }
    uint16_t expected = call->reply_type != 0 ? call->reply_type : THAW_WIRE_ACK;
    if (reply->type == expected && (!call->read || call->read(reply, call->result)))
        return true;
    exchange->status = THAW_E_PROTOCOL;
    (void)snprintf(exchange->text, ERROR_TEXT_SIZE, "the daemon sent a malformed reply");
    return false;
}

static bool is_answered(const thaw_client *client, const void *exchange)
{
    (void)client;
    return ((const struct exchange *)exchange)->answered;
}

int thawlib_call(thaw_client *client, struct call *call)
{
    char text[ERROR_TEXT_SIZE];
    struct exchange exchange = { .request = { .tag = client->next_tag++, .answer = take_answer },
                                 .call = call,
                                 .text = text };
    struct thaw_wire_header header = { .size = (uint32_t)(sizeof header + call->body_size + call->inline_bytes.iov_len),
                                       .type = call->type,
                                       .tag = exchange.request.tag };
    struct transmission transmission = {
        .requests = &exchange.request,
        .pieces = { { &header, sizeof header }, { (void *)call->body, call->body_size }, call->inline_bytes },
        .fd = call->fd,
        .epoch = call->epoch,
    };
    int status = thawlib_send(client, &transmission);
    if (status != THAW_OK)
        return status;
    call->epoch = transmission.epoch;

    int64_t deadline = call->timeout_ms > 0 ? deadline_after(call->timeout_ms) : NO_DEADLINE;
    if (!thawlib_wait_for_daemon(client, is_answered, &exchange, deadline)) {
        thawlib_transport_close(client, "it did not answer");
        return FAIL(THAW_E_TIMEOUT, "the daemon did not answer within %d seconds", call->timeout_ms / 1000);
    }
    if (exchange.status != THAW_OK)
        return FAIL(exchange.status, "%s", text[0] ? text : status_text(exchange.status));
    return THAW_OK;
}

int thawlib_call_to_create(thaw_client *client, struct call *call)
{
    int status = thawlib_call(client, call);
    return status == THAW_OK && call->epoch != client->connection.epoch ? thawlib_fail_disconnected(client) : status;
}

void thawlib_call_quietly(thaw_client *client, struct call *call)
{
    if (call->epoch == 0 || call->epoch != client->connection.epoch)
        return;
    char earlier[ERROR_TEXT_SIZE];
    memcpy(earlier, thaw_last_error(), sizeof earlier);
    int status = thawlib_call(client, call);
    /* If the request could not even be sent, only the connection's end makes the daemon let go. */
    if ((status == THAW_E_NO_MEMORY || status == THAW_E_SYSTEM) && call->epoch == client->connection.epoch)
        thawlib_transport_close(client, thaw_last_error());
    if (status != THAW_OK)
        thawlib_set_error("%s", earlier);
}
