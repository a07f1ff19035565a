/* Regions: a client's memfds, checked and mapped, and the GPU memory that it has exported. */
#ifndef THAW_REGIONS_H
#define THAW_REGIONS_H

#include "daemon/server/handlers/call.h"

void handle_register(const struct call *call);
void handle_unregister(const struct call *call);

/* For hole_guard_start. Ends each connection that has a region with holes. */
void regions_inspect(struct hole_guard *guard);

#endif
