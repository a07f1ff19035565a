#include "lib/client/link/transport.h"

#include "lib/base/bytes.h"
#include "lib/client/link/poll_fd.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define USUAL_CAPACITY (64 * KIB)
#define LONGEST_REPLY GIB

struct notice {
    struct request request;
    struct link unsent;
    struct {
        struct thaw_wire_header header;
        struct thaw_wire_id body;
    } message;
};

/* Each has a condition variable of its own, so that a reply wakes only the thread that it is for. */
struct waiter {
    struct link link;
    pthread_cond_t wake;
    condition *met;
    const void *context;
    bool can_read;
};

void thawlib_lock(thaw_client *client)
{
    pthread_mutex_lock(&client->lock);
    if (client->forked)
        client->events->forked(client);
}

void thawlib_unlock(thaw_client *client)
{
    thawlib_poll_fd_update(client);
    pthread_mutex_unlock(&client->lock);
}

int thawlib_transport_open(thaw_client *client, int socket)
{
    client->connection.socket = socket;
    client->connection.epoch = ++client->last_epoch;
    client->connection.received_size = 0;
    client->connection.farewell = THAW_OK;
    return thawlib_poll_fd_add_socket(client);
}

/* Closing under a thread that is using the descriptor would let its number go to some other file. */
static void close_if_lost_and_unused(thaw_client *client)
{
    struct connection *connection = &client->connection;
    if (connection->epoch == 0 && connection->socket >= 0 && !connection->reading && !connection->writing) {
        close(connection->socket);
        connection->socket = -1;
    }
    thawlib_wake_waiters(client);
}

static bool end_notice(thaw_client *client, struct request *request, const struct reply *reply)
{
    struct notice *notice = CONTAINER_OF(request, struct notice, request);
    client->connection.unanswered_notices--;
    list_remove(&notice->unsent);
    free(notice);
    return reply->type == THAW_WIRE_ACK;
}

static void abandon_requests(thaw_client *client, enum ending ending)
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
    EACH_IN_LIST (struct notice, notice, &connection->unsent_notices, unsent)
        end_notice(client, &notice->request, &reply);
}

void thawlib_transport_close(thaw_client *client, enum ending ending, const char *reason)
{
    struct connection *connection = &client->connection;
    if (connection->epoch == 0)
        return;
    connection->epoch = 0;
    (void)snprintf(connection->loss, sizeof connection->loss, "%s%s%s", status_text(THAW_E_DISCONNECTED),
                   reason ? ": " : "", reason ? reason : "");
    thawlib_poll_fd_remove_socket(client);
    shutdown(connection->socket, SHUT_RDWR);
    if (!client->connecting) /* or a daemon that only ever hangs up would be waited for without end */
        client->recovery.lost_at = client->recovery.next_attempt = clock_now();
    client->recovery.events++;
    if (ending == ENDED_BY_FAULT)
        client->events->left(client);
    abandon_requests(client, ending);
    close_if_lost_and_unused(client);
}

static bool make_room(thaw_client *client)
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

static void deliver_replies(thaw_client *client)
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

static bool would_block(int error)
{
    return error == EAGAIN || error == EINTR;
}

static bool is_hang_up(int error)
{
    return error == EPIPE || error == ECONNRESET;
}

/* Linux wakes a thread in recv, but not one in poll, each time that the daemon reads from the socket. Before a quick
 * reply that hides the time of waking. Before any other it only costs the daemon's event loop, and this thread. */
static ssize_t read_some(int socket, void *bytes, size_t room, int64_t deadline, bool may_be_quick)
{
    if (deadline == NO_DEADLINE && may_be_quick)
        return recv(socket, bytes, room, 0);
    struct pollfd watch = { .fd = socket, .events = POLLIN };
    int64_t left = deadline == NO_DEADLINE ? 0 : deadline - clock_now();
    if (deadline == NO_DEADLINE) {
        poll(&watch, 1, -1);
    } else if (left > 0) {
        struct timespec timeout = to_timespec(left);
        ppoll(&watch, 1, &timeout, NULL);
    }
    return recv(socket, bytes, room, MSG_DONTWAIT);
}

/* Reads once and delivers the replies that are whole. False if nothing came by the deadline. There must be a
 * connection that nobody is reading. May wait. */
static bool receive(thaw_client *client, int64_t deadline)
{
    struct connection *connection = &client->connection;
    if (!make_room(client)) {
        thawlib_transport_close(client, ENDED_BY_FAULT, status_text(THAW_E_NO_MEMORY));
        return false;
    }
    const bool may_be_quick = !connection->sent_many_items;
    connection->reading = true;
    thawlib_unlock(client);
    ssize_t size = read_some(connection->socket, connection->received + connection->received_size,
                             connection->received_capacity - connection->received_size, deadline, may_be_quick);
    int error = errno;
    thawlib_lock(client);
    connection->reading = false;
    connection->reads++;

    if (size > 0 && connection->epoch != 0) {
        connection->received_size += (size_t)size;
        deliver_replies(client);
    } else if (size == 0 || (size < 0 && !would_block(error))) {
        thawlib_transport_close(client, ENDED_BY_CRASH, NULL);
    }
    close_if_lost_and_unused(client);
    return size > 0;
}

/* Comes before each sleep, and gives the time at which that has to end. The caller then looks at its condition again,
 * since this may wait. */
static int64_t next_waking(thaw_client *client, int64_t deadline)
{
    if (thawlib_next_question() != NO_DEADLINE && clock_now() >= thawlib_next_question()) {
        thawlib_unlock(client);
        thawlib_ask_for_interruption();
        thawlib_lock(client);
    }
    if (thawlib_is_out_of_grace())
        thawlib_transport_close(client, ENDED_BY_FAULT, "it did not answer, and a call was interrupted");
    return deadline < thawlib_next_question() ? deadline : thawlib_next_question();
}

static void sleep_as(thaw_client *client, struct waiter *waiter, int64_t deadline)
{
    thawlib_poll_fd_update(client);
    pthread_cond_init(&waiter->wake, NULL);
    list_append(&client->connection.waiters, &waiter->link);
    if (deadline == NO_DEADLINE) {
        pthread_cond_wait(&waiter->wake, &client->lock);
    } else {
        struct timespec end = to_timespec(deadline);
        pthread_cond_clockwait(&waiter->wake, &client->lock, CLOCK_MONOTONIC, &end);
    }
    list_remove(&waiter->link);
    pthread_cond_destroy(&waiter->wake);
}

static bool needs_reader(const struct connection *connection)
{
    return connection->epoch != 0 && !connection->reading;
}

/* Has a waiter take over the socket if nobody reads it. */
static void pass_on_reading(thaw_client *client)
{
    if (!needs_reader(&client->connection))
        return;
    /* If that waiter is about to leave, it passes the task on in its turn. */
    struct link *waiters = &client->connection.waiters;
    for (struct link *link = waiters->next; link != waiters; link = link->next) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (waiter->can_read) {
            pthread_cond_signal(&waiter->wake);
            return;
        }
    }
}

bool thawlib_wait_for_daemon(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    struct connection *connection = &client->connection;
    struct waiter waiter = { .met = met, .context = context, .can_read = true };
    while (!met(client, context)) {
        int64_t waking = next_waking(client, deadline);
        bool reply_is_arriving = false;
        if (met(client, context))
            break;
        if (needs_reader(connection))
            reply_is_arriving = receive(client, waking) && connection->received_size > 0;
        else if (deadline == NO_DEADLINE || clock_now() < deadline)
            sleep_as(client, &waiter, waking);
        if (deadline != NO_DEADLINE && !reply_is_arriving && clock_now() >= deadline)
            break;
    }
    pass_on_reading(client);
    return met(client, context);
}

void thawlib_wait_for_threads(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    struct waiter waiter = { .met = met, .context = context };
    while (!met(client, context) && (deadline == NO_DEADLINE || clock_now() < deadline)) {
        int64_t waking = next_waking(client, deadline);
        if (!met(client, context))
            sleep_as(client, &waiter, waking);
    }
}

void thawlib_wake_waiters(thaw_client *client)
{
    struct link *waiters = &client->connection.waiters;
    for (struct link *link = waiters->next; link != waiters; link = link->next) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (waiter->met(client, waiter->context))
            pthread_cond_signal(&waiter->wake);
    }
}

/* Never blocks. Moves the pieces past what it wrote, and returns 0 or an error number. */
static int write_some(int socket, struct iovec *pieces, const int *fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
    struct msghdr message = { .msg_iov = pieces, .msg_iovlen = TRANSMISSION_PIECES };
    if (fd) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(CMSG_DATA(header), fd, sizeof(int));
    }
    ssize_t written = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (written < 0)
        return errno;
    for (size_t left = (size_t)written; left > 0; pieces++) {
        size_t step = left < pieces->iov_len ? left : pieces->iov_len;
        if (step > 0)
            *pieces = (struct iovec){ (char *)pieces->iov_base + step, pieces->iov_len - step };
        left -= step;
    }
    return 0;
}

static bool is_written(const struct iovec *pieces)
{
    for (int i = 0; i < TRANSMISSION_PIECES; i++)
        if (pieces[i].iov_len > 0)
            return false;
    return true;
}

static bool epoch_has_ended(const thaw_client *client, const void *epoch)
{
    return client->connection.epoch != *(const uint64_t *)epoch;
}

static bool may_write(const thaw_client *client, const void *epoch)
{
    return !client->connection.writing || epoch_has_ended(client, epoch);
}

static bool has_read_since(const thaw_client *client, const void *reads)
{
    return client->connection.reads != *(const uint64_t *)reads;
}

/* After a failed write, replies and the daemon's parting words may still be waiting to be read. */
static void read_to_the_end(thaw_client *client, uint64_t epoch)
{
    if (client->connection.epoch == epoch)
        shutdown(client->connection.socket, SHUT_RDWR);
    thawlib_wait_for_daemon(client, epoch_has_ended, &epoch, NO_DEADLINE);
}

/* A socket takes a message this small whole or not at all. */
static void send_notices(thaw_client *client)
{
    struct connection *connection = &client->connection;
    while (!list_is_empty(&connection->unsent_notices) && !connection->writing &&
           (!client->connecting || is_connector(client)) && thawlib_table_reserve(&connection->pending, 1)) {
        struct notice *notice = CONTAINER_OF(connection->unsent_notices.next, struct notice, unsent);
        struct iovec pieces[TRANSMISSION_PIECES] = { { &notice->message, sizeof notice->message } };
        if (write_some(connection->socket, pieces, NULL) != 0)
            return;
        list_remove(&notice->unsent);
        thawlib_table_put(&connection->pending, notice->request.tag, &notice->request);
    }
}

/* Without memory for the notice, the daemon lets go when the connection ends. */
void thawlib_notify(thaw_client *client, enum thaw_wire_type type, uint32_t id)
{
    struct notice *notice = client->connection.epoch != 0 ? malloc(sizeof *notice) : NULL;
    if (!notice)
        return;
    uint64_t tag = client->next_tag++;
    *notice = (struct notice){ .request = { .tag = tag, .answer = end_notice },
                               .message = { { sizeof notice->message, (uint16_t)type, 0, tag }, { id, 0 } } };
    list_append(&client->connection.unsent_notices, &notice->unsent);
    client->connection.unanswered_notices++;
    send_notices(client);
}

static bool notices_are_answered(const thaw_client *client, const void *unused)
{
    (void)unused;
    return client->connection.unanswered_notices == 0;
}

void thawlib_await_notices(thaw_client *client, int64_t deadline)
{
    do
        send_notices(client);
    while (!thawlib_wait_for_daemon(client, notices_are_answered, NULL, clock_now() + QUESTION_INTERVAL) &&
           clock_now() < deadline);
}

/* The daemon stops reading while its replies lie unread, so a blocked writer sees to it that they are read. */
static void write_rest(thaw_client *client, struct iovec *pieces, const int *fd, uint64_t epoch)
{
    struct connection *connection = &client->connection;
    int error = 0;
    connection->writing = true;
    while (!is_written(pieces) && connection->epoch == epoch && (error == 0 || would_block(error))) {
        int timeout_ms = next_waking(client, NO_DEADLINE) == NO_DEADLINE ? -1 : QUESTION_INTERVAL / MILLISECOND;
        uint64_t reads = connection->reads;
        struct pollfd watch = { .fd = connection->socket, .events = POLLIN | POLLOUT };
        thawlib_unlock(client);
        poll(&watch, 1, timeout_ms);
        error = write_some(watch.fd, pieces, fd);
        thawlib_lock(client);
        if (error == 0)
            fd = NULL;
        if (!(watch.revents & POLLIN) || connection->epoch != epoch || is_written(pieces))
            continue;
        if (connection->reading) {
            thawlib_wait_for_threads(client, has_read_since, &reads, NO_DEADLINE);
        } else {
            receive(client, 0);
            pass_on_reading(client);
        }
    }
    if (error != 0 && !would_block(error) && !is_hang_up(error) && connection->epoch == epoch)
        thawlib_transport_close(client, ENDED_BY_FAULT, "a write to it failed");
    if (!is_written(pieces))
        read_to_the_end(client, epoch);
    connection->writing = false;
    send_notices(client);
    close_if_lost_and_unused(client);
}

int thawlib_send(thaw_client *client, struct transmission *transmission)
{
    uint64_t epoch = transmission->epoch;
    struct connection *connection = &client->connection;
    thawlib_wait_for_threads(client, may_write, &epoch, NO_DEADLINE);
    if (connection->epoch != epoch || epoch == 0)
        return thawlib_fail_disconnected(client);
    send_notices(client);
    size_t count = 0;
    for (const struct request *request = transmission->requests; request; request = request->next)
        count++;
    if (!thawlib_table_reserve(&connection->pending, count))
        return FAIL_NO_MEMORY();

    /* Under the lock, so that no reply is read before its request is in the table. */
    int error = write_some(connection->socket, transmission->pieces, transmission->fd);
    if (is_hang_up(error)) {
        read_to_the_end(client, epoch);
        return thawlib_fail_disconnected(client);
    }
    if (error != 0 && !would_block(error))
        return FAIL_SYSTEM("cannot write to the daemon");
    for (struct request *request = transmission->requests; request; request = request->next)
        thawlib_table_put(&connection->pending, request->tag, request);
    connection->sent_many_items = transmission->has_many_items;
    if (!is_written(transmission->pieces))
        write_rest(client, transmission->pieces, error == 0 ? NULL : transmission->fd, epoch);
    return THAW_OK;
}
