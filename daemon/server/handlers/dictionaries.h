/* Dictionaries: private copies of a client's bytes. The engines parse them on first use. */
#ifndef THAW_DICTIONARIES_H
#define THAW_DICTIONARIES_H

#include "daemon/server/handlers/call.h"

void handle_load(const struct call *call);
void handle_unload(const struct call *call);

#endif
