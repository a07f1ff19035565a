#include "daemon/server/chore.h"

#include "lib/common/bytes.h"

/* Faulting in this much takes about as long as the trip to the pool and back. */
#define FEW_BYTES (128 * KIB)

static void on_pool(uv_work_t *work)
{
    struct chore *chore = CONTAINER_OF(work, struct chore, work);
    chore->run(chore);
}

static void on_loop(uv_work_t *work, int status)
{
    (void)status;
    struct server *server = work->loop->data;
    struct chore *chore = CONTAINER_OF(work, struct chore, work);
    server->counts.chores--;
    chore->done(chore);
}

void chore_start(struct server *server, struct chore *chore, chore_step *run, chore_step *done)
{
    chore->run = run;
    chore->done = done;
    server->counts.chores++;
    uv_queue_work(&server->loop, &chore->work, on_pool, on_loop);
}

void chore_start_sized(struct server *server, struct chore *chore, uint64_t bytes, chore_step *run, chore_step *done)
{
    if (bytes > FEW_BYTES) {
        chore_start(server, chore, run, done);
        return;
    }
    run(chore);
    done(chore);
}
