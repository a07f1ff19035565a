#include "lib/client/link/call.h"

#include "lib/base/bytes.h"
#include "lib/client/link/launch.h"

#include <stdio.h>
#include <string.h>

#define SHORTEST_PAUSE MILLISECOND
#define LONGEST_PAUSE (100 * MILLISECOND)

enum {
    HELLO_TIMEOUT_MS = 30000,
    CONNECT_ATTEMPTS = 4,
    SEND_ATTEMPTS = 4,
    SMALLEST_MESSAGE_LIMIT = 1024,
    MOST_LOSSES = 8 /* of daemons under one request, whoever is to blame */
};

struct exchange {
    struct request request;
    const struct call *call;
    bool may_repeat, answered, to_repeat;
    int status;
    char *text; /* ERROR_TEXT_SIZE bytes */
};

static bool daemon_runs_replays_alone(const thaw_client *client)
{
    return client->limits.features & THAW_WIRE_FEATURE_ALONE;
}

int thawlib_recovery_judge(thaw_client *client, struct request *request, enum ending ending)
{
    if (ending == ENDED_BY_FAULT || client->recovery.timeout_ms == 0)
        return THAW_E_DISCONNECTED;
    if (ending == ENDED_BY_CRASH) {
        /* One that was still waiting for its turn is not to blame. */
        if (request->alone && (request->started || !daemon_runs_replays_alone(client)))
            return THAW_E_CRASHED;
        request->alone = true;
    }
    request->started = false;
    client->recovery.lost_at = clock_now();
    return ++request->losses < MOST_LOSSES ? THAW_OK : THAW_E_DISCONNECTED;
}

uint16_t thawlib_recovery_flags(const thaw_client *client, const struct request *request, uint16_t type)
{
    return request->alone && type == THAW_WIRE_DECODE && daemon_runs_replays_alone(client) ? THAW_WIRE_ALONE : 0;
}

int thawlib_connect_and_send(thaw_client *client, struct transmission *transmission)
{
    /* An idle client learns only by writing that its daemon has gone. Nothing was sent, so it can try the next. */
    int status = THAW_E_DISCONNECTED;
    for (int attempt = 0; attempt < SEND_ATTEMPTS && status == THAW_E_DISCONNECTED; attempt++) {
        status = thawlib_ensure_connected(client);
        transmission->epoch = client->connection.epoch;
        if (status == THAW_OK)
            status = thawlib_send(client, transmission);
    }
    return status;
}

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
    int status =
        transmission.epoch ? thawlib_send(client, &transmission) : thawlib_connect_and_send(client, &transmission);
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

static bool read_welcome(const struct reply *reply, void *limits)
{
    struct thaw_wire_welcome welcome;
    if (reply->size < sizeof welcome)
        return false;
    memcpy(&welcome, reply->body, sizeof welcome);
    if (welcome.magic != THAW_WIRE_MAGIC || welcome.version != THAW_WIRE_VERSION || welcome.max_items == 0 ||
        welcome.max_message_size < SMALLEST_MESSAGE_LIMIT)
        return false;
    *(struct thaw_wire_welcome *)limits = welcome;
    return true;
}

static int greet(thaw_client *client)
{
    struct thaw_wire_hello hello = { .magic = THAW_WIRE_MAGIC,
                                     .version = THAW_WIRE_VERSION,
                                     .features = THAW_WIRE_FEATURE_ALONE | THAW_WIRE_FEATURE_DEVICE_REGIONS |
                                                 THAW_WIRE_FEATURE_QUEUED_FEEDS | THAW_WIRE_FEATURE_GPU |
                                                 THAW_WIRE_FEATURE_STAGE | THAW_WIRE_FEATURE_CHECKPOINTS };
    struct call call = { CALL(THAW_WIRE_HELLO, hello), .timeout_ms = HELLO_TIMEOUT_MS, .reply_type = THAW_WIRE_WELCOME,
                         .read = read_welcome, .result = &client->limits };
    int status = thawlib_call(client, &call);
    /* A daemon may turn us away before the hello is even written. */
    return status == THAW_E_DISCONNECTED && client->connection.farewell != THAW_OK ? client->connection.farewell
                                                                                   : status;
}

static int connect_once(thaw_client *client)
{
    int socket = -1;
    bool is_private;
    thawlib_unlock(client);
    int status = thawlib_address_dial(&client->address, &socket, &is_private);
    thawlib_lock(client);
    if (status != THAW_OK)
        return status;
    status = thawlib_transport_open(client, socket);
    if (status == THAW_OK)
        status = greet(client);
    if (status == THAW_E_DISCONNECTED && is_private && !thawlib_is_interrupted())
        return thawlib_fail_launch();
    if (status == THAW_OK)
        status = client->events->connected(client);
    if (status != THAW_OK)
        thawlib_transport_close(client, ENDED_BY_FAULT, thaw_last_error());
    return status;
}

static bool nobody_connects(const thaw_client *client, const void *unused)
{
    (void)unused;
    return !client->connecting;
}

void thawlib_await_connector(thaw_client *client)
{
    if (!is_connector(client))
        thawlib_wait_for_threads(client, nobody_connects, NULL, NO_DEADLINE);
}

static bool socket_is_closed(const thaw_client *client, const void *unused)
{
    (void)unused;
    return client->connection.socket < 0;
}

/* A socket that is just being made may not have its group yet. */
static bool may_come_back(int status)
{
    return status == THAW_E_NO_DAEMON || status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN ||
           status == THAW_E_TIMEOUT || status == THAW_E_PERMISSION;
}

/* True if the attempt failed, and is worth repeating at next_attempt. */
static bool note_attempt(thaw_client *client, int status)
{
    struct recovery *recovery = &client->recovery;
    int64_t now = clock_now(), waited = now - recovery->lost_at;
    recovery->events++;
    recovery->next_attempt = now + (int64_t)min_u64(SHORTEST_PAUSE + waited / 8, LONGEST_PAUSE);
    return may_come_back(status) && !client->is_closing && recovery->lost_at != 0 &&
           (recovery->timeout_ms < 0 || waited < recovery->timeout_ms * MILLISECOND);
}

/* One attempt, when there is no connection and nobody is connecting. What is held is sent, or fails if there is no
 * more hope. True if another attempt should follow. May wait. */
static bool try_to_connect(thaw_client *client, int *outcome)
{
    client->connecting = true;
    client->connector = pthread_self();
    int status, attempts = 0;
    /* A daemon that is just exiting may still take the connection. */
    do {
        thawlib_wait_for_threads(client, socket_is_closed, NULL, NO_DEADLINE);
        status = connect_once(client);
        if (status == THAW_OK && client->connection.epoch == 0)
            status = thawlib_fail_disconnected(client);
    } while ((status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN) && !thawlib_is_interrupted() &&
             !client->is_closing && ++attempts < CONNECT_ATTEMPTS);
    client->connecting = false;
    bool again = note_attempt(client, status);
    if (status != THAW_OK && !again)
        client->events->given_up(client);
    thawlib_wake_waiters(client);
    *outcome = status;
    return again;
}

static bool is_connected_or_connecting(const thaw_client *client, const void *unused)
{
    (void)unused;
    return client->connection.epoch != 0 || client->connecting;
}

int thawlib_ensure_connected(thaw_client *client)
{
    for (;;) {
        thawlib_await_connector(client);
        if (client->connection.epoch != 0)
            return THAW_OK;
        if (client->connecting || client->is_closing)
            return thawlib_fail_disconnected(client);
        if (thawlib_is_interrupted())
            return FAIL_INTERRUPTED();
        int status;
        if (!try_to_connect(client, &status))
            return status;
        thawlib_wait_for_threads(client, is_connected_or_connecting, NULL, client->recovery.next_attempt);
    }
}

struct watch {
    condition *met;
    const void *context;
    uint64_t events;
};

static bool is_met_or_disturbed(const thaw_client *client, const void *context)
{
    const struct watch *watch = context;
    return watch->met(client, watch->context) || client->recovery.events != watch->events || thawlib_is_interrupted();
}

bool thawlib_wait_for_results(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    const struct recovery *recovery = &client->recovery;
    for (bool in_time = true; in_time && !met(client, context);) {
        if (awaits_next_daemon(client) && clock_now() >= recovery->next_attempt)
            try_to_connect(client, &(int){ 0 });
        struct watch watch = { met, context, recovery->events };
        int64_t until =
            awaits_next_daemon(client) && recovery->next_attempt < deadline ? recovery->next_attempt : deadline;
        thawlib_wait_for_daemon(client, is_met_or_disturbed, &watch, until);
        in_time = (deadline == NO_DEADLINE || clock_now() < deadline) && !thawlib_is_interrupted();
    }
    return met(client, context);
}
