#include "daemon/server/connection/mapping.h"

#include "lib/base/huge_pages.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The kernel holds the process's mapping lock while it fills or clears page tables, and a thread that allocates waits
 * for that lock. Steps keep each wait to about a millisecond, even in small pages. */
#define FILLING_STEP (2 * MIB)
#define CLEARING_STEP (32 * MIB)

/* Outgrown mappings of a memfd may add up to this many times its size. So what the daemon spends on page tables stays
 * in proportion to what the client spends on pages. */
#define MOST_OUTGROWN 8

static uint64_t key_of(uint64_t inode)
{
    return inode + 1; /* a key is not 0 */
}

/* A second mapping covers the whole memfd, so that only the memfd's growth can call for a third. */
enum thaw_status mapping_get(struct user *user, const struct stat *file, uint64_t size, struct mapping **mapping)
{
    const uint64_t key = key_of(file->st_ino);
    struct mapping *latest = thawlib_table_get(&user->mappings, key);
    if (latest && latest->memory.size >= size && !latest->range.has_holes) {
        latest->references++;
        *mapping = latest;
        return THAW_OK;
    }
    uint64_t outgrown = 0;
    for (const struct mapping *each = latest; each; each = each->smaller)
        outgrown += each->memory.size;
    if (outgrown / MOST_OUTGROWN > (uint64_t)file->st_size)
        return THAW_E_LIMIT;

    if (!thawlib_table_reserve(&user->mappings, 1) || !(*mapping = malloc(sizeof **mapping)))
        return THAW_E_NO_MEMORY;
    **mapping = (struct mapping){ .memory = { .size = latest ? (uint64_t)file->st_size : size, .pinnable = true },
                                  .user = user,
                                  .inode = file->st_ino,
                                  .references = 1,
                                  .smaller = thawlib_table_take(&user->mappings, key),
                                  .filling = PTHREAD_MUTEX_INITIALIZER };
    thawlib_table_put(&user->mappings, key, *mapping);
    return THAW_OK;
}

bool mapping_unref(struct mapping *mapping)
{
    if (--mapping->references > 0)
        return false;
    struct table *mappings = &mapping->user->mappings;
    struct mapping *latest = thawlib_table_take(mappings, key_of(mapping->inode)), **link = &latest;
    while (*link != mapping)
        link = &(*link)->smaller;
    *link = mapping->smaller;
    if (latest)
        thawlib_table_put(mappings, key_of(mapping->inode), latest);
    return true;
}

static int map(struct mapping *mapping, int fd)
{
    const uint64_t size = mapping->memory.size;
    uint8_t *base = map_aligned(fd, size);
    if (!base)
        return errno;
    madvise(base, size, MADV_DONTDUMP);
    mapping->range.base = base;
    mapping->range.size = size;
    const int error = hole_guard_add(&mapping->user->server->hole_guard, &mapping->range, fd);
    if (error == 0)
        mapping->memory.base = base;
    else
        munmap(base, size);
    return error;
}

/* Reading maps a memfd's pages for writing too, and many at a time. Other errors than a hole only leave pages to be
 * faulted in later. */
static int fill_step(struct mapping *mapping)
{
    const uint64_t size = min_u64(FILLING_STEP, mapping->memory.size - mapping->filled);
    if (madvise(mapping->memory.base + mapping->filled, size, MADV_POPULATE_READ) != 0 && errno == EFAULT)
        return EFAULT;
    mapping->filled += size;
    return 0;
}

int mapping_fill(struct mapping *mapping, int fd, const atomic_bool *cancelled)
{
    pthread_mutex_lock(&mapping->filling);
    int error = mapping->memory.base ? 0 : map(mapping, fd);
    while (error == 0 && mapping->filled < mapping->memory.size)
        error = *cancelled ? ECANCELED : fill_step(mapping);
    pthread_mutex_unlock(&mapping->filling);
    return error;
}

void mapping_destroy(struct mapping *mapping)
{
    if (mapping->memory.base) {
        memory_release_attachments(&mapping->memory);
        hole_guard_remove(&mapping->user->server->hole_guard, &mapping->range);
    }
    for (uint64_t done = 0; mapping->memory.base && done < mapping->memory.size; done += CLEARING_STEP)
        munmap(mapping->memory.base + done, min_u64(CLEARING_STEP, mapping->memory.size - done));
    pthread_mutex_destroy(&mapping->filling);
    free(mapping);
}
