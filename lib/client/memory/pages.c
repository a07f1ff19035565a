#include "lib/client/memory/pages.h"

#include "lib/client/link/crew.h"
#include "lib/client/link/transport.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

/* A step takes a millisecond or two. Far longer means that the kernel is compacting memory to find huge pages, and
 * then small ones are quicker, for a while. */
#define COLLAPSE_STEP (4 * MIB)
#define STALL (50 * MILLISECOND)
#define PAUSE_AFTER_STALL (2 * SECOND)

static _Atomic int64_t next_collapse;

/* Collapsing works even where shmem_enabled is "never". It needs one small page in each extent, and clears the rest. */
static void collapse_step(void *context, size_t index)
{
    const struct pages *pages = context;
    const int64_t begun = clock_now();
    const size_t start = index * COLLAPSE_STEP;
    const size_t end = min_u64(start + COLLAPSE_STEP, pages->size / HUGE_PAGE * HUGE_PAGE);
    if (begun < next_collapse)
        return;
    for (size_t at = start; at < end; at += HUGE_PAGE)
        if (pwrite(pages->fd, "", 1, (off_t)at) != 1)
            return;
    bool lacks_pages = madvise(pages->data + start, end - start, MADV_COLLAPSE) != 0 && errno != EAGAIN;
    if (lacks_pages || clock_now() - begun > STALL)
        next_collapse = clock_now() + PAUSE_AFTER_STALL;
}

/* Fills what collapsing has left. In steps, because some kernels answer a signal by undoing the whole call: under a
 * profiler's timer, one large call would never end. */
static int allocate(const struct pages *pages)
{
    for (size_t at = 0; at < pages->size;) {
        size_t step = min_u64(pages->size - at, HUGE_PAGE);
        if (fallocate(pages->fd, 0, (off_t)at, (off_t)step) == 0)
            at += step;
        else if (errno != EINTR)
            return FAIL_SYSTEM("cannot allocate %zu bytes of shared memory", pages->size);
    }
    return THAW_OK;
}

static rlim_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static int create_and_map(struct pages *pages)
{
    if (pages->size > soft_limit(RLIMIT_FSIZE))
        return FAIL(THAW_E_NO_MEMORY, "a region of %zu bytes exceeds this process's file size limit (ulimit -f)",
                    pages->size);
    pages->fd = memfd_create("thaw", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (pages->fd < 0 || ftruncate(pages->fd, (off_t)pages->size) != 0)
        return FAIL_SYSTEM("cannot create shared memory");
    if (fcntl(pages->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
        return FAIL_SYSTEM("cannot seal shared memory");
    const char *remark = soft_limit(RLIMIT_AS) != RLIM_INFINITY ? " in this process's address space (ulimit -v)" : "";
    pages->data = map_aligned(pages->fd, pages->size);
    return pages->data ? THAW_OK : FAIL_SYSTEM("cannot map %zu bytes of shared memory%s", pages->size, remark);
}

int thawlib_pages_make(thaw_client *client, struct pages *pages)
{
    int status = thawlib_check_memory(pages->size);
    if (status == THAW_OK)
        status = create_and_map(pages);
    if (status != THAW_OK)
        return status;
    thawlib_in_parallel(client, divide_up(pages->size / HUGE_PAGE * HUGE_PAGE, COLLAPSE_STEP), collapse_step, pages);
    thawlib_unlock(client);
    status = allocate(pages);
    thawlib_lock(client);
    return status;
}

void thawlib_pages_free(struct pages *pages)
{
    if (pages->data)
        munmap(pages->data, pages->size);
    if (pages->fd >= 0)
        close(pages->fd);
}

void thawlib_prefer_huge_pages(void *data, size_t size)
{
    size_t lead = -(uintptr_t)data % HUGE_PAGE;
    if (size >= lead + HUGE_PAGE)
        madvise((uint8_t *)data + lead, (size - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

int thawlib_check_memory(uint64_t size)
{
    uint64_t installed = (uint64_t)get_phys_pages() * (uint64_t)sysconf(_SC_PAGESIZE);
    if (size > installed)
        return FAIL(THAW_E_NO_MEMORY, "the call needs %" PRIu64 " bytes of memory, and this machine has %" PRIu64, size,
                    installed);
    return THAW_OK;
}
