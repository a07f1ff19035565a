/* One client: what it holds, its requests in flight, the replies that it is owed, and how it ends. */
#ifndef THAW_CONNECTION_H
#define THAW_CONNECTION_H

#include "daemon/server/connection/transport.h"
#include "daemon/server/connection/user.h"

enum connection_state {
    CONNECTION_NEW, /* awaiting the hello */
    CONNECTION_OPEN,
    CONNECTION_ENDING,  /* awaiting its operations */
    CONNECTION_FLUSHING /* awaiting the client's reading of the last replies */
};

struct connection {
    struct server *server;
    struct user *user;
    const struct server_limits *limits;
    uint64_t number;
    unsigned references; /* one for the socket, and one for each resource and stream */
    enum connection_state state;
    struct transport transport;

    struct table operations, regions, dictionaries, streams;
    uint64_t used[QUOTA_COUNT];
    uint64_t inline_bytes; /* in flight */
    struct flow flows[QUEUE_COUNT];

    /* While a region or a dictionary is being made, its message stays in place, and later ones wait: they may use it.
     */
    bool is_creating;

    bool hang_up_noticed;
    struct {
        uint64_t tag;
        enum thaw_status status;
        char text[128];
    } last_ack;

    bool woken;
    STAILQ_ENTRY(connection) in_woken;
    LIST_ENTRY(connection) in_server;
    struct connection_list *paused_in; /* or NULL */
    TAILQ_ENTRY(connection) in_paused;
};

/* A request that is not answered at once. It is the first member of the struct that holds the rest of the request. */
struct operation {
    struct connection *connection; /* stays open until operation_end */
    uint64_t tag;
    void (*cancel)(struct operation *operation);   /* or NULL. It may post the operation, but not end it. */
    void (*complete)(struct operation *operation); /* after operation_post */
    struct operation *follower;                    /* see acknowledge_after */
    struct callback posted;
};

/* Reads no more. Once its operations have ended, the connection sends this ACK and closes. Only the first counts. */
void connection_end(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text);

/* Cancels its operations, and ends it with tag 0. */
void connection_fail(struct connection *connection, enum thaw_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Notes that it may have replies to send, or may be read again; the loop then sees to it. */
void connection_wake(struct connection *connection);

void connection_unref(struct connection *connection);

/* Counts what it holds, also for its user and for the daemon. */
void quota_add(struct connection *connection, enum quota quota, uint64_t amount);
void quota_remove(struct connection *connection, enum quota quota, uint64_t amount);

/* Writes a reply's header into the output, which the loop sends later. Returns the body to fill, which is not aligned,
 * or NULL if the client can receive no more. */
uint8_t *reply_begin(struct connection *connection, enum thaw_wire_type type, uint64_t tag, size_t body_size);

void reply_with(struct connection *connection, enum thaw_wire_type type, uint64_t tag, const void *body, size_t size);

/* ACKs: with the given text, with the status's usual text, and with a formatted text. */
void reply_text(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text);
void reply_status(struct connection *connection, uint64_t tag, enum thaw_status status);
void refuse(struct connection *connection, uint64_t tag, enum thaw_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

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
