/* A region or a dictionary. Its id holds one reference, and so does each request or stream that uses it. */
#ifndef THAW_RESOURCE_H
#define THAW_RESOURCE_H

#include "daemon/server/connection/connection.h"
#include "daemon/server/connection/mapping.h"

struct resource {
    struct memory *memory; /* its mapping's, or else its own */
    uint64_t size;         /* a mapping may be larger */
    struct connection *owner;
    unsigned references;
    uint64_t last_admission; /* that took a reference */

    struct mapping *mapping;  /* of a memfd */
    struct memory own_memory; /* of a dictionary, or of a region on a GPU, whose addresses the host must not touch */
    bool is_listed;
    LIST_ENTRY(resource) in_server;

    void (*dispose)(struct resource *resource); /* on the last reference; ends in resource_free */
    struct job disposal;
    struct operation *unregistering;
};

/* With one reference and no bytes yet. NULL without memory. */
struct resource *resource_create(struct connection *owner, uint64_t size, void (*dispose)(struct resource *resource));
void resource_free(struct resource *resource);

/* Ignores NULL. */
void resource_unref(struct resource *resource);

/* Before each use: looks for holes that the client has punched in a region. */
void resource_check(const struct resource *resource);

/* Whether holes were found. What was read or written there since then means nothing. */
static inline bool resource_has_holes(const struct resource *resource)
{
    return resource->mapping && resource->mapping->range.has_holes;
}

/* Forgets the ids of all its regions and dictionaries. */
void resources_drop_all(struct connection *connection);

#endif
