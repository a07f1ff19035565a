/* Keeps clients sound across fork(2). */
#ifndef THAW_LIB_FORK_H
#define THAW_LIB_FORK_H

#include "lib/client/link/state.h"

/* These two are called without the client's lock. */
int thawlib_fork_watch(thaw_client *client);
void thawlib_fork_forget(thaw_client *client);

/* At a child's first call: sets aside all that is the parent's. */
void thawlib_fork_disown(thaw_client *client);

#endif
