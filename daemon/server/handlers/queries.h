/* Questions that are answered in text. */
#ifndef THAW_QUERIES_H
#define THAW_QUERIES_H

#include "daemon/server/handlers/call.h"

void handle_query(const struct call *call);

/* Answers THAW_E_SHUTDOWN to every slow query, since one may wait for a device without end. */
void queries_abandon(struct server *server);

#endif
