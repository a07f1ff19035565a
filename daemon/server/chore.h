/* Work that would stall the loop, done on libuv's pool. */
#ifndef THAW_CHORE_H
#define THAW_CHORE_H

#include "daemon/server/server.h"

struct chore;
typedef void chore_step(struct chore *chore);

struct chore {
    uv_work_t work;
    chore_step *run, *done;
};

/* `run` is called on another thread, then `done` on the loop, which may free the chore. */
void chore_start(struct server *server, struct chore *chore, chore_step *run, chore_step *done);

/* The same for work in proportion to `bytes`, but if they are few, both are called before it returns. */
void chore_start_sized(struct server *server, struct chore *chore, uint64_t bytes, chore_step *run, chore_step *done);

#endif
