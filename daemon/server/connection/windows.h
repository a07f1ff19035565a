/* The memory that frames hold while they are decoded, shared out within max-user-window-bytes and
 * max-total-window-bytes.
 *
 * A frame's header claims the most that it may come to hold, and it grows towards that as it is decoded. Two frames
 * that each fit alone could grow until neither can finish. So this is the banker's algorithm: work may grow only if it
 * could then still reach its claim, once those that can finish before it have finished. Otherwise it waits. A small
 * file that merely claims much never grows enough to be in anyone's way, and so never waits.
 *
 * A stream that has stood still for stall-time is not expected to finish. Work that cannot reach its claim without it
 * has nothing to wait for. It goes ahead, and a stream that then really passes a limit fails. */
#ifndef THAW_WINDOWS_H
#define THAW_WINDOWS_H

#include "daemon/server/connection/connection.h"

/* Of one stream, or of one request's items. Zero it, and set its owner. */
struct window {
    struct connection *owner;
    void (*resume)(struct window *window); /* when its wait is over */

    uint64_t held;     /* by a stream between its feeds; this is what the quota counts */
    uint64_t reserved; /* the same, with what the work under way may add */
    uint64_t wanted;   /* what it waits to reserve */
    uint64_t claim;
    int64_t progress_at;
    bool is_listed, is_waiting, is_busy;
    bool is_granted;    /* what it has reserved was found to fit */
    bool waits_no_more; /* it has waited in vain, and would do so again for each feed of this frame */
    LIST_ENTRY(window) in_user, in_server;
    TAILQ_ENTRY(window) in_waiting;
};

/* Before work that may add `growth` to what it holds, on the way to `claim`. False if the work has to wait for
 * `resume`. */
bool window_reserve(struct window *window, uint64_t growth, uint64_t claim);

/* Ends the wait without calling `resume`. */
void window_stop_waiting(struct window *window);

/* After that work. False if the stream has passed a limit: it must then end, and counts as holding nothing. */
bool window_settle(struct window *window, uint64_t held, uint64_t claim, bool made_progress);

/* Once it holds nothing. It can then be used again, or freed. */
void window_release(struct window *window);

#endif
