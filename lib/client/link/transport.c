#include "lib/client/link/transport.h"

#include "lib/client/link/poll_fd.h"
#include "lib/client/link/recovery.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SEND_ATTEMPTS = 4
};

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
    thawlib_recovery_note_loss(client);
    thawlib_replies_abandon(client, ending);
    close_if_lost_and_unused(client);
}

static bool would_block(int error)
{
    return error == EAGAIN || error == EINTR;
}

static bool is_hang_up(int error)
{
    return error == EPIPE || error == ECONNRESET;
}

static ssize_t read_some(int socket, void *bytes, size_t room, int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return recv(socket, bytes, room, 0);
    int64_t left = deadline - clock_now();
    if (left > 0) {
        struct timespec timeout = to_timespec(left);
        ppoll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, &timeout, NULL);
    }
    return recv(socket, bytes, room, MSG_DONTWAIT);
}

bool thawlib_receive(thaw_client *client, int64_t deadline)
{
    struct connection *connection = &client->connection;
    if (!thawlib_replies_make_room(client)) {
        thawlib_transport_close(client, ENDED_BY_FAULT, status_text(THAW_E_NO_MEMORY));
        return false;
    }
    connection->reading = true;
    thawlib_unlock(client);
    ssize_t size = read_some(connection->socket, connection->received + connection->received_size,
                             connection->received_capacity - connection->received_size, deadline);
    int error = errno;
    thawlib_lock(client);
    connection->reading = false;
    connection->reads++;

    if (size > 0 && connection->epoch != 0) {
        connection->received_size += (size_t)size;
        thawlib_replies_deliver(client);
    } else if (size == 0 || (size < 0 && !would_block(error))) {
        thawlib_transport_close(client, ENDED_BY_CRASH, NULL);
    }
    close_if_lost_and_unused(client);
    return size > 0;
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

/* The daemon stops reading while its replies lie unread, so a blocked writer sees to it that they are read. */
static void write_rest(thaw_client *client, struct iovec *pieces, const int *fd, uint64_t epoch)
{
    struct connection *connection = &client->connection;
    int error = 0;
    connection->writing = true;
    while (!is_written(pieces) && connection->epoch == epoch && (error == 0 || would_block(error))) {
        uint64_t reads = connection->reads;
        struct pollfd watch = { .fd = connection->socket, .events = POLLIN | POLLOUT };
        thawlib_unlock(client);
        poll(&watch, 1, -1);
        error = write_some(watch.fd, pieces, fd);
        thawlib_lock(client);
        if (error == 0)
            fd = NULL;
        if (!(watch.revents & POLLIN) || connection->epoch != epoch || is_written(pieces))
            continue;
        if (connection->reading) {
            thawlib_wait_for_threads(client, has_read_since, &reads, NO_DEADLINE);
        } else {
            thawlib_receive(client, 0);
            thawlib_pass_on_reading(client);
        }
    }
    if (error != 0 && !would_block(error) && !is_hang_up(error) && connection->epoch == epoch)
        thawlib_transport_close(client, ENDED_BY_FAULT, "a write to it failed");
    if (!is_written(pieces))
        read_to_the_end(client, epoch);
    connection->writing = false;
    close_if_lost_and_unused(client);
}

static int send_on(thaw_client *client, struct transmission *transmission, uint64_t epoch)
{
    struct connection *connection = &client->connection;
    thawlib_wait_for_threads(client, may_write, &epoch, NO_DEADLINE);
    if (connection->epoch != epoch)
        return thawlib_fail_disconnected(client);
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
    transmission->epoch = epoch;
    if (!is_written(transmission->pieces))
        write_rest(client, transmission->pieces, error == 0 ? NULL : transmission->fd, epoch);
    return THAW_OK;
}

static int connect_and_send(thaw_client *client, struct transmission *transmission)
{
    int status = thawlib_ensure_connected(client);
    return status == THAW_OK ? send_on(client, transmission, client->connection.epoch) : status;
}

int thawlib_send(thaw_client *client, struct transmission *transmission)
{
    if (transmission->epoch != 0)
        return send_on(client, transmission, transmission->epoch);
    /* An idle client learns only by writing that its daemon has gone. Nothing was sent, so it can try the next. */
    int status = THAW_E_DISCONNECTED;
    for (int attempt = 0; attempt < SEND_ATTEMPTS && status == THAW_E_DISCONNECTED; attempt++)
        status = connect_and_send(client, transmission);
    return status;
}
