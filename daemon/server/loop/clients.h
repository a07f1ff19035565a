/* Reads each connection's messages, sends its replies, and closes it. */
#ifndef THAW_CLIENTS_H
#define THAW_CLIENTS_H

#include "daemon/server/connection/server.h"

/* Takes the descriptor. */
void clients_add(struct server *server, int fd);

/* Delivers the mailbox, and serves every connection that has been woken. */
void clients_serve_woken(struct server *server);

#endif
