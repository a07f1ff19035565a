/* Where to find a daemon. None of this touches a client, or needs its lock. */
#ifndef THAW_LIB_ADDRESS_H
#define THAW_LIB_ADDRESS_H

#include "lib/client/link/dial.h"

#include <stdbool.h>

/* Taken from the environment once, so that every later connection looks in the same places. An empty path is
 * not tried. */
struct address {
    char named[SOCKET_PATH_SIZE]; /* if there is one, nothing else is tried */
    char runtime[SOCKET_PATH_SIZE];
    char temporary[SOCKET_PATH_SIZE]; /* for a user without a runtime directory of their own */
    bool may_start;
};

/* A variable, so that tests stay away from the machine's own daemon. */
extern const char *thawlib_system_socket;

int thawlib_address_init(struct address *address, const char *named, bool may_start);

/* The caller closes the socket, which is connected and blocking. is_private is as for thawlib_launch. */
int thawlib_address_dial(const struct address *address, int *socket, bool *is_private);

#endif
