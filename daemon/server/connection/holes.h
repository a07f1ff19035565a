/* Keeps clients from making the daemon pay for their memory.
 *
 * A page of a memfd is charged to whoever first touches it, for as long as the memfd lasts. A client can punch holes in
 * a region at any time, and the only seal against that would also keep a restarted daemon from mapping it.
 *
 * So with userfaultfd(2), a thread that touches a hole stops. The guard's thread then puts private memory there, which
 * it empties again and again until the work is cancelled, and the memfd gains no page. Containers often forbid that
 * call. There the guard counts the memfd's pages before each use, and every few milliseconds during it. */
#ifndef THAW_HOLES_H
#define THAW_HOLES_H

#include "daemon/base/vector.h"
#include "daemon/server/connection/mailbox.h"

#include <stdatomic.h>
#include <sys/stat.h>

/* A mapped memfd. */
struct guarded_range {
    uint8_t *base;
    uint64_t size;
    atomic_bool has_holes; /* once set, what is read or written there means nothing */

    /* The guard's own. */
    int fd;                    /* where it counts pages; else -1 */
    VECTOR(uint64_t) replaced; /* the offsets at which it has put private memory */
    LIST_ENTRY(guarded_range) in_guard;
};

enum guard_method {
    GUARD_OFF,
    GUARD_BY_FAULTS,
    GUARD_BY_COUNTING
};

/* All zero is off. */
struct hole_guard {
    enum guard_method method;
    void (*inspect)(struct hole_guard *guard);
    uv_timer_t next_inspection;

    struct mailbox *mailbox;
    struct callback alarm;
    atomic_bool alarm_is_posted;
    int faults, stop; /* a userfaultfd and an eventfd */
    pthread_t thread;
    pthread_mutex_t lock; /* over the list, and over what its ranges have had replaced */
    LIST_HEAD(, guarded_range) ranges;
};

/* `inspect` is called on the loop when some range may have holes. It is to call hole_guard_check for each that is in
 * use, and to cancel the work on those that have holes. */
void hole_guard_start(struct hole_guard *guard, uv_loop_t *loop, struct mailbox *mailbox,
                      void (*inspect)(struct hole_guard *guard));

/* Once it has no ranges. */
void hole_guard_stop(struct hole_guard *guard);

/* Any thread. The range's base and size are set, the rest is zero, and nothing has touched it yet. The descriptor stays
 * the caller's. Returns 0, or an errno if the range was not added. */
int hole_guard_add(struct hole_guard *guard, struct guarded_range *range, int fd);

/* Any thread, before the range is unmapped. */
void hole_guard_remove(struct hole_guard *guard, struct guarded_range *range);

/* On the loop, before each use. It may set has_holes. */
void hole_guard_check(struct hole_guard *guard, struct guarded_range *range);

static inline bool is_sparse(const struct stat *file)
{
    return file->st_blocks * S_BLKSIZE < file->st_size;
}

#endif
