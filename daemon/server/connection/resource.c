#include "daemon/server/connection/resource.h"

#include <stdlib.h>

struct resource *resource_create(struct connection *owner, uint64_t size, void (*dispose)(struct resource *resource))
{
    struct resource *resource = calloc(1, sizeof *resource);
    if (!resource)
        return NULL;
    resource->memory = &resource->own_memory;
    resource->size = resource->own_memory.size = size;
    resource->owner = owner;
    resource->references = 1;
    resource->dispose = dispose;
    owner->references++;
    return resource;
}

void resource_free(struct resource *resource)
{
    connection_unref(resource->owner);
    free(resource);
}

void resource_unref(struct resource *resource)
{
    if (resource && --resource->references == 0)
        resource->dispose(resource);
}

void resource_check(const struct resource *resource)
{
    if (resource->mapping)
        hole_guard_check(&resource->owner->server->hole_guard, &resource->mapping->range);
}

static void drop_table(struct table *table)
{
    size_t cursor = 0;
    for (struct resource *each; (each = thawlib_table_next(table, &cursor));)
        resource_unref(each);
    thawlib_table_clear(table);
}

void resources_drop_all(struct connection *connection)
{
    drop_table(&connection->regions);
    drop_table(&connection->dictionaries);
}
