/* Blocks in regions that the client makes, keeps and gives back by itself. A kept region fills many times faster than
 * a fresh one, and the daemon may have pinned it. */
#ifndef THAW_LIB_POOL_H
#define THAW_LIB_POOL_H

#include "lib/client/memory/region.h"

#include <sys/uio.h>

struct device_allocation {
    struct thaw_device_memory memory; /* the pool closes its fd */
    uintptr_t address;                /* for whoever computes on that GPU */
    void *owner;
};

/* One GPU's memory, from whoever has its driver. All of these are called without the lock. */
struct device_allocator {
    int (*allocate)(struct device_allocator *allocator, size_t least_size, struct device_allocation *allocation);
    void (*release)(void *owner);
    /* Waits for the process's work on that GPU, which may still be reading a block that was freed. */
    int (*synchronize)(struct device_allocator *allocator);
    int (*copy)(struct device_allocator *allocator, uintptr_t to, uintptr_t from, size_t size);
};

struct pool {
    thaw_client *client;
    struct device_allocator *device; /* NULL: it holds the host's memory */
    size_t kept_bytes;               /* the most that may lie idle */
    struct link regions;             /* the one that has been idle longest comes first */
};

enum lifetime {
    BRIEF,  /* the library frees the block soon */
    LASTING /* the caller may keep it */
};

void thawlib_pool_init(struct pool *pool, thaw_client *client, struct device_allocator *device, size_t kept_bytes);

/* alignment is a power of two, at least HEAP_GRANULE. May wait. */
int thawlib_pool_alloc(struct pool *pool, size_t size, size_t alignment, enum lifetime lifetime, struct block **block);

/* A brief block, if a region has room for it now; else NULL. */
struct block *thawlib_pool_reuse(struct pool *pool, size_t size);

/* Takes a block of any region, or NULL. It never waits, so a thawlib_pool_trim should follow where one may. */
void thawlib_pool_free(struct block *block);

/* What the regions in use hold besides brief blocks: lasting ones, and the gaps between all. */
size_t thawlib_pool_overhead(struct pool *pool);

/* Of that, only what lies beside a brief block in a region of at most this size. */
size_t thawlib_pool_gaps(struct pool *pool, size_t largest_region);

/* Gives back the idle regions that are not worth keeping. False if there was none. May wait. */
bool thawlib_pool_trim(struct pool *pool);

/* Gives back every idle region, to make room under a limit. False if there was none. May wait. */
bool thawlib_pool_give_way(struct pool *pool);

/* Nothing more is allocated from the regions of any pool, since somebody else may be writing to them. */
void thawlib_pools_spoil(thaw_client *client);

/* Where the bytes of a pool's block are, for whoever computes on the pool's device. */
uintptr_t thawlib_block_address(const struct block *block, const void *data);

/* A call's input, where the daemon can read it: in place, in the message, or in a copy in shared memory. */
struct placed_input {
    struct thaw_wire_range range;
    struct iovec inline_bytes;
    struct block *copy; /* or NULL; the caller gives it to thawlib_pool_free */
};

/* How many bytes of input a message may carry. */
size_t thawlib_inline_limit(const thaw_client *client);

/* Inline bytes follow a message body of body_size. May wait. */
int thawlib_place_input(thaw_client *client, const void *bytes, size_t size, size_t body_size,
                        struct placed_input *input);

#endif
