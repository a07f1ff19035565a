/* The order among a device's batches.
 *
 * A batch may resume once the slice before each of its own has settled. It then takes the floor, which one batch has
 * at a time. Only that batch changes resident memory, and only it may wait for device memory. While it does, batches
 * that wait for their turn give their arenas up, so nobody waits in a circle. */
#ifndef THAW_TURNS_H
#define THAW_TURNS_H

#include "daemon/formats/planner.h"

#include <pthread.h>

struct turns {
    pthread_mutex_t lock; /* also over every carry's count of settled slices */
    pthread_cond_t changed;
    bool floor_is_taken, memory_is_wanted;
};

void turns_init(struct turns *turns);

/* Waits for the slices' turn, and takes the floor. False, without the floor, if the caller holds an arena that it
 * must give up first. */
bool turns_take_floor(struct turns *turns, const struct slice *slices, uint32_t count, bool holds_arena);
bool turns_take_free_floor(struct turns *turns);
void turns_leave_floor(struct turns *turns);

void turns_want_memory(struct turns *turns, bool wanted);

/* One more of the carry's slices has settled. */
void turns_pass(struct turns *turns, struct carry *carry);

#endif
