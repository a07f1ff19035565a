/* The files or memory that hold an array's stored chunks: one each, or many as in a shard or an HDF5 file. */
#ifndef THAW_LIB_CONTAINERS_H
#define THAW_LIB_CONTAINERS_H

#include "lib/client/link/state.h"

#define ABSENT UINT64_MAX

/* Tells a file from one that has replaced it. */
struct stamp {
    uint64_t size; /* or ABSENT */
    uint64_t inode, changed_at;
};

/* A path, or else memory, or else a descriptor. The last two need only the stamp's size. */
struct container {
    const char *path;
    const uint8_t *memory;
    int fd;
    struct stamp stamp;
};

/* Sets the stamps of containers that have paths, on several threads. A directory counts as absent. May wait. */
int thawlib_stamp_files(thaw_client *client, struct container *files, size_t count);

/* Joins reads that follow each other, and keeps a file open from one to the next. It is for one thread, without the
 * lock. Zero it first. */
struct fetcher {
    const struct container *container;
    int fd;
    uint64_t offset, size;
    uint8_t *to;
};

/* Reads now or later. THAW_E_AGAIN says that a file is no longer the one that was stamped. */
int thawlib_fetch(struct fetcher *fetcher, const struct container *container, uint64_t offset, uint64_t size,
                  uint8_t *to);

/* Reads what is left. It is needless after a failure. */
int thawlib_fetch_finish(struct fetcher *fetcher);

#endif
