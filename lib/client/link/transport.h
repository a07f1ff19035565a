/* The socket that a client's threads share: requests out, replies in, and waiting for them.
 *
 * No thread of ours watches the socket. One of the callers that wait for replies reads it for them all. */
#ifndef THAW_LIB_TRANSPORT_H
#define THAW_LIB_TRANSPORT_H

#include "lib/client/link/interruption.h"
#include "lib/client/link/state.h"

#include <sys/uio.h>

void thawlib_lock(thaw_client *client);
void thawlib_unlock(thaw_client *client);

enum ending {
    NOT_ENDED,
    ENDED_BY_CRASH,
    ENDED_BY_SHUTDOWN, /* what is unanswered was never begun */
    ENDED_BY_FAULT     /* or by our choice. The daemon lives, and may still write: nothing can be sent again. */
};

/* Valid only while it is being delivered. The end of the connection arrives as a refusal. */
struct reply {
    uint16_t type;
    int status;          /* of an ACK; THAW_OK for the other types */
    const uint8_t *body; /* of an ACK, its text; not aligned */
    size_t size;
    enum ending ending;
};

struct request {
    uint64_t tag;
    struct request *next;
    /* Runs once, with the lock held, on whichever thread reads the socket. It ends the request in any case;
     * false says that the reply was malformed, and ends the connection too. */
    bool (*answer)(thaw_client *client, struct request *request, const struct reply *reply);
    bool alone;   /* a daemon has died under it */
    bool started; /* and the present one has begun it */
    uint8_t losses;
};

enum {
    TRANSMISSION_PIECES = 3
};

/* One or more whole messages, sent together. */
struct transmission {
    struct request *requests; /* one for each message, in a chain */
    struct iovec pieces[TRANSMISSION_PIECES];
    const int *fd;  /* goes with the first byte; may be NULL */
    uint64_t epoch; /* of the connection to use */
    bool has_many_items;
};

/* Takes the socket, even when it fails. */
int thawlib_transport_open(thaw_client *client, int socket);

/* Ends the connection, if there is one, and answers what is in flight with THAW_E_DISCONNECTED. */
void thawlib_transport_close(thaw_client *client, enum ending ending, const char *reason);

/* On success every request gets exactly one answer, perhaps before this returns. On failure nothing was sent and
 * none does. May wait. */
int thawlib_send(thaw_client *client, struct transmission *transmission);

/* Tells the present daemon, if there is one, to let go of the region, dictionary or stream with this id. It never
 * waits: if the socket is busy, the notice goes with the next message. */
void thawlib_notify(thaw_client *client, enum thaw_wire_type type, uint32_t id);

/* Until the daemon has acted on all notices, or the deadline. May wait. */
void thawlib_await_notices(thaw_client *client, int64_t deadline);

typedef bool condition(const thaw_client *client, const void *context);

/* For a condition that only a reply or the connection's end can make true: nothing else rouses the thread that is
 * reading. False if the deadline came first. May wait. */
bool thawlib_wait_for_daemon(thaw_client *client, condition *met, const void *context, int64_t deadline);

/* For a condition that another thread makes true, and announces with thawlib_wake_waiters. May wait. */
void thawlib_wait_for_threads(thaw_client *client, condition *met, const void *context, int64_t deadline);
void thawlib_wake_waiters(thaw_client *client);

static inline int thawlib_fail_disconnected(const thaw_client *client)
{
    return FAIL(THAW_E_DISCONNECTED, "%s", client->connection.loss);
}

#endif
