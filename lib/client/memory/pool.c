#include "lib/client/memory/pool.h"

#include <string.h>
#include <unistd.h>

#define FIRST_REGION_SIZE (64 * KIB)
#define LARGEST_GROWTH_SHIFT 12 /* 256 MiB */

/* A kept mapping fills many times faster than a fresh one, and the daemon may have pinned it. */
#define IDLE_BYTES_KEPT (128 * MIB)

static void mark_idle(struct pool *pool, thaw_region *region)
{
    bool worthless = region->inherited || region->size > IDLE_BYTES_KEPT;
    list_insert_after(worthless ? &pool->idle : pool->idle.previous, &region->idle);
    pool->idle_bytes += region->size;
}

static void mark_busy(struct pool *pool, thaw_region *region)
{
    if (list_is_empty(&region->idle))
        return;
    list_remove(&region->idle);
    pool->idle_bytes -= region->size;
}

/* Returns how many regions it gave back. */
static size_t trim_to(thaw_client *client, size_t idle_bytes)
{
    struct pool *pool = &client->pool;
    size_t count = 0;
    for (; !list_is_empty(&pool->idle) && !client->connecting; count++) {
        thaw_region *region = CONTAINER_OF(pool->idle.next, thaw_region, idle);
        if ((pool->idle_bytes <= idle_bytes && !region->inherited) || region_is_in_use(region))
            break;
        mark_busy(pool, region);
        if (!region->inherited) {
            pool->region_count--;
            pool->bytes -= region->size;
        }
        thawlib_region_destroy(region);
    }
    return count;
}

void thawlib_pool_trim(thaw_client *client)
{
    trim_to(client, IDLE_BYTES_KEPT);
}

bool thawlib_pool_give_way(thaw_client *client)
{
    return trim_to(client, 0) > 0;
}

/* Doubles the pool, except that one huge buffer does not make the next small region huge. */
static size_t growth(const struct pool *pool)
{
    uint64_t by_count = FIRST_REGION_SIZE << min_u64(pool->region_count, LARGEST_GROWTH_SHIFT);
    return max_u64(min_u64(pool->bytes, by_count), FIRST_REGION_SIZE);
}

static int grow(thaw_client *client, size_t needed, thaw_region **region)
{
    struct pool *pool = &client->pool;
    size_t size = max_u64(needed, growth(pool));
    int status = thawlib_region_create(client, size, true, region);
    if ((status == THAW_E_LIMIT || status == THAW_E_NO_MEMORY) && (thawlib_pool_give_way(client) || size > needed))
        status = thawlib_region_create(client, needed, true, region);
    if (status != THAW_OK)
        return status;
    pool->region_count++;
    pool->bytes += (*region)->size;
    mark_idle(pool, *region);
    return THAW_OK;
}

int thawlib_pool_alloc(thaw_client *client, size_t size, size_t alignment, struct block **block)
{
    size = max_u64(size, 1);
    struct block *found = thawlib_heap_find(&client->pool.heap, size, alignment);
    if (!found) {
        size_t padding = alignment > (size_t)sysconf(_SC_PAGESIZE) ? alignment : 0;
        thaw_region *region;
        int status = grow(client, size > SIZE_MAX - padding ? SIZE_MAX : size + padding, &region);
        if (status != THAW_OK)
            return status;
        found = region->span.first;
    }
    *block = thawlib_heap_take(found, size, alignment);
    if (!*block)
        return FAIL_NO_MEMORY();
    mark_busy(&client->pool, block_region(*block));
    return THAW_OK;
}

void thawlib_pool_free(thaw_client *client, struct block *block)
{
    if (!block)
        return;
    thaw_region *region = block_region(block);
    thawlib_heap_free(block);
    if (region->pooled && region->span.used_blocks == 0)
        mark_idle(&client->pool, region);
}

void thawlib_pool_disown(thaw_client *client)
{
    struct pool *pool = &client->pool;
    for (size_t i = 0; i < client->regions.count; i++)
        client->regions.by_address[i]->span.heap = NULL;
    memset(&pool->heap, 0, sizeof pool->heap);
    pool->region_count = pool->bytes = 0;
}
