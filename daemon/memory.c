#include "daemon/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

/* Attachments are made seldom, so one lock serves all memory; finding one takes none. */
static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;

static struct attachment *find(struct memory *memory, const void *key)
{
    struct attachment *attachment = atomic_load(&memory->attachments);
    while (attachment && attachment->key != key)
        attachment = attachment->next;
    return attachment;
}

struct attachment *memory_attachment(struct memory *memory, const void *key, attachment_maker *make, void *context)
{
    struct attachment *attachment = find(memory, key);
    if (attachment)
        return attachment;
    pthread_mutex_lock(&making);
    attachment = find(memory, key);
    if (!attachment) {
        attachment = make(memory, context);
        if (attachment) {
            attachment->key = key;
            attachment->next = atomic_load(&memory->attachments);
            atomic_store(&memory->attachments, attachment);
        }
    }
    pthread_mutex_unlock(&making);
    return attachment;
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
