/* Requests of whole items. */
#ifndef THAW_DECODE_H
#define THAW_DECODE_H

#include "daemon/server/handlers/call.h"

void handle_decode(const struct call *call);

#endif
