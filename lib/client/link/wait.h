/* Waiting, without a thread of our own: one of the callers that wait for replies reads the socket for them all. */
#ifndef THAW_LIB_WAIT_H
#define THAW_LIB_WAIT_H

#include "lib/base/clock.h"
#include "lib/client/decode/client.h"

typedef bool condition(const thaw_client *client, const void *context);

/* For a condition that only a reply or the connection's end can make true: nothing else rouses the thread that is
 * reading. False if the deadline came first. May wait. */
bool thawlib_wait_for_daemon(thaw_client *client, condition *met, const void *context, int64_t deadline);

/* For a condition that another thread makes true, and announces with thawlib_wake_waiters. May wait. */
void thawlib_wait_for_threads(thaw_client *client, condition *met, const void *context, int64_t deadline);

void thawlib_wake_waiters(thaw_client *client);

/* Has a waiter take over the socket if nobody reads it. */
void thawlib_pass_on_reading(thaw_client *client);

#endif
