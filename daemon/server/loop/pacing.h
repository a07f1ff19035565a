/* Holds back a user's connections while the user has too much in flight, or has had its part of the loop's time. */
#ifndef THAW_PACING_H
#define THAW_PACING_H

#include "daemon/server/connection/connection.h"

/* If not, the connection is woken when that may have changed. */
bool pacing_allows_reading(struct connection *connection);

/* For a message that needs memory of its own. After pacing_await_quota, the connection is woken when its user may
 * have more. */
bool pacing_allows_allocating(const struct connection *connection);
void pacing_await_quota(struct connection *connection);

/* Charges the user the loop's time from *since until now, and moves *since to now. Start with pacing_clock. */
int64_t pacing_clock(const struct server *server);
void pacing_charge(struct user *user, int64_t *since);

/* Before a connection goes. */
void pacing_forget(struct connection *connection);

typedef void serve_function(struct server *server);

/* Once in each round of the loop: wakes the connections that may go on, and has each served in turn. True if others
 * only wait for more rounds. */
bool pacing_next_round(struct server *server, serve_function *serve_woken);

#endif
