/* One client: what it owns, when its messages are read, and how it ends. */
#ifndef THAW_CONNECTION_H
#define THAW_CONNECTION_H

#include "daemon/base/item.h"
#include "daemon/server/server.h"
#include "daemon/server/transport.h"
#include "daemon/server/user.h"
#include "lib/base/table.h"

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
    unsigned unfinished_streams;
    struct flow flows[QUEUE_COUNT];

    /* While set, the current message stays in place and later ones wait, since they may use what it creates. */
    bool held;

    bool cancelled; /* on the client's hanging up */
    struct {
        uint64_t tag;
        enum thaw_status status;
        char text[128];
    } farewell;

    bool woken;
    STAILQ_ENTRY(connection) in_woken;
    LIST_ENTRY(connection) in_server;
    struct connection_list *paused_in; /* or NULL */
    TAILQ_ENTRY(connection) in_paused;
};

/* Takes the descriptor. */
void connection_open(struct server *server, int fd);

/* Reads no more. Once its operations have ended, the connection sends this ACK and closes. Only the first counts. */
void connection_end(struct connection *connection, uint64_t tag, enum thaw_status status, const char *text);

/* Ends it because the daemon is stopping. */
void connection_shut_down(struct connection *connection);

/* Cancels its operations, and ends it with tag 0. */
void connection_fail(struct connection *connection, enum thaw_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Notes that it may have replies to send or room to read on; connections_settle then sees to it. */
void connection_wake(struct connection *connection);
void connections_settle(struct server *server);

void connection_unref(struct connection *connection);

#endif
