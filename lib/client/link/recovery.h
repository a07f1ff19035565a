/* Outliving a daemon. Decoding is a pure function of memory that we hold, so what was in flight is sent again.
 *
 * There is no thread to do it: whichever caller needs the daemon, or waits for results, tries to connect. */
#ifndef THAW_LIB_RECOVERY_H
#define THAW_LIB_RECOVERY_H

#include "lib/client/link/replies.h"
#include "lib/client/link/wait.h"

void thawlib_recovery_init(thaw_client *client);

/* Starts the wait for the next daemon. */
void thawlib_recovery_note_loss(thaw_client *client);

/* After an attempt to connect. True if it failed and is worth repeating at next_attempt. */
bool thawlib_recovery_note_attempt(thaw_client *client, int status);

/* For a request that the connection's end has answered: THAW_OK to send it again, or else the status that ends it. */
int thawlib_recovery_judge(thaw_client *client, struct request *request, enum ending ending);

/* For the header of a message of this type that is sent on the present connection. */
uint16_t thawlib_recovery_flags(const thaw_client *client, const struct request *request, uint16_t type);

/* As thawlib_wait_for_daemon, for a condition on submissions, which may need a new connection. May wait. */
bool thawlib_wait_for_results(thaw_client *client, condition *met, const void *context, int64_t deadline);

#endif
