/* Holds back a user's connections while the user has too much in flight, or has had its part of the loop's time. */
#ifndef THAW_PACING_H
#define THAW_PACING_H

#include "daemon/server/connection.h"

/* If not, the connection is woken when that may have changed. */
bool pacing_allows_reading(struct connection *connection);

/* For a message that needs memory of its own. If its user has no room, the connection is woken when it has. */
bool pacing_allows_allocating(const struct connection *connection);
void pacing_await_room(struct connection *connection);

/* Charges the user the loop's time from *since until now, and moves *since to now. Start with pacing_clock. */
int64_t pacing_clock(const struct server *server);
void pacing_charge(struct user *user, int64_t *since);

/* Before a connection goes. */
void pacing_forget(struct connection *connection);

/* Once in each round of the loop: serves the connections that may go on. True if others only wait for more rounds. */
bool pacing_next_round(struct server *server);

#endif
