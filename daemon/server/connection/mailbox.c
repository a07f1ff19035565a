#include "daemon/server/connection/mailbox.h"

#include "lib/base/bytes.h"

void mailbox_deliver(struct mailbox *mailbox)
{
    while (!STAILQ_EMPTY(&mailbox->from_loop)) {
        struct callback *callback = STAILQ_FIRST(&mailbox->from_loop);
        STAILQ_REMOVE_HEAD(&mailbox->from_loop, in_list);
        callback->call(callback);
    }
}

static void on_wake_up(uv_async_t *handle)
{
    struct mailbox *mailbox = CONTAINER_OF(handle, struct mailbox, wake_up);
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_CONCAT(&mailbox->from_loop, &mailbox->from_others);
    pthread_mutex_unlock(&mailbox->lock);
    mailbox_deliver(mailbox);
}

int mailbox_open(struct mailbox *mailbox, uv_loop_t *loop)
{
    *mailbox = (struct mailbox){ .loop_thread = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER };
    STAILQ_INIT(&mailbox->from_loop);
    STAILQ_INIT(&mailbox->from_others);
    return uv_async_init(loop, &mailbox->wake_up, on_wake_up);
}

void mailbox_post(struct mailbox *mailbox, struct callback *callback)
{
    if (pthread_equal(pthread_self(), mailbox->loop_thread)) {
        STAILQ_INSERT_TAIL(&mailbox->from_loop, callback, in_list);
        return;
    }
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_INSERT_TAIL(&mailbox->from_others, callback, in_list);
    pthread_mutex_unlock(&mailbox->lock);
    uv_async_send(&mailbox->wake_up);
}
