/* How any thread has a function called on the event loop. */
#ifndef THAW_MAILBOX_H
#define THAW_MAILBOX_H

#include <pthread.h>
#include <sys/queue.h>
#include <uv.h>

/* It lies inside whatever it is about. */
struct callback {
    void (*call)(struct callback *callback);
    STAILQ_ENTRY(callback) in_list;
};

STAILQ_HEAD(callback_list, callback);

struct mailbox {
    pthread_t loop_thread;
    struct callback_list from_loop; /* needs neither the lock nor a wake-up */
    pthread_mutex_t lock;
    struct callback_list from_others;
    uv_async_t wake_up;
};

/* Returns 0 or libuv's error. The mailbox must outlast every thread that posts to it. */
int mailbox_open(struct mailbox *mailbox, uv_loop_t *loop);

/* From any thread. The call is never made from inside this one. */
void mailbox_post(struct mailbox *mailbox, struct callback *callback);

/* Calls what has arrived, and what that posts in turn. */
void mailbox_deliver(struct mailbox *mailbox);

#endif
