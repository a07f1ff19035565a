/* Memory shared with the daemon, and the way from a pointer to its region. */
#ifndef THAW_LIB_REGION_H
#define THAW_LIB_REGION_H

#include "lib/client/decode/client.h"

struct thaw_region {
    thaw_client *client;
    uint8_t *data; /* of a device region, addresses that only name its bytes */
    size_t size, mapped_size;
    int fd; /* kept for the next connection; -1 in a child process */
    uint32_t id;
    uint32_t kind; /* enum thaw_wire_region_kind */
    uint8_t device_uuid[16];
    int refusal;    /* of a device region, by the present connection's daemon */
    size_t users;   /* unanswered items, which may have to be sent again */
    bool inherited; /* an ancestor process's: unknown to our connection, and never written */
    bool pooled;
    struct heap *own_heap; /* unless it is pooled */
    struct span span;
    struct link idle;
};

/* A pooled region's memory joins the pool's heap. May wait. */
int thawlib_region_create(thaw_client *client, size_t size, bool pooled, thaw_region **region);

/* May wait. */
int thawlib_region_import(thaw_client *client, const struct thaw_device_memory *memory, thaw_region **region);

/* Nobody may be connecting, and no item may use it. The region is out of use before the lock is first let go. May wait.
 */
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
    uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
    return offset <= region->size && size <= region->size - offset;
}

static inline struct thaw_wire_range region_range(const thaw_region *region, const void *data, size_t size)
{
    return (struct thaw_wire_range){ .region = region->id,
                                     .offset = (uintptr_t)data - (uintptr_t)region->data,
                                     .size = size };
}

#endif
