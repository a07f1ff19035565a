/* Clients' streams: input of any length, fed in pieces. */
#ifndef THAW_STREAMS_H
#define THAW_STREAMS_H

#include "daemon/server/handlers/call.h"

void handle_open_stream(const struct call *call);
void handle_feed(const struct call *call);
void handle_close_stream(const struct call *call);

/* Once no feed is in flight. */
void streams_drop_all(struct connection *connection);

#endif
