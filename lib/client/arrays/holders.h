/* A holder is a file, or memory, with an array's stored chunks: one, or many as in a shard or an HDF5 file. */
#ifndef THAW_LIB_HOLDERS_H
#define THAW_LIB_HOLDERS_H

#include "lib/client/link/state.h"

#define ABSENT UINT64_MAX

/* Tells a file from one that has replaced it. */
struct stamp {
    uint64_t size; /* or ABSENT */
    uint64_t inode, changed_at;
};

/* A path, or else memory, or else a descriptor. The last two need only the stamp's size. */
struct holder {
    const char *path;
    const uint8_t *memory;
    int fd;
    struct stamp stamp;
};

/* Sets the stamps of holders that have paths, on several threads. A directory counts as absent. May wait. */
int thawlib_stamp_files(thaw_client *client, struct holder *files, size_t count);

/* Joins reads that follow each other, and keeps a file open from one to the next. It is for one thread, without the
 * lock. Zero it first. */
struct fetcher {
    const struct holder *holder;
    int fd;
    uint64_t offset, size;
    uint8_t *to;
};

/* It may put the read off until a later call. THAW_E_AGAIN says that a file is no longer the one that was stamped. */
int thawlib_fetch(struct fetcher *fetcher, const struct holder *holder, uint64_t offset, uint64_t size, uint8_t *to);

/* Reads what is left, and closes the file. A fetch that fails has closed it already. */
int thawlib_fetch_finish(struct fetcher *fetcher);

#endif
