/* The memory that the caller holds: its own regions, and buffers until thaw_free. */
#ifndef THAW_LIB_BUFFER_H
#define THAW_LIB_BUFFER_H

#include "lib/client/memory/pool.h"

/* A block of private memory, for thawlib_buffer_hand_out or free(3). NULL without memory. */
struct block *thawlib_buffer_private(size_t size);

/* Makes the block the caller's, with those that it owns, or frees them and fails. */
int thawlib_buffer_hand_out(thaw_client *client, struct block *block);

/* Frees a block, or NULL, with those that it owns. */
void thawlib_blocks_free(struct block *block);

/* Before the regions go. */
void thawlib_buffers_destroy(thaw_client *client);

#endif
