/* A request that is not answered at once, and its way back to the loop. */
#ifndef THAW_OPERATION_H
#define THAW_OPERATION_H

#include "daemon/server/mailbox.h"

#include <stdbool.h>
#include <stdint.h>

struct connection;

/* The first member of the struct that holds the rest of the request. */
struct operation {
    struct connection *connection; /* stays open until operation_end */
    uint64_t tag;
    void (*cancel)(struct operation *operation);   /* or NULL. It may post the operation, but not end it. */
    void (*complete)(struct operation *operation); /* after operation_post */
    struct operation *follower;
    struct callback posted;
};

/* Allocates size bytes, sets only the operation at their start, and puts the tag in flight.
 * Without memory, it refuses the request and returns NULL. */
void *operation_begin(struct connection *connection, uint64_t tag, size_t size);

/* From any thread, once: has `complete` called on the loop. */
void operation_post(struct operation *operation);

/* After the reply is written. The caller then frees the operation. */
void operation_end(struct operation *operation);

/* Acknowledges the tag once the leader, which may be NULL, has been answered.
 * False if it had to refuse the request instead. */
bool acknowledge_after(struct connection *connection, uint64_t tag, struct operation *leader);

void operations_cancel_all(struct connection *connection);

#endif
