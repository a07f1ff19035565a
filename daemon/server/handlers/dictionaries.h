/* Dictionaries: private copies of a client's bytes. The engines parse them on first use. */
#ifndef THAW_DICTIONARIES_H
#define THAW_DICTIONARIES_H

#include "daemon/server/handlers/call.h"

void handle_load(const struct call *call);
void handle_unload(const struct call *call);

/* One that has no id and counts towards no quota, for the few bytes that a stream starts from. NULL without memory. */
struct resource *history_create(struct connection *owner, const uint8_t *bytes, size_t size);

#endif
