#include "daemon/server/chore.h"

#include "lib/base/bytes.h"

/* Faulting in this much takes about as long as the trip to the pool and back. */
#define FEW_BYTES (128 * KIB)

static void on_loop(struct callback *callback)
{
    struct chore *chore = CONTAINER_OF(callback, struct chore, callback);
    lane_leave(&chore->ticket);
    chore->done(chore);
}

static void on_pool(struct callback *callback)
{
    struct chore *chore = CONTAINER_OF(callback, struct chore, callback);
    chore->run(chore);
    callback->call = on_loop;
    mailbox_post(&chore->ticket.user->server->mailbox, callback);
}

static void begin(struct ticket *ticket)
{
    struct chore *chore = CONTAINER_OF(ticket, struct chore, ticket);
    chore->callback.call = on_pool;
    thread_pool_run(&ticket->user->server->thread_pool, &chore->callback);
}

void chore_start(struct user *user, enum lane_id lane, struct chore *chore, chore_step *run, chore_step *done)
{
    chore->run = run;
    chore->done = done;
    lane_enter(user, lane, &chore->ticket, begin);
}

void chore_start_sized(struct user *user, struct chore *chore, uint64_t bytes, chore_step *run, chore_step *done)
{
    if (bytes > FEW_BYTES) {
        chore_start(user, LANE_MEMORY, chore, run, done);
        return;
    }
    run(chore);
    done(chore);
}

bool chore_withdraw(struct chore *chore)
{
    const bool waiting = chore->ticket.state == TICKET_WAITING;
    if (waiting)
        lane_leave(&chore->ticket);
    return waiting;
}
