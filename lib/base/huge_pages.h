/* Mapping shared memory so that its huge pages stay whole, which the client and the daemon both have to do. */
#ifndef THAW_HUGE_PAGES_H
#define THAW_HUGE_PAGES_H

#include "lib/base/bytes.h"

#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

/* A huge page is mapped whole only at an address that is aligned as its offset is. NULL, with errno, on failure. */
static inline uint8_t *map_aligned(int fd, uint64_t size)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), length = round_up(size, page);
    const uint64_t slack = size >= HUGE_PAGE ? HUGE_PAGE - page : 0;
    uint8_t *space = mmap(NULL, length + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
        return NULL;
    const uint64_t before = slack > 0 ? -(uintptr_t)space % HUGE_PAGE : 0;
    uint8_t *base = space + before;
    if (mmap(base, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(space, length + slack);
        return NULL;
    }
    if (before > 0)
        munmap(space, before);
    if (before < slack)
        munmap(base + length, slack - before);
    return base;
}

#endif
