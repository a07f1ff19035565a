#include "lib/client/link/wait.h"

#include "lib/base/bytes.h"
#include "lib/client/link/poll_fd.h"
#include "lib/client/link/transport.h"

/* Each has a condition variable of its own, so that a reply wakes only the thread that it is for. */
struct waiter {
    struct link link;
    pthread_cond_t wake;
    condition *met;
    const void *context;
    bool can_read;
};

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

bool thawlib_wait_for_daemon(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    struct connection *connection = &client->connection;
    struct waiter waiter = { .met = met, .context = context, .can_read = true };
    while (!met(client, context)) {
        bool reply_is_arriving = false;
        if (needs_reader(connection))
            reply_is_arriving = thawlib_receive(client, deadline) && connection->received_size > 0;
        else if (deadline == NO_DEADLINE || clock_now() < deadline)
            sleep_as(client, &waiter, deadline);
        if (deadline != NO_DEADLINE && !reply_is_arriving && clock_now() >= deadline)
            break;
    }
    thawlib_pass_on_reading(client);
    return met(client, context);
}

void thawlib_wait_for_threads(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    struct waiter waiter = { .met = met, .context = context };
    while (!met(client, context) && (deadline == NO_DEADLINE || clock_now() < deadline))
        sleep_as(client, &waiter, deadline);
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

void thawlib_pass_on_reading(thaw_client *client)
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
