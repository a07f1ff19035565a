#include "lib/client/memory/region.h"

#include "lib/client/link/call.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The addresses cost no memory, and a stray access faults as it would through a device pointer. */
static int reserve_addresses(thaw_region *region, int fd)
{
    region->pages.fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (region->pages.fd < 0)
        return errno == EBADF ? FAIL(THAW_E_INVALID, "descriptor %d is not open", fd)
                              : FAIL_SYSTEM("cannot duplicate descriptor %d", fd);
    void *data = mmap(NULL, region->pages.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return FAIL_SYSTEM("cannot reserve addresses for %zu bytes of device memory", region->size);
    region->pages.data = data;
    return THAW_OK;
}

static void free_region(thaw_region *region)
{
    thawlib_heap_destroy(&region->heap);
    thawlib_pages_free(&region->pages);
    free(region);
}

static int register_region(thaw_region *region)
{
    struct thaw_wire_device_region body = { .region = {
                                                .id = region->id, .kind = region->kind, .size = region->size } };
    memcpy(body.device_uuid, region->device_uuid, sizeof body.device_uuid);
    struct call call = { CALL(THAW_WIRE_REGISTER_REGION, body), .fd = &region->pages.fd };
    if (!is_device_region(region)) {
        body.region.size = region->pages.size;
        call.body_size = sizeof body.region;
    } else if (!(region->client->limits.features & THAW_WIRE_FEATURE_DEVICE_REGIONS)) {
        return FAIL(THAW_E_UNSUPPORTED, "device regions are not supported by this version of the daemon");
    }
    return thawlib_call_to_create(region->client, &call);
}

/* How many regions start at or before the address. */
static size_t rank_of(const struct regions *regions, const void *data)
{
    size_t low = 0, high = regions->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)regions->by_address[middle]->pages.data <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

thaw_region *thawlib_region_holding(const thaw_client *client, const void *data, size_t size)
{
    size_t rank = rank_of(&client->regions, data);
    thaw_region *region = rank > 0 ? client->regions.by_address[rank - 1] : NULL;
    return region && region_holds(region, data, size) ? region : NULL;
}

int thawlib_check_readable(const thaw_client *client, const void *data, size_t size)
{
    const thaw_region *region = size > 0 ? thawlib_region_holding(client, data, 1) : NULL;
    return region && is_device_region(region) ? FAIL(THAW_E_INVALID, "a device region cannot hold input") : THAW_OK;
}

static bool put_to_use(thaw_region *region)
{
    struct regions *regions = &region->client->regions;
    if (regions->count == regions->capacity) {
        size_t capacity = max_u64(2 * regions->capacity, 8);
        thaw_region **grown = realloc((void *)regions->by_address, capacity * sizeof(thaw_region *));
        if (!grown)
            return false;
        regions->by_address = grown;
        regions->capacity = capacity;
    }
    if (!thawlib_heap_init(&region->heap, region->pages.data, region->size))
        return false;
    size_t rank = rank_of(regions, region->pages.data);
    for (size_t i = regions->count++; i > rank; i--)
        regions->by_address[i] = regions->by_address[i - 1];
    regions->by_address[rank] = region;
    return true;
}

static void take_out_of_use(thaw_region *region)
{
    struct regions *regions = &region->client->regions;
    for (size_t i = rank_of(regions, region->pages.data); i < regions->count; i++)
        regions->by_address[i - 1] = regions->by_address[i];
    regions->count--;
    for (const struct block *block = region->heap.first; block; block = block->after)
        if (block->used)
            thawlib_table_take(&region->client->buffers, (uintptr_t)block->data);
}

/* Giving pages back takes long enough to do it without the lock. */
static void release(thaw_region *region)
{
    thaw_client *client = region->client;
    thawlib_unlock(client);
    free_region(region);
    thawlib_lock(client);
}

static thaw_region *create_record(thaw_client *client, size_t size)
{
    thaw_region *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (thaw_region){ .client = client,
                           .pages = { .fd = -1, .size = round_up(size, (uint64_t)sysconf(_SC_PAGESIZE)) },
                           .size = size,
                           .id = next_id(&client->last_region_id) };
    return made;
}

/* Goes on from the status of making its memory, and releases it on failure. */
static int share(thaw_region *made, int status, thaw_region **region)
{
    if (status == THAW_OK) {
        status = register_region(made);
        /* The daemon may have refused just before it let go of regions that we had given up. Its answers to both may
         * have come together, so no notice need be left open. */
        if (status == THAW_E_LIMIT && !is_connector(made->client)) {
            thawlib_await_notices(made->client, NO_DEADLINE);
            status = register_region(made);
        }
    }
    if (status == THAW_OK && !put_to_use(made)) {
        thawlib_notify(made->client, THAW_WIRE_UNREGISTER_REGION, made->id);
        status = FAIL_NO_MEMORY();
    }
    if (status == THAW_OK)
        *region = made;
    else
        release(made);
    return status;
}

int thawlib_region_create(thaw_client *client, size_t size, thaw_region **region)
{
    int status = thawlib_ensure_connected(client);
    if (status != THAW_OK)
        return status;
    uint64_t limit = min_u64(client->limits.max_region_bytes, PTRDIFF_MAX);
    if (size > limit)
        return FAIL(THAW_E_LIMIT, "%zu bytes of shared memory exceed the daemon's limit of %" PRIu64, size, limit);
    thaw_region *made = create_record(client, size);
    if (!made)
        return FAIL_NO_MEMORY();
    return share(made, thawlib_pages_make(client, &made->pages), region);
}

int thawlib_region_import(thaw_client *client, const struct thaw_device_memory *memory, thaw_region **region)
{
    int status = thawlib_ensure_connected(client);
    if (status != THAW_OK)
        return status;
    thaw_region *made = create_record(client, memory->size);
    if (!made)
        return FAIL_NO_MEMORY();
    made->kind = memory->kind == THAW_MEMORY_DMA_BUF ? THAW_WIRE_REGION_DMA_BUF : THAW_WIRE_REGION_OPAQUE_FD;
    memcpy(made->device_uuid, memory->device_uuid, sizeof made->device_uuid);
    return share(made, reserve_addresses(made, memory->fd), region);
}

void thawlib_region_destroy(thaw_region *region)
{
    take_out_of_use(region);
    if (!region->inherited)
        thawlib_notify(region->client, THAW_WIRE_UNREGISTER_REGION, region->id);
    release(region);
}

/* A daemon that has come back without the GPU still serves everything else. */
static int restore(thaw_region *region)
{
    int status = register_region(region);
    bool refused = is_device_region(region) && region->client->connection.epoch != 0;
    region->refusal = refused ? status : THAW_OK;
    return refused ? THAW_OK : status;
}

int thawlib_regions_restore(thaw_client *client)
{
    int status = THAW_OK;
    for (size_t i = 0; i < client->regions.count && status == THAW_OK; i++)
        if (!client->regions.by_address[i]->inherited)
            status = restore(client->regions.by_address[i]);
    return status;
}

void thawlib_regions_destroy(thaw_client *client)
{
    for (size_t i = 0; i < client->regions.count; i++)
        free_region(client->regions.by_address[i]);
    free((void *)client->regions.by_address);
}

void *thaw_region_data(const thaw_region *region)
{
    return region ? region->pages.data : NULL;
}

size_t thaw_region_size(const thaw_region *region)
{
    return region ? region->size : 0;
}

static bool is_unused(const thaw_client *client, const void *region)
{
    (void)client;
    return !region_is_in_use(region);
}

void thaw_region_destroy(thaw_region *region)
{
    if (!region)
        return;
    thaw_client *client = region->client;
    thawlib_lock(client);
    thawlib_wait_for_results(client, is_unused, region, NO_DEADLINE);
    thawlib_await_connector(client);
    thawlib_region_destroy(region);
    thawlib_await_notices(client, NO_DEADLINE);
    thawlib_unlock(client);
}
