/* The connections of one user id, as the kernel gives it, share their limits and their part of everything else. */
#ifndef THAW_USER_H
#define THAW_USER_H

#include "daemon/base/item.h"
#include "daemon/server/lane.h"
#include "daemon/server/server.h"

enum wait_reason {
    WAIT_FOR_TIME,
    WAIT_FOR_ROOM,
    WAIT_REASON_COUNT
};

TAILQ_HEAD(connection_list, connection);

/* It lasts as long as the server, so that leaving and coming back clears no charge. */
struct user {
    struct server *server;
    uint32_t id;
    uint64_t used[QUOTA_COUNT];
    struct account accounts[QUEUE_COUNT];
    _Atomic uint64_t outputs; /* typed ones, of its requests in flight */
    struct line lines[LANE_COUNT];
    unsigned discarded; /* descriptors that wait to be closed */

    /* Pacing's own. */
    int64_t loop_ns; /* what it had used of the loop in that round, and still owed of earlier ones */
    uint64_t round;
    struct connection_list paused[WAIT_REASON_COUNT];
    bool has_paused;
    LIST_ENTRY(user) in_paused;
};

/* Who is at the other end of the socket. NULL, with errno, on failure. */
struct user *user_at(struct server *server, int fd);

/* Once the service has stopped. */
void users_free(struct server *server);

/* Closes a descriptor that the user has had a hand in, which can take as long as the user likes: a socket may linger,
 * and a file may be on a file system of the user's own. */
void user_discard(struct user *user, int fd);

#endif
