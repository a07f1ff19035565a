/* Turns items into DECODE messages. */
#ifndef THAW_LIB_SUBMIT_H
#define THAW_LIB_SUBMIT_H

#include "lib/client/link/state.h"

/* thaw_submit for a private submission, which is never told to reap first. count is not 0. May wait. */
int thawlib_submit(thaw_client *client, const struct thaw_item *items, size_t count, uint64_t *number);

#endif
