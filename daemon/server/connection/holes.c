#include "daemon/server/connection/holes.h"

#include "daemon/base/log.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPLACED_AT_ONCE (32 * MIB) /* large, since each costs mappings, of which a process has only so many */

enum {
    PERIOD_MS = 10,
    LOOP_SHARE = 20 /* counting pages takes at most one part in this many of the loop's time */
};

static uint64_t part_size(const struct guarded_range *range, uint64_t offset)
{
    return min_u64(REPLACED_AT_ONCE, range->size - offset);
}

/* The memory is mapped elsewhere first, because a MAP_FIXED that fails can leave nothing mapped at all. */
static bool replace_part(struct guarded_range *range, uint64_t offset)
{
    const uint64_t size = part_size(range, offset);
    if (!VECTOR_RESERVE(range->replaced, 1))
        return false;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    if (mremap(memory, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, range->base + offset) == MAP_FAILED) {
        munmap(memory, size);
        return false;
    }
    VECTOR_NEXT(range->replaced) = offset;
    return true;
}

static struct uffdio_range pages_of(const uint8_t *base, uint64_t size)
{
    return (struct uffdio_range){ (uintptr_t)base, round_up(size, (uint64_t)sysconf(_SC_PAGESIZE)) };
}

/* The thread that has stopped must go on, even if that means filling the hole after all. */
static void handle_fault(struct hole_guard *guard, uintptr_t address)
{
    struct guarded_range *range = LIST_FIRST(&guard->ranges);
    while (range && address - (uintptr_t)range->base >= pages_of(range->base, range->size).len)
        range = LIST_NEXT(range, in_guard);
    if (!range)
        return;
    range->has_holes = true;
    if (!atomic_exchange(&guard->alarm_is_posted, true))
        mailbox_post(guard->mailbox, &guard->alarm);

    const uint64_t offset = (address - (uintptr_t)range->base) / REPLACED_AT_ONCE * REPLACED_AT_ONCE;
    struct uffdio_range part = pages_of(range->base + offset, part_size(range, offset));
    if (!replace_part(range, offset))
        ioctl(guard->faults, UFFDIO_UNREGISTER, &part);
    ioctl(guard->faults, UFFDIO_WAKE, &part);
}

/* False if nothing is replaced any more. */
static bool empty_replaced_parts(struct hole_guard *guard)
{
    bool any = false;
    for (struct guarded_range *range = LIST_FIRST(&guard->ranges); range; range = LIST_NEXT(range, in_guard)) {
        for (uint32_t i = 0; i < range->replaced.count; i++)
            madvise(range->base + range->replaced.at[i], part_size(range, range->replaced.at[i]), MADV_DONTNEED);
        any |= range->replaced.count > 0;
    }
    return any;
}

static void *watch_faults(void *argument)
{
    struct hole_guard *guard = argument;
    struct pollfd watched[] = { { .fd = guard->stop, .events = POLLIN }, { .fd = guard->faults, .events = POLLIN } };
    for (bool any_replaced = false; watched->revents == 0;) {
        poll(watched, COUNT_OF(watched), any_replaced ? PERIOD_MS : -1);
        struct uffd_msg fault;
        const bool has_fault = read(guard->faults, &fault, sizeof fault) == sizeof fault;
        pthread_mutex_lock(&guard->lock);
        if (has_fault)
            handle_fault(guard, fault.arg.pagefault.address);
        any_replaced = empty_replaced_parts(guard);
        pthread_mutex_unlock(&guard->lock);
    }
    return NULL;
}

static void on_alarm(struct callback *callback)
{
    struct hole_guard *guard = CONTAINER_OF(callback, struct hole_guard, alarm);
    guard->alarm_is_posted = false;
    guard->inspect(guard);
}

static void close_descriptors(const struct hole_guard *guard)
{
    close(guard->faults);
    close(guard->stop);
}

/* Faults in user mode need no privilege. The kernel's own accesses to a hole, as in pinning, simply fail. */
static bool start_watching_faults(struct hole_guard *guard)
{
    struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_MISSING_SHMEM };
    guard->stop = eventfd(0, EFD_CLOEXEC);
    guard->faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (guard->stop >= 0 && guard->faults >= 0 && ioctl(guard->faults, UFFDIO_API, &api) == 0 &&
        (errno = pthread_create(&guard->thread, NULL, watch_faults, guard)) == 0)
        return true;
    log_line(LOG_LEVEL_DEBUG, "cannot use userfaultfd, so regions' pages are counted: %s", strerror(errno));
    close_descriptors(guard);
    return false;
}

void hole_guard_start(struct hole_guard *guard, uv_loop_t *loop, struct mailbox *mailbox,
                      void (*inspect)(struct hole_guard *guard))
{
    *guard = (struct hole_guard){
        .inspect = inspect, .mailbox = mailbox, .alarm.call = on_alarm, .lock = PTHREAD_MUTEX_INITIALIZER
    };
    uv_timer_init(loop, &guard->next_inspection);
    guard->method = start_watching_faults(guard) ? GUARD_BY_FAULTS : GUARD_BY_COUNTING;
}

void hole_guard_stop(struct hole_guard *guard)
{
    if (guard->method != GUARD_BY_FAULTS)
        return;
    eventfd_write(guard->stop, 1);
    pthread_join(guard->thread, NULL);
    close_descriptors(guard);
}

int hole_guard_add(struct hole_guard *guard, struct guarded_range *range, int fd)
{
    range->fd = -1;
    if (guard->method == GUARD_BY_COUNTING && (range->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return errno;
    if (guard->method != GUARD_BY_FAULTS)
        return 0;
    struct uffdio_register wanted = { pages_of(range->base, range->size), UFFDIO_REGISTER_MODE_MISSING, 0 };
    if (ioctl(guard->faults, UFFDIO_REGISTER, &wanted) != 0)
        return errno;
    pthread_mutex_lock(&guard->lock);
    LIST_INSERT_HEAD(&guard->ranges, range, in_guard);
    pthread_mutex_unlock(&guard->lock);
    return 0;
}

void hole_guard_remove(struct hole_guard *guard, struct guarded_range *range)
{
    if (guard->method == GUARD_BY_COUNTING)
        close(range->fd);
    if (guard->method != GUARD_BY_FAULTS)
        return;
    pthread_mutex_lock(&guard->lock);
    LIST_REMOVE(range, in_guard);
    pthread_mutex_unlock(&guard->lock);
    free(range->replaced.at);
}

/* A range that is still in use is checked again, which starts the timer again. */
static void on_inspection_due(uv_timer_t *timer)
{
    struct hole_guard *guard = CONTAINER_OF(timer, struct hole_guard, next_inspection);
    const int64_t began = clock_now();
    guard->inspect(guard);
    const uint64_t pause_ms = (uint64_t)((clock_now() - began) * LOOP_SHARE / MILLISECOND);
    if (uv_is_active((uv_handle_t *)timer) && pause_ms > PERIOD_MS)
        uv_timer_start(timer, on_inspection_due, pause_ms, 0);
}

void hole_guard_check(struct hole_guard *guard, struct guarded_range *range)
{
    if (guard->method != GUARD_BY_COUNTING || range->has_holes)
        return;
    struct stat file;
    range->has_holes = fstat(range->fd, &file) == 0 && is_sparse(&file);
    if (!uv_is_active((uv_handle_t *)&guard->next_inspection))
        uv_timer_start(&guard->next_inspection, on_inspection_due, PERIOD_MS, 0);
}
