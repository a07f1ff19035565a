#include "daemon/server/operation.h"

#include "daemon/server/connection.h"
#include "daemon/server/reply.h"
#include "lib/base/bytes.h"

#include <stdlib.h>

static void on_posted(struct callback *callback)
{
    struct operation *operation = CONTAINER_OF(callback, struct operation, posted);
    operation->complete(operation);
}

void operation_post(struct operation *operation)
{
    operation->posted.call = on_posted;
    mailbox_post(&operation->connection->server->mailbox, &operation->posted);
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
