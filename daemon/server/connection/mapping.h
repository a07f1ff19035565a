/* A memfd in the daemon's address space. All the regions that one user makes of it share the mapping, and so its page
 * tables and its pins. */
#ifndef THAW_MAPPING_H
#define THAW_MAPPING_H

#include "daemon/server/connection/user.h"

struct mapping {
    struct memory memory; /* its base is NULL until mapping_fill has mapped it */
    struct guarded_range range;
    struct user *user;
    uint64_t inode;
    unsigned references;
    struct mapping *smaller; /* an earlier mapping of the same memfd, which a later region has outgrown */

    pthread_mutex_t filling; /* regions on several connections may be registered at once */
    uint64_t filled;
};

/* Finds or makes the mapping for a region of this size in this memfd, and takes a reference. A new one is not mapped
 * yet. Fails with THAW_E_NO_MEMORY, or with THAW_E_LIMIT if the memfd has too many outgrown mappings. */
enum thaw_status mapping_get(struct user *user, const struct stat *file, uint64_t size, struct mapping **mapping);

/* Any thread. Maps it if need be, and faults in every page, so that neither the loop nor an engine waits for one.
 * Returns 0 or an errno: ECANCELED if `cancelled` is set meanwhile, and EFAULT if it meets a hole. */
int mapping_fill(struct mapping *mapping, int fd, const atomic_bool *cancelled);

/* True if that was the last reference. The caller then calls mapping_destroy. */
bool mapping_unref(struct mapping *mapping);

/* Not on the loop, since it can take long. */
void mapping_destroy(struct mapping *mapping);

#endif
