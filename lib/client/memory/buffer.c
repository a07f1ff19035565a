#include "lib/client/memory/buffer.h"

#include "lib/client/link/arguments.h"
#include "lib/client/link/transport.h"

#include <inttypes.h>
#include <stdlib.h>

/* Memory is free only once the daemon has unmapped it too. But freeing must not hang on a daemon that is stuck. */
#define PATIENCE_FOR_UNMAPPING (100 * MILLISECOND)

struct block *thawlib_buffer_private(size_t size)
{
    struct block *block = malloc(sizeof *block + size);
    if (block)
        *block = (struct block){ .data = (uint8_t *)(block + 1), .size = size };
    return block;
}

void thawlib_blocks_free(struct block *block)
{
    for (struct block *next; block; block = next) {
        next = block->next_owned;
        block->next_owned = NULL;
        if (block->heap)
            thawlib_pool_free(block);
        else
            free(block);
    }
}

int thawlib_buffer_hand_out(thaw_client *client, struct block *block)
{
    block->forks = client->forks;
    if (thawlib_table_add(&client->buffers, (uintptr_t)block->data, block))
        return THAW_OK;
    thawlib_blocks_free(block);
    return FAIL_NO_MEMORY();
}

void thawlib_buffers_destroy(thaw_client *client)
{
    size_t cursor = 0;
    for (struct block *block; (block = thawlib_table_next(&client->buffers, &cursor));)
        if (!block->heap)
            free(block);
    thawlib_table_clear(&client->buffers);
}

int thaw_region_create(thaw_client *client, size_t size, thaw_region **region)
{
    if (!client || !region)
        return FAIL_NULL_ARGUMENT();
    *region = NULL;
    if (size == 0)
        return FAIL(THAW_E_INVALID, "a region cannot be empty");
    thawlib_lock(client);
    int status = thawlib_region_create(client, size, region);
    if (status == THAW_E_LIMIT && thawlib_pool_give_way(client->pool))
        status = thawlib_region_create(client, size, region);
    thawlib_unlock(client);
    return status;
}

int thaw_region_import(thaw_client *client, const struct thaw_device_memory *memory, thaw_region **region)
{
    if (!client || !memory || !region)
        return FAIL_NULL_ARGUMENT();
    *region = NULL;
    struct thaw_device_memory known;
    int status = thawlib_read_struct(&known, sizeof known, memory, memory->struct_size, "thaw_device_memory");
    if (status != THAW_OK)
        return status;
    if (known.reserved != 0)
        return FAIL(THAW_E_INVALID, "the reserved field is not zero");
    if (known.kind != THAW_MEMORY_OPAQUE_FD && known.kind != THAW_MEMORY_DMA_BUF)
        return FAIL(THAW_E_INVALID, "unknown kind of device memory %u", known.kind);
    if (known.size == 0 || known.size > PTRDIFF_MAX)
        return FAIL(THAW_E_INVALID, "a region cannot hold %" PRIu64 " bytes", known.size);
    thawlib_lock(client);
    status = thawlib_region_import(client, &known, region);
    thawlib_unlock(client);
    return status;
}

static int alloc_in_region(thaw_region *region, size_t size, size_t alignment, struct block **block)
{
    if (region->inherited)
        return FAIL(THAW_E_RANGE, "the region belongs to the parent process");
    struct block *found = thawlib_heap_find(&region->heap, size, alignment);
    if (!found)
        return FAIL(THAW_E_NO_MEMORY, "no room for %zu bytes is left in a region of %zu", size, region->size);
    *block = thawlib_heap_take(found, size, alignment);
    return *block ? THAW_OK : FAIL_NO_MEMORY();
}

int thaw_alloc(thaw_client *client, thaw_region *region, size_t size, size_t alignment, void **buffer)
{
    if (!client || !buffer)
        return FAIL_NULL_ARGUMENT();
    *buffer = NULL;
    if (alignment & (alignment - 1))
        return FAIL(THAW_E_INVALID, "the alignment %zu is not a power of two", alignment);
    if (region && region->client != client)
        return FAIL(THAW_E_INVALID, "the region belongs to another client");
    size = max_u64(size, 1);
    alignment = max_u64(alignment, HEAP_GRANULE);

    struct block *block;
    thawlib_lock(client);
    int status = region ? alloc_in_region(region, size, alignment, &block)
                        : thawlib_pool_alloc(client->pool, size, alignment, LASTING, &block);
    if (status == THAW_OK)
        status = thawlib_buffer_hand_out(client, block);
    if (status == THAW_OK)
        *buffer = block->data;
    thawlib_unlock(client);
    return status;
}

/* A fork does not copy shared memory, so a child's view of a block lasts only if nothing else is put there. */
static void retire(struct block *block)
{
    for (; block; block = block->next_owned)
        block_region(block)->retired_blocks++;
}

void thaw_free(thaw_client *client, void *buffer)
{
    if (!client || !buffer)
        return;
    thawlib_lock(client);
    struct block *block = thawlib_table_take(&client->buffers, (uintptr_t)buffer);
    struct pool *pool = block && block->heap ? block_region(block)->pool : NULL;
    if (pool && pool == client->pool && block->forks != client->forks)
        retire(block);
    else
        thawlib_blocks_free(block);
    if (thawlib_pool_trim(pool ? pool : client->pool))
        thawlib_await_notices(client, clock_now() + PATIENCE_FOR_UNMAPPING);
    thawlib_unlock(client);
}

int thaw_set_kept_memory(thaw_client *client, size_t size)
{
    if (!client)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(client);
    client->pool->kept_bytes = size;
    thawlib_pool_trim(client->pool);
    thawlib_unlock(client);
    return THAW_OK;
}
