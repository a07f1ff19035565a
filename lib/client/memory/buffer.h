/* The buffers that the caller holds until thaw_free. */
#ifndef THAW_LIB_BUFFER_H
#define THAW_LIB_BUFFER_H

#include "lib/client/decode/client.h"

/* A block of private memory, for thawlib_buffer_hand_out or free(3). NULL without memory. */
struct block *thawlib_buffer_private(size_t size);

/* Makes the block the caller's, or frees it and fails. */
int thawlib_buffer_hand_out(thaw_client *client, struct block *block);

/* Before the regions go. */
void thawlib_buffers_destroy(thaw_client *client);

#endif
