#include "lib/client/link/call.h"

#include "lib/base/bytes.h"
#include "lib/client/link/recovery.h"

#include <stdio.h>
#include <string.h>

struct exchange {
    struct request request;
    const struct call *call;
    bool may_repeat, answered, to_repeat;
    int status;
    char *text; /* ERROR_TEXT_SIZE bytes */
};

static bool take_answer(thaw_client *client, struct request *request, const struct reply *reply)
{
    struct exchange *exchange = CONTAINER_OF(request, struct exchange, request);
    const struct call *call = exchange->call;
    exchange->answered = true;
    exchange->status = reply->status;
    if (reply->ending != NOT_ENDED && exchange->may_repeat) {
        request->started |= call->type == THAW_WIRE_QUERY; /* explaining reads the input, and gives no notice */
        int verdict = thawlib_recovery_judge(client, request, reply->ending);
        exchange->to_repeat = verdict == THAW_OK;
        if (verdict == THAW_E_CRASHED) {
            exchange->status = verdict;
            exchange->text[0] = '\0';
            return true;
        }
    }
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

static int exchange_once(thaw_client *client, struct call *call, struct exchange *exchange)
{
    exchange->request.tag = client->next_tag++;
    exchange->answered = exchange->to_repeat = false;
    struct thaw_wire_header header = { .size = (uint32_t)(sizeof header + call->body_size + call->inline_bytes.iov_len),
                                       .type = call->type,
                                       .flags = thawlib_recovery_flags(client, &exchange->request, call->type),
                                       .tag = exchange->request.tag };
    struct transmission transmission = {
        .requests = &exchange->request,
        .pieces = { { &header, sizeof header }, { (void *)call->body, call->body_size }, call->inline_bytes },
        .fd = call->fd,
        .epoch = exchange->may_repeat ? 0 : call->epoch,
    };
    int status = thawlib_send(client, &transmission);
    if (status != THAW_OK)
        return status;
    call->epoch = transmission.epoch;

    int64_t deadline = call->timeout_ms > 0 ? deadline_after(call->timeout_ms) : NO_DEADLINE;
    if (!thawlib_wait_for_daemon(client, is_answered, exchange, deadline)) {
        thawlib_transport_close(client, ENDED_BY_FAULT, "it did not answer");
        return FAIL(THAW_E_TIMEOUT, "the daemon did not answer within %d seconds", call->timeout_ms / 1000);
    }
    if (exchange->status != THAW_OK)
        return FAIL(exchange->status, "%s", exchange->text[0] ? exchange->text : status_text(exchange->status));
    return THAW_OK;
}

int thawlib_call(thaw_client *client, struct call *call)
{
    char text[ERROR_TEXT_SIZE];
    struct exchange exchange = { .request.answer = take_answer,
                                 .call = call,
                                 .may_repeat = call->epoch == 0 && !is_connector(client),
                                 .text = text };
    for (;;) {
        int status = exchange_once(client, call, &exchange);
        if (!exchange.to_repeat)
            return status;
        if (thawlib_ensure_connected(client) != THAW_OK)
            return FAIL(THAW_E_DISCONNECTED, "%s, and now %s", text, thaw_last_error());
    }
}

int thawlib_call_to_create(thaw_client *client, struct call *call)
{
    for (;;) {
        call->epoch = 0;
        int status = thawlib_call(client, call);
        if (status != THAW_OK || call->epoch == client->connection.epoch)
            return status;
    }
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
        thawlib_transport_close(client, ENDED_BY_FAULT, thaw_last_error());
    if (status != THAW_OK)
        thawlib_set_error("%s", earlier);
}
