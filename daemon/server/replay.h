/* Requests that were in flight when a daemon died. One of them may have killed it, so they are decoded one at a time,
 * and each client is told when its own begins: if the daemon dies again, the others know that they are innocent. */
#ifndef THAW_REPLAY_H
#define THAW_REPLAY_H

#include "daemon/server/admission.h"

struct replay {
    struct work work;
    struct ticket ticket;
    void (*complete)(struct operation *operation);
};

/* As work_submit, once its turn has come. */
void replay_submit(struct replay *replay, void (*complete)(struct operation *operation));

#endif
