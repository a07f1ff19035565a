/* Buffers in regions that the client makes, and gives back, by itself. */
#ifndef THAW_LIB_POOL_H
#define THAW_LIB_POOL_H

#include "lib/base/bytes.h"
#include "lib/client/memory/region.h"

/* alignment is a power of two, at least HEAP_GRANULE. May wait. */
int thawlib_pool_alloc(thaw_client *client, size_t size, size_t alignment, struct block **block);

/* Takes a block of any region, or NULL. It never waits, so a thawlib_pool_trim should follow where one may. */
void thawlib_pool_free(thaw_client *client, struct block *block);

/* Gives back the idle regions that are not worth keeping. May wait. */
void thawlib_pool_trim(thaw_client *client);

/* Gives back every idle region, to make room under a limit. False if there was none. May wait. */
bool thawlib_pool_give_way(thaw_client *client);

/* In a child process: nothing more is allocated from the parent's regions. */
void thawlib_pool_disown(thaw_client *client);

static inline thaw_region *block_region(const struct block *block)
{
    return CONTAINER_OF(block->span, thaw_region, span);
}

static inline struct thaw_wire_range block_range(const struct block *block, size_t size)
{
    return region_range(block_region(block), block->data, size);
}

#endif
