/* Work that would stall the loop, done on the pool's threads. */
#ifndef THAW_CHORE_H
#define THAW_CHORE_H

#include "daemon/server/user.h"

struct chore;
typedef void chore_step(struct chore *chore);

struct chore {
    struct ticket ticket;
    struct callback callback;
    chore_step *run, *done;
};

/* `run` is called on another thread, then `done` on the loop, which may free the chore. */
void chore_start(struct user *user, enum lane_id lane, struct chore *chore, chore_step *run, chore_step *done);

/* The same for work on `bytes` of memory, but if they are few, both are called before it returns. */
void chore_start_sized(struct user *user, struct chore *chore, uint64_t bytes, chore_step *run, chore_step *done);

/* True if the chore was still waiting for a thread: then neither step is called. */
bool chore_withdraw(struct chore *chore);

#endif
