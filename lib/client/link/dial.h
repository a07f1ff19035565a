#ifndef THAW_LIB_DIAL_H
#define THAW_LIB_DIAL_H

#include <sys/un.h>

enum {
    SOCKET_PATH_SIZE = sizeof((struct sockaddr_un *)0)->sun_path
};

/* Connects to one socket, whose path fits a sockaddr_un. THAW_E_NO_DAEMON if nobody listens there. */
int thawlib_dial(const char *path, int *connected);

#endif
