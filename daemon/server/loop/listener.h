/* The listening socket: inherited from systemd, or made and later removed. */
#ifndef THAW_LISTENER_H
#define THAW_LISTENER_H

#include "daemon/base/settings.h"

#include <sys/stat.h>

struct listener {
    int fd;           /* -1 once closed */
    const char *path; /* NULL for an inherited socket */
    struct stat file; /* tells our socket from a successor's */
    bool is_offered;
};

enum listen_outcome {
    LISTEN_READY,
    LISTEN_TAKEN, /* another daemon answers on the path */
    LISTEN_FAILED
};

/* Logs the cause of a failure. The path appears only once it accepts connections. */
enum listen_outcome listener_open(struct listener *listener, const struct server_settings *settings);

/* Lets another daemon take our own socket's path. Until one does, connections still arrive here. */
void listener_offer_path(struct listener *listener);

/* Removes our own socket and refuses new connections. Those already made can still be accepted. */
void listener_withdraw(struct listener *listener);

void listener_close(struct listener *listener);

#endif
