#include "lib/client/decode/client.h"

#include "lib/client/decode/arguments.h"
#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/fork.h"
#include "lib/client/decode/stream.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/call.h"
#include "lib/client/link/poll_fd.h"
#include "lib/client/link/recovery.h"
#include "lib/client/memory/buffer.h"
#include "lib/client/memory/region.h"

#include <stdlib.h>
#include <string.h>

enum {
    HELLO_TIMEOUT_MS = 30000,
    CONNECT_ATTEMPTS = 4,
    SMALLEST_MESSAGE_LIMIT = 1024
};

void thawlib_lock(thaw_client *client)
{
    pthread_mutex_lock(&client->lock);
    if (client->forked)
        thawlib_fork_disown(client);
}

void thawlib_unlock(thaw_client *client)
{
    thawlib_poll_fd_update(client);
    pthread_mutex_unlock(&client->lock);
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
                                     .features = THAW_WIRE_FEATURE_ALONE | THAW_WIRE_FEATURE_DEVICE_REGIONS };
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
    thawlib_unlock(client);
    int status = thawlib_address_dial(&client->address, &socket);
    thawlib_lock(client);
    if (status != THAW_OK)
        return status;
    status = thawlib_transport_open(client, socket);
    if (status == THAW_OK)
        status = greet(client);
    if (status == THAW_OK)
        status = thawlib_regions_restore(client);
    if (status == THAW_OK)
        status = thawlib_dictionaries_restore(client);
    if (status == THAW_OK)
        status = thawlib_submissions_resend(client);
    if (status == THAW_OK)
        thawlib_dictionaries_drop_unloaded(client);
    else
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

bool thawlib_try_to_connect(thaw_client *client, int *outcome)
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
    } while ((status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN) && ++attempts < CONNECT_ATTEMPTS);
    client->connecting = false;
    bool again = thawlib_recovery_note_attempt(client, status);
    if (status != THAW_OK && !again)
        thawlib_submissions_give_up(client);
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
        if (client->connecting)
            return thawlib_fail_disconnected(client);
        int status;
        if (!thawlib_try_to_connect(client, &status))
            return status;
        thawlib_wait_for_threads(client, is_connected_or_connecting, NULL, client->recovery.next_attempt);
    }
}

static thaw_client *create_client(void)
{
    thaw_client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    pthread_mutex_init(&client->lock, NULL);
    client->connection.socket = client->poll_fd.epoll = client->poll_fd.event = client->poll_fd.timer = -1;
    client->first_own_tag = client->next_tag = 1;
    list_init(&client->all_clients);
    list_init(&client->connection.waiters);
    list_init(&client->pool.idle);
    list_init(&client->submissions.ready);
    list_init(&client->dictionaries);
    list_init(&client->streams);
    thawlib_recovery_init(client);
    return client;
}

static void destroy_client(thaw_client *client)
{
    thawlib_fork_forget(client);
    thawlib_streams_destroy(client);
    thawlib_dictionaries_destroy(client);
    thawlib_submissions_destroy(client);
    thawlib_buffers_destroy(client);
    thawlib_regions_destroy(client);
    thawlib_poll_fd_close(client);
    free(client->connection.received);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

int thaw_connect(const struct thaw_connect_options *options, thaw_client **client)
{
    if (!client)
        return FAIL_NULL_ARGUMENT();
    *client = NULL;
    struct thaw_connect_options known = { 0 };
    int status = options
                     ? thawlib_read_struct(&known, sizeof known, options, options->struct_size, "thaw_connect_options")
                     : THAW_OK;
    if (status == THAW_OK)
        status = thawlib_check_flags(known.flags, THAW_START_DAEMON, "connect");
    if (status != THAW_OK)
        return status;

    thaw_client *made = create_client();
    if (!made)
        return FAIL_NO_MEMORY();
    status = thawlib_address_init(&made->address, known.socket, known.flags & THAW_START_DAEMON);
    if (status == THAW_OK)
        status = thawlib_fork_watch(made);
    if (status == THAW_OK) {
        thawlib_lock(made);
        status = thawlib_ensure_connected(made);
        thawlib_unlock(made);
    }
    if (status == THAW_OK)
        *client = made;
    else
        destroy_client(made);
    return status;
}

void thaw_disconnect(thaw_client *client)
{
    if (!client)
        return;
    thawlib_lock(client);
    thawlib_call_quietly(client, &(struct call){ .type = THAW_WIRE_GOODBYE, .epoch = client->connection.epoch });
    thawlib_transport_close(client, ENDED_BY_FAULT, "the client was closed");
    thawlib_unlock(client);
    destroy_client(client);
}
