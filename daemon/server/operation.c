#include "daemon/server/operation.h"

#include "daemon/server/connection.h"
#include "daemon/server/reply.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

void mailbox_deliver(struct mailbox *mailbox)
{
    while (!STAILQ_EMPTY(&mailbox->from_loop)) {
        struct operation *operation = STAILQ_FIRST(&mailbox->from_loop);
        STAILQ_REMOVE_HEAD(&mailbox->from_loop, in_mailbox);
        operation->complete(operation);
    }
}

static void on_wake_up(uv_async_t *handle)
{
    struct mailbox *mailbox = CONTAINER_OF(handle, struct mailbox, wake_up);
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_CONCAT(&mailbox->from_loop, &mailbox->from_others);
    pthread_mutex_unlock(&mailbox->lock);
    connections_settle(handle->loop->data);
}

int mailbox_open(struct mailbox *mailbox, uv_loop_t *loop)
{
    *mailbox = (struct mailbox){ .loop_thread = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER };
    STAILQ_INIT(&mailbox->from_loop);
    STAILQ_INIT(&mailbox->from_others);
    return uv_async_init(loop, &mailbox->wake_up, on_wake_up);
}

/* The mailbox outlasts the service's threads, so the wake-up is safe even if the loop has been quicker. */
void operation_post(struct operation *operation)
{
    struct mailbox *mailbox = &operation->connection->server->mailbox;
    if (pthread_equal(pthread_self(), mailbox->loop_thread)) {
        STAILQ_INSERT_TAIL(&mailbox->from_loop, operation, in_mailbox);
        return;
    }
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_INSERT_TAIL(&mailbox->from_others, operation, in_mailbox);
    pthread_mutex_unlock(&mailbox->lock);
    uv_async_send(&mailbox->wake_up);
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

static void retire(struct connection *connection, uint64_t tag)
{
    thawlib_table_take(&connection->operations, tag);
    connection->server->counts.requests--;
}

void operation_end(struct operation *operation)
{
    struct connection *connection = operation->connection;
    retire(connection, operation->tag);
    while (operation->follower) {
        struct operation *follower = operation->follower;
        operation->follower = follower->follower;
        reply_status(connection, follower->tag, THAW_OK);
        retire(connection, follower->tag);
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
