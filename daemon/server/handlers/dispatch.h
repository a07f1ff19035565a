/* From a message to its handler. */
#ifndef THAW_DISPATCH_H
#define THAW_DISPATCH_H

#include "daemon/server/connection/connection.h"

/* Answers the message, begins an operation for it, or ends the connection. */
void dispatch(struct connection *connection, const struct message *message);

#endif
