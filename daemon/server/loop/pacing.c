#include "daemon/server/loop/pacing.h"

#include "lib/base/clock.h"

#define ROUND_NS (500 * MICROSECOND) /* of the loop, for one user, while there are others */
#define MOST_DISCARDED 256

static bool is_shared(const struct server *server)
{
    return server->counts.users > 1;
}

static bool has_time(struct user *user)
{
    const int64_t allowed = (int64_t)(user->server->round - user->round) * ROUND_NS;
    user->loop_ns = user->loop_ns > allowed ? user->loop_ns - allowed : 0;
    user->round = user->server->round;
    return user->loop_ns < ROUND_NS;
}

static bool has_quota(const struct user *user)
{
    return user->discarded < MOST_DISCARDED && !quota_is_full(user);
}

void pacing_forget(struct connection *connection)
{
    if (connection->paused_in)
        TAILQ_REMOVE(connection->paused_in, connection, in_paused);
    connection->paused_in = NULL;
}

static void pause_for(struct connection *connection, enum pause_reason reason)
{
    struct user *user = connection->user;
    if (connection->paused_in == &user->paused[reason])
        return;
    pacing_forget(connection);
    connection->paused_in = &user->paused[reason];
    TAILQ_INSERT_TAIL(connection->paused_in, connection, in_paused);
    if (!user->has_paused)
        LIST_INSERT_HEAD(&user->server->users_with_paused, user, in_paused);
    user->has_paused = true;
}

/* A connection with nothing in flight may always send a small message, so no process is locked out by its user's
 * others, and the operator can always ask for the status. */
bool pacing_allows_reading(struct connection *connection)
{
    struct user *user = connection->user;
    const bool is_idle = connection->operations.count == 0 && transport_unsent(&connection->transport) == 0;
    if (user->discarded >= MOST_DISCARDED || (!is_idle && quota_is_full(user)))
        pause_for(connection, PAUSED_FOR_QUOTA);
    else if (!has_time(user))
        pause_for(connection, PAUSED_FOR_TIME);
    else
        return true;
    return false;
}

bool pacing_allows_allocating(const struct connection *connection)
{
    return has_quota(connection->user);
}

void pacing_await_quota(struct connection *connection)
{
    pause_for(connection, PAUSED_FOR_QUOTA);
}

int64_t pacing_clock(const struct server *server)
{
    return is_shared(server) ? clock_now() : 0;
}

void pacing_charge(struct user *user, int64_t *since)
{
    if (*since == 0)
        return;
    const int64_t now = clock_now();
    user->loop_ns += now - *since;
    *since = now;
}

static void resume_first(struct user *user, enum pause_reason reason, serve_function *serve_woken)
{
    struct connection *connection = TAILQ_FIRST(&user->paused[reason]);
    pacing_forget(connection);
    connection_wake(connection);
    serve_woken(user->server);
}

/* A connection that has to pause again goes to the back, and only once the user's time or quota is gone. */
static void resume(struct user *user, serve_function *serve_woken)
{
    while (!TAILQ_EMPTY(&user->paused[PAUSED_FOR_QUOTA]) && has_quota(user))
        resume_first(user, PAUSED_FOR_QUOTA, serve_woken);
    while (!TAILQ_EMPTY(&user->paused[PAUSED_FOR_TIME]) && has_time(user))
        resume_first(user, PAUSED_FOR_TIME, serve_woken);
}

/* Serving one user can free quota for another, so this looks at them only when all have been served. */
static bool prune_and_find_runnable(struct server *server)
{
    bool runnable = false;
    for (struct user *user = LIST_FIRST(&server->users_with_paused), *next = NULL; user; user = next) {
        next = LIST_NEXT(user, in_paused);
        const bool wants_time = !TAILQ_EMPTY(&user->paused[PAUSED_FOR_TIME]);
        const bool wants_quota = !TAILQ_EMPTY(&user->paused[PAUSED_FOR_QUOTA]);
        runnable |= wants_time || (wants_quota && has_quota(user));
        user->has_paused = wants_time || wants_quota;
        if (!user->has_paused)
            LIST_REMOVE(user, in_paused);
    }
    return runnable;
}

bool pacing_next_round(struct server *server, serve_function *serve_woken)
{
    server->round++;
    for (struct user *user = LIST_FIRST(&server->users_with_paused); user; user = LIST_NEXT(user, in_paused))
        resume(user, serve_woken);
    return prune_and_find_runnable(server);
}
