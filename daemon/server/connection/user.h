/* The connections of one user id, as the kernel gives it, share their limits and their part of everything else. */
#ifndef THAW_USER_H
#define THAW_USER_H

#include "daemon/base/item.h"
#include "daemon/server/connection/server.h"

#include <jansson.h>

enum pause_reason {
    PAUSED_FOR_TIME,  /* the user has had its share of this round of the loop */
    PAUSED_FOR_QUOTA, /* it has too much in flight */
    PAUSE_REASON_COUNT
};

TAILQ_HEAD(connection_list, connection);

/* It lasts as long as the server, so that leaving and coming back clears no charge. */
struct user {
    struct server *server;
    uint32_t id;
    uint64_t used[QUOTA_COUNT];
    struct window_set windows;
    struct account accounts[QUEUE_COUNT];
    _Atomic uint64_t outputs; /* typed ones, of its requests in flight */
    struct job_queue jobs[JOB_KIND_COUNT];
    struct table mappings; /* the latest of each memfd, by its inode */
    unsigned discarded;    /* descriptors that wait to be closed */

    /* For loop/pacing.c. */
    int64_t loop_ns; /* of the loop's time: what it has used in `round`, and what it overdrew before */
    uint64_t round;
    struct connection_list paused[PAUSE_REASON_COUNT];
    bool has_paused;
    LIST_ENTRY(user) in_paused;
};

/* Who is at the other end of the socket. NULL, with errno, on failure. */
struct user *user_at(struct server *server, int fd);

/* Once the service has stopped. */
void users_free(struct server *server);

/* Closes a descriptor that came from the user, on another thread. That can take as long as the user likes: a socket
 * may linger, and a file may be on a file system of the user's own. */
void user_discard(struct user *user, int fd);

/* A limit that stands in the way. */
struct excess {
    const char *key; /* NULL if none does */
    uint64_t limit, used;
};

/* Which of the user's and the daemon's limits that much more would pass. */
struct excess quota_excess(const struct user *user, enum quota quota, uint64_t more);

/* Whether the user is to have no more work read for now. */
bool quota_is_full(const struct user *user);

/* The daemon's counts as members of a new object, or NULL without memory. */
json_t *quota_describe(const struct server *server);

#endif
