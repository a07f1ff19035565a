/* A client's beginning and end, and what its parts do when the connection changes. */
#include "lib/client/decode/dictionary.h"
#include "lib/client/decode/fork.h"
#include "lib/client/decode/reader.h"
#include "lib/client/decode/stream.h"
#include "lib/client/decode/submission.h"
#include "lib/client/link/arguments.h"
#include "lib/client/link/call.h"
#include "lib/client/link/crew.h"
#include "lib/client/link/poll_fd.h"
#include "lib/client/memory/buffer.h"

#include <stdlib.h>

#define USUAL_KEPT_BYTES (128 * MIB)

enum {
    USUAL_RECOVERY_MS = 5000
};

struct whole_client {
    thaw_client client;
    struct pool pool;
};

static int restore(thaw_client *client)
{
    client->has_gpu = client->limits.features & THAW_WIRE_FEATURE_GPU;
    int status = thawlib_regions_restore(client);
    if (status == THAW_OK)
        status = thawlib_dictionaries_restore(client);
    if (status == THAW_OK)
        status = thawlib_submissions_resend(client);
    thawlib_dictionaries_drop_unloaded(client);
    return status;
}

static const struct client_events events = { .connected = restore,
                                             .given_up = thawlib_submissions_give_up,
                                             .left = thawlib_pools_spoil,
                                             .forked = thawlib_fork_disown };

static thaw_client *create_client(void)
{
    struct whole_client *whole = calloc(1, sizeof *whole);
    if (!whole)
        return NULL;
    thaw_client *client = &whole->client;
    pthread_mutex_init(&client->lock, NULL);
    client->events = &events;
    client->connection.socket = client->poll_fd.epoll = client->poll_fd.event = client->poll_fd.timer = -1;
    client->first_own_tag = client->next_tag = 1;
    client->recovery.timeout_ms = USUAL_RECOVERY_MS;
    client->pool = &whole->pool;
    thawlib_pool_init(client->pool, client, NULL, USUAL_KEPT_BYTES);
    thawlib_crew_init(client);
    list_init(&client->all_clients);
    list_init(&client->connection.waiters);
    list_init(&client->connection.unsent_notices);
    list_init(&client->recovery.held);
    list_init(&client->reapable);
    list_init(&client->dictionaries);
    list_init(&client->streams);
    list_init(&client->readers);
    return client;
}

static void destroy_client(thaw_client *client)
{
    thawlib_fork_forget(client);
    thawlib_readers_destroy(client);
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
    client->is_closing = true;
    thawlib_readers_stop(client);
    thawlib_await_connector(client);
    thawlib_call_quietly(client, &(struct call){ .type = THAW_WIRE_GOODBYE, .epoch = client->connection.epoch });
    thawlib_transport_close(client, ENDED_BY_FAULT, "the client was closed");
    thawlib_crew_dismiss(client);
    thawlib_unlock(client);
    destroy_client(client);
}

int thaw_set_recovery(thaw_client *client, int timeout_ms)
{
    if (!client)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(client);
    client->recovery.timeout_ms = timeout_ms;
    thawlib_unlock(client);
    return THAW_OK;
}

int thaw_poll_fd(thaw_client *client, int *fd)
{
    if (!client || !fd)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(client);
    int status = thawlib_poll_fd_open(client);
    *fd = client->poll_fd.epoll;
    thawlib_unlock(client);
    return status;
}
