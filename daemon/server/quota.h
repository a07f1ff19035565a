/* What a connection holds, counted also for its user and for the daemon. */
#ifndef THAW_QUOTA_H
#define THAW_QUOTA_H

#include "daemon/server/connection.h"

#include <jansson.h>

void quota_add(struct connection *connection, enum quota quota, uint64_t amount);
void quota_remove(struct connection *connection, enum quota quota, uint64_t amount);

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
