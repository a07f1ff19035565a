#include "lib/client/memory/pool.h"

#include "lib/client/link/crew.h"
#include "lib/client/link/transport.h"

#define SMALLEST_REGION (64 * KIB)
#define LARGEST_DOUBLING (32 * MIB)
#define LARGEST_GROWTH (256 * MIB)

/* Well within a socket's buffer, so that it takes one write. */
#define INLINE_LIMIT (64 * KIB)

enum {
    GROWTH_SHARE = 8,    /* a large pool grows by this part of itself, so that its regions stay few */
    SMALLEST_SHARE = 16, /* a block that lasts must not hold on to a region that was made for a far larger one */
    SIZE_STEPS = 8       /* to each doubling, so that a region also fits a next block that differs a little */
};

struct order {
    size_t size, alignment;
    enum lifetime lifetime;
};

void thawlib_pool_init(struct pool *pool, thaw_client *client, struct device_allocator *device, size_t kept_bytes)
{
    *pool = (struct pool){ .client = client, .device = device, .kept_bytes = kept_bytes };
    list_init(&pool->regions);
}

static bool is_idle(const thaw_region *region)
{
    return region->heap.used_blocks == region->retired_blocks && !region_is_in_use(region);
}

static void give_back(thaw_region *region)
{
    struct pool *pool = region->pool;
    void *owner = region->device_owner;
    list_remove(&region->in_pool);
    thawlib_region_destroy(region);
    if (pool->device) {
        thawlib_unlock(pool->client);
        pool->device->release(owner);
        thawlib_lock(pool->client);
    }
}

/* The next idle region to go, so that those that stay hold at most kept_bytes and none is below least_size. */
static thaw_region *find_surplus(struct pool *pool, size_t kept_bytes, size_t least_size)
{
    thaw_region *oldest = NULL;
    size_t idle_bytes = 0;
    EACH_IN_LIST (thaw_region, region, &pool->regions, in_pool) {
        if (!is_idle(region))
            continue;
        if (region->is_spoiled || region->retired_blocks > 0 || region->size > kept_bytes || region->size < least_size)
            return region;
        oldest = oldest ? oldest : region;
        idle_bytes += region->size;
    }
    return idle_bytes > kept_bytes ? oldest : NULL;
}

static bool trim_to(struct pool *pool, size_t kept_bytes, size_t least_size)
{
    bool any = false;
    for (thaw_region *region; !pool->client->connecting && (region = find_surplus(pool, kept_bytes, least_size));) {
        give_back(region);
        any = true;
    }
    return any;
}

size_t thawlib_pool_overhead(struct pool *pool)
{
    size_t overhead = 0;
    EACH_IN_LIST (thaw_region, region, &pool->regions, in_pool)
        overhead += region->heap.used_blocks > 0 ? region->size - region->brief_bytes : 0;
    return overhead;
}

size_t thawlib_pool_gaps(struct pool *pool, size_t largest_region)
{
    size_t gaps = 0;
    EACH_IN_LIST (thaw_region, region, &pool->regions, in_pool)
        gaps += region->brief_bytes > 0 && region->size <= largest_region ? region->size - region->brief_bytes : 0;
    return gaps;
}

bool thawlib_pool_trim(struct pool *pool)
{
    return trim_to(pool, pool->kept_bytes, 0);
}

bool thawlib_pool_give_way(struct pool *pool)
{
    return trim_to(pool, 0, 0);
}

void thawlib_pools_spoil(thaw_client *client)
{
    for (size_t i = 0; i < client->regions.count; i++)
        client->regions.by_address[i]->is_spoiled = true;
}

static bool suits(const thaw_region *region, const struct order *order)
{
    return !region->is_spoiled && region->refusal == THAW_OK &&
           (order->lifetime == BRIEF || region->made_for / SMALLEST_SHARE <= max_u64(order->size, SMALLEST_REGION));
}

/* The smallest, and of those the oldest, so that the same work finds the same warm memory. */
static bool is_better(const thaw_region *region, const thaw_region *other)
{
    return region->size != other->size ? region->size < other->size : region->id < other->id;
}

static struct block *find_room(struct pool *pool, const struct order *order)
{
    struct block *best = NULL;
    EACH_IN_LIST (thaw_region, region, &pool->regions, in_pool) {
        if (region->size < order->size || (best && !is_better(region, block_region(best))) || !suits(region, order))
            continue;
        struct block *found = thawlib_heap_find(&region->heap, order->size, order->alignment);
        best = found ? found : best;
    }
    return best;
}

/* Brief blocks say nothing of how many lasting ones are to come. */
static size_t bytes_to_grow_by(struct pool *pool, const struct order *order)
{
    const struct order lasting = { .size = order->size, .lifetime = LASTING };
    size_t bytes = 0;
    EACH_IN_LIST (thaw_region, region, &pool->regions, in_pool)
        if (suits(region, &lasting) && (order->lifetime == BRIEF || region->brief_bytes == 0))
            bytes += region->size;
    return bytes;
}

static size_t roomy_size(struct pool *pool, const struct order *order, size_t needed)
{
    const size_t suited = bytes_to_grow_by(pool, order);
    size_t growth = max_u64(min_u64(suited, min_u64(LARGEST_DOUBLING, pool->kept_bytes)),
                            min_u64(suited / GROWTH_SHARE, LARGEST_GROWTH));
    if (order->lifetime == BRIEF)
        growth = min_u64(growth, HUGE_PAGE);
    size_t size = max_u64(max_u64(needed, growth), SMALLEST_REGION);
    size_t step = ((size_t)1 << (63 - __builtin_clzll(size))) / SIZE_STEPS;
    if (size > pool->kept_bytes) /* there will be no next block */
        step = min_u64(step, HUGE_PAGE);
    return round_up(size, size > HUGE_PAGE / 2 ? max_u64(step, HUGE_PAGE) : step);
}

static int import_region(struct pool *pool, size_t size, thaw_region **region)
{
    struct device_allocation allocation;
    thawlib_unlock(pool->client);
    int status = pool->device->allocate(pool->device, size, &allocation);
    thawlib_lock(pool->client);
    if (status != THAW_OK)
        return status;
    status = thawlib_region_import(pool->client, &allocation.memory, region);
    close(allocation.memory.fd);
    if (status == THAW_OK) {
        (*region)->device_address = allocation.address;
        (*region)->device_owner = allocation.owner;
        return THAW_OK;
    }
    thawlib_unlock(pool->client);
    pool->device->release(allocation.owner);
    thawlib_lock(pool->client);
    return status;
}

static int make_region(struct pool *pool, size_t size, thaw_region **region)
{
    return pool->device ? import_region(pool, size, region) : thawlib_region_create(pool->client, size, region);
}

static int grow(struct pool *pool, const struct order *order, thaw_region **region)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), padding = order->alignment > page ? order->alignment : 0;
    const size_t needed = round_up(min_u64(order->size, PTRDIFF_MAX) + min_u64(padding, PTRDIFF_MAX / 2), page);
    /* Work that has outgrown its regions would otherwise keep them all. */
    if (needed >= HUGE_PAGE)
        trim_to(pool, SIZE_MAX, needed);
    const size_t size = roomy_size(pool, order, needed);
    int status = make_region(pool, size, region);
    if ((status == THAW_E_LIMIT || status == THAW_E_NO_MEMORY) && (thawlib_pool_give_way(pool) || size > needed))
        status = make_region(pool, needed, region);
    if (status != THAW_OK)
        return status;
    (*region)->pool = pool;
    (*region)->made_for = order->size;
    list_append(&pool->regions, &(*region)->in_pool);
    return THAW_OK;
}

static int await_device(struct pool *pool, struct block **block)
{
    thawlib_unlock(pool->client);
    int status = pool->device->synchronize(pool->device);
    thawlib_lock(pool->client);
    if (status != THAW_OK) {
        thawlib_pool_free(*block);
        *block = NULL;
    }
    return status;
}

static struct block *take(struct block *found, const struct order *order)
{
    struct block *block = thawlib_heap_take(found, order->size, order->alignment);
    if (block && order->lifetime == BRIEF) {
        block->is_brief = true;
        block_region(block)->brief_bytes += block->size;
    }
    return block;
}

int thawlib_pool_alloc(struct pool *pool, size_t size, size_t alignment, enum lifetime lifetime, struct block **block)
{
    const struct order order = { max_u64(size, 1), alignment, lifetime };
    struct block *found = find_room(pool, &order);
    *block = NULL;
    if (!found) {
        thaw_region *region;
        int status = grow(pool, &order, &region);
        if (status != THAW_OK)
            return status;
        found = region->heap.first;
    }
    *block = take(found, &order);
    if (!*block)
        return FAIL_NO_MEMORY();
    return pool->device ? await_device(pool, block) : THAW_OK;
}

struct block *thawlib_pool_reuse(struct pool *pool, size_t size)
{
    const struct order order = { size, HEAP_GRANULE, BRIEF };
    struct block *found = find_room(pool, &order);
    return found ? take(found, &order) : NULL;
}

void thawlib_pool_free(struct block *block)
{
    if (!block)
        return;
    thaw_region *region = block_region(block);
    region->brief_bytes -= block->is_brief ? block->size : 0;
    block->is_brief = false;
    thawlib_heap_free(block);
    if (region->pool && is_idle(region)) {
        list_remove(&region->in_pool);
        list_append(&region->pool->regions, &region->in_pool);
    }
}

uintptr_t thawlib_block_address(const struct block *block, const void *data)
{
    const thaw_region *region = block->heap ? block_region(block) : NULL;
    return region && is_device_region(region) ? region->device_address + region_range(region, data, 0).offset
                                              : (uintptr_t)data;
}

size_t thawlib_inline_limit(const thaw_client *client)
{
    return min_u64(INLINE_LIMIT, client->limits.max_message_size / 2);
}

int thawlib_place_input(thaw_client *client, const void *bytes, size_t size, size_t body_size,
                        struct placed_input *input)
{
    *input = (struct placed_input){ 0 };
    int status = thawlib_check_readable(client, bytes, size);
    if (status != THAW_OK)
        return status;
    const thaw_region *region = thawlib_region_holding(client, bytes, size);
    if (region && !region->inherited) {
        input->range = region_range(region, bytes, size);
        return THAW_OK;
    }
    if (size <= thawlib_inline_limit(client)) {
        input->range = (struct thaw_wire_range){ .region = THAW_WIRE_INLINE,
                                                 .offset = sizeof(struct thaw_wire_header) + body_size,
                                                 .size = size };
        input->inline_bytes = (struct iovec){ (void *)bytes, size };
        return THAW_OK;
    }
    status = thawlib_pool_alloc(client->pool, size, HEAP_GRANULE, BRIEF, &input->copy);
    if (status != THAW_OK)
        return status;
    input->range = block_range(input->copy, size);
    thawlib_copy(client, input->copy->data, bytes, size);
    return THAW_OK;
}
