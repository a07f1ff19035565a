/* Memory shared with the daemon, and the way from a pointer to its region. */
#ifndef THAW_LIB_REGION_H
#define THAW_LIB_REGION_H

#include "lib/client/memory/heap.h"
#include "lib/client/memory/pages.h"

struct thaw_region {
    thaw_client *client;
    struct pages pages; /* of a device region, addresses that only name its bytes. The fd is -1 in a child process. */
    size_t size;
    uint32_t id;
    uint32_t kind; /* enum thaw_wire_region_kind */
    uint8_t device_uuid[16];
    int refusal;    /* of a device region, by the present connection's daemon */
    size_t users;   /* unanswered items, which may have to be sent again */
    bool inherited; /* an ancestor process's: unknown to our connection, and never written */
    struct heap heap;

    struct pool *pool; /* NULL: it is the caller's, and the rest is unused */
    struct link in_pool;
    size_t made_for;       /* the size of its first block */
    size_t brief_bytes;    /* in blocks that the library will soon free */
    size_t retired_blocks; /* freed, but never to be used again */
    bool is_spoiled;       /* nothing more is allocated from it */
    uintptr_t device_address;
    void *device_owner;
};

/* May wait. */
int thawlib_region_create(thaw_client *client, size_t size, thaw_region **region);
int thawlib_region_import(thaw_client *client, const struct thaw_device_memory *memory, thaw_region **region);

/* Nobody may be connecting, and no item may use it. The region is out of use before the lock is first let go, and the
 * daemon lets go of it soon. May wait. */
void thawlib_region_destroy(thaw_region *region);

/* The region that holds all of the range, inherited or not, or NULL. */
thaw_region *thawlib_region_holding(const thaw_client *client, const void *data, size_t size);

/* Refuses a range that begins in a device region. */
int thawlib_check_readable(const thaw_client *client, const void *data, size_t size);

/* Registers them all with a new connection. May wait. */
int thawlib_regions_restore(thaw_client *client);

void thawlib_regions_destroy(thaw_client *client);

static inline bool is_device_region(const thaw_region *region)
{
    return region->kind != THAW_WIRE_REGION_MEMFD;
}

static inline bool region_is_in_use(const thaw_region *region)
{
    return region->users > 0 && !region->inherited;
}

static inline bool region_holds(const thaw_region *region, const void *data, size_t size)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)region->pages.data;
    return offset <= region->size && size <= region->size - offset;
}

static inline struct thaw_wire_range region_range(const thaw_region *region, const void *data, size_t size)
{
    return (struct thaw_wire_range){ .region = region->id,
                                     .offset = (uintptr_t)data - (uintptr_t)region->pages.data,
                                     .size = size };
}

static inline thaw_region *block_region(const struct block *block)
{
    return CONTAINER_OF(block->heap, thaw_region, heap);
}

static inline struct thaw_wire_range block_range(const struct block *block, size_t size)
{
    return region_range(block_region(block), block->data, size);
}

#endif
