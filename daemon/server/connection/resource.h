/* A region or a dictionary. Its id holds one reference, and so does each request or stream that uses it. */
#ifndef THAW_RESOURCE_H
#define THAW_RESOURCE_H

#include "daemon/server/connection/connection.h"

struct resource {
    struct memory memory;
    struct connection *owner;
    unsigned references;
    uint64_t last_admission; /* that took a reference */
    uint64_t inode;          /* of a region: one memfd may be registered twice */
    bool on_device;          /* a region whose addresses the host must not touch */

    void (*dispose)(struct resource *resource); /* on the last reference; ends in resource_free */
    struct job disposal;
    struct operation *unregistering;
};

/* With one reference and no bytes yet. NULL without memory. */
struct resource *resource_create(struct connection *owner, uint64_t size, void (*dispose)(struct resource *resource));
void resource_free(struct resource *resource);

/* Ignores NULL. */
void resource_unref(struct resource *resource);

/* Forgets the ids of all its regions and dictionaries. */
void resources_drop_all(struct connection *connection);

#endif
