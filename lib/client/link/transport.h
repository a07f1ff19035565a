/* The socket: bytes out, bytes in, and its end. */
#ifndef THAW_LIB_TRANSPORT_H
#define THAW_LIB_TRANSPORT_H

#include "lib/client/link/replies.h"
#include "lib/client/link/wait.h"

#include <sys/uio.h>

enum {
    TRANSMISSION_PIECES = 3
};

/* One or more whole messages, sent together. */
struct transmission {
    struct request *requests; /* one for each message, in a chain */
    struct iovec pieces[TRANSMISSION_PIECES];
    const int *fd;  /* goes with the first byte; may be NULL */
    uint64_t epoch; /* of the connection to use. 0: any, made if need be, and then this is set to its epoch */
};

/* Takes the socket, even when it fails. */
int thawlib_transport_open(thaw_client *client, int socket);

/* Ends the connection, if there is one, and answers what is in flight with THAW_E_DISCONNECTED. */
void thawlib_transport_close(thaw_client *client, enum ending ending, const char *reason);

/* On success every request gets exactly one answer, perhaps before this returns. On failure nothing was sent and
 * none does. May wait. */
int thawlib_send(thaw_client *client, struct transmission *transmission);

/* Reads once and delivers the replies that are whole. False if nothing came by the deadline. There must be a
 * connection that nobody is reading. May wait. */
bool thawlib_receive(thaw_client *client, int64_t deadline);

static inline int thawlib_fail_disconnected(const thaw_client *client)
{
    return FAIL(THAW_E_DISCONNECTED, "%s", client->connection.loss);
}

#endif
