#include "daemon/base/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

/* An attachment that some thread is making. That can take seconds, and holds up only those who want the same one. */
struct pending {
    const struct memory *memory;
    const void *key;
    struct pending *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pending_ended = PTHREAD_COND_INITIALIZER;
static struct pending *all_pending;

static struct pending **link_to_pending(const struct memory *memory, const void *key)
{
    struct pending **link = &all_pending;
    while (*link && ((*link)->memory != memory || (*link)->key != key))
        link = &(*link)->next;
    return link;
}

static struct attachment *find(struct memory *memory, const void *key)
{
    struct attachment *attachment = atomic_load(&memory->attachments);
    while (attachment && attachment->key != key)
        attachment = attachment->next;
    return attachment;
}

__attribute__((noinline)) static struct attachment *make_once(struct memory *memory, const void *key,
                                                              attachment_maker *make, void *context)
{
    struct pending pending = { memory, key, NULL };
    pthread_mutex_lock(&lock);
    while (*link_to_pending(memory, key))
        pthread_cond_wait(&pending_ended, &lock);
    *link_to_pending(memory, key) = &pending;
    pthread_mutex_unlock(&lock);

    struct attachment *attachment = find(memory, key);
    struct attachment *made = attachment ? NULL : make(memory, context);

    pthread_mutex_lock(&lock);
    if (made) {
        made->key = key;
        made->next = atomic_load(&memory->attachments);
        atomic_store(&memory->attachments, made);
    }
    *link_to_pending(memory, key) = pending.next;
    pthread_cond_broadcast(&pending_ended);
    pthread_mutex_unlock(&lock);
    return made ? made : attachment;
}

struct attachment *memory_attachment(struct memory *memory, const void *key, attachment_maker *make, void *context)
{
    struct attachment *attachment = find(memory, key);
    return attachment ? attachment : make_once(memory, key, make, context);
}

void memory_release_attachments(struct memory *memory)
{
    struct attachment *attachment = atomic_exchange(&memory->attachments, NULL);
    while (attachment) {
        struct attachment *next = attachment->next;
        attachment->release(attachment);
        attachment = next;
    }
}
