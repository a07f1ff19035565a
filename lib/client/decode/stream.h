#ifndef THAW_LIB_STREAM_H
#define THAW_LIB_STREAM_H

#include "lib/client/link/state.h"

void thawlib_streams_destroy(thaw_client *client);

#endif
