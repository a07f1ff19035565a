/* The descriptor for the caller's event loop: an epoll set of the socket, an eventfd that stands for results that were
 * already read, and a timer for the next attempt to reach a lost daemon. All of these do nothing until the caller has
 * asked for it. */
#ifndef THAW_LIB_POLL_FD_H
#define THAW_LIB_POLL_FD_H

#include "lib/client/link/state.h"

int thawlib_poll_fd_open(thaw_client *client);

int thawlib_poll_fd_add_socket(thaw_client *client);
void thawlib_poll_fd_remove_socket(thaw_client *client);

/* Called whenever the lock is let go, so that a reap which takes all that it reads costs no further system call. */
void thawlib_poll_fd_update(thaw_client *client);

void thawlib_poll_fd_close(thaw_client *client);

#endif
