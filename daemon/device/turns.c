#include "daemon/device/turns.h"

void turns_init(struct turns *turns)
{
    *turns = (struct turns){ .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };
}

static void announce_and_unlock(struct turns *turns)
{
    pthread_cond_broadcast(&turns->changed);
    pthread_mutex_unlock(&turns->lock);
}

bool turns_take_floor(struct turns *turns, const struct slice *slices, uint32_t count, bool holds_arena)
{
    bool taken = false;
    pthread_mutex_lock(&turns->lock);
    for (uint32_t due = 0;; pthread_cond_wait(&turns->changed, &turns->lock)) {
        while (due < count && (!slices[due].carry || slices[due].carry->settled == slices[due].ticket))
            due++;
        taken = due == count && !turns->floor_is_taken;
        if (taken || (holds_arena && turns->memory_is_wanted))
            break;
    }
    turns->floor_is_taken |= taken;
    pthread_mutex_unlock(&turns->lock);
    return taken;
}

bool turns_take_free_floor(struct turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    bool was_free = !turns->floor_is_taken;
    turns->floor_is_taken = true;
    pthread_mutex_unlock(&turns->lock);
    return was_free;
}

void turns_leave_floor(struct turns *turns)
{
    pthread_mutex_lock(&turns->lock);
    turns->floor_is_taken = false;
    announce_and_unlock(turns);
}

void turns_want_memory(struct turns *turns, bool wanted)
{
    pthread_mutex_lock(&turns->lock);
    turns->memory_is_wanted = wanted;
    announce_and_unlock(turns);
}

void turns_pass(struct turns *turns, struct carry *carry)
{
    pthread_mutex_lock(&turns->lock);
    carry->settled++;
    announce_and_unlock(turns);
}
