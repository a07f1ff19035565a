#include "lib/client/link/recovery.h"

#include "lib/base/bytes.h"

#define SHORTEST_PAUSE MILLISECOND
#define LONGEST_PAUSE (100 * MILLISECOND)

enum {
    USUAL_TIMEOUT_MS = 5000,
    MOST_LOSSES = 8 /* of daemons under one request, whoever is to blame */
};

void thawlib_recovery_init(thaw_client *client)
{
    client->recovery = (struct recovery){ .timeout_ms = USUAL_TIMEOUT_MS };
    list_init(&client->recovery.held);
}

int thaw_set_recovery(thaw_client *client, int timeout_ms)
{
    if (!client)
        return FAIL_NULL_ARGUMENT();
    thawlib_lock(client);
    client->recovery.timeout_ms = timeout_ms;
    thawlib_unlock(client);
    return THAW_OK;
}

void thawlib_recovery_note_loss(thaw_client *client)
{
    struct recovery *recovery = &client->recovery;
    if (!client->connecting) /* or a daemon that only ever hangs up would be waited for without end */
        recovery->lost_at = recovery->next_attempt = clock_now();
    recovery->events++;
}

/* A socket that is just being made may not have its group yet. */
static bool may_come_back(int status)
{
    return status == THAW_E_NO_DAEMON || status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN ||
           status == THAW_E_TIMEOUT || status == THAW_E_PERMISSION;
}

bool thawlib_recovery_note_attempt(thaw_client *client, int status)
{
    struct recovery *recovery = &client->recovery;
    int64_t now = clock_now(), waited = now - recovery->lost_at;
    recovery->events++;
    recovery->next_attempt = now + (int64_t)min_u64(SHORTEST_PAUSE + waited / 8, LONGEST_PAUSE);
    return may_come_back(status) && recovery->lost_at != 0 &&
           (recovery->timeout_ms < 0 || waited < recovery->timeout_ms * MILLISECOND);
}

static bool daemon_runs_replays_alone(const thaw_client *client)
{
    return client->limits.features & THAW_WIRE_FEATURE_ALONE;
}

int thawlib_recovery_judge(thaw_client *client, struct request *request, enum ending ending)
{
    if (ending == ENDED_BY_FAULT || client->recovery.timeout_ms == 0)
        return THAW_E_DISCONNECTED;
    if (ending == ENDED_BY_CRASH) {
        /* One that was still waiting for its turn is not to blame. */
        if (request->alone && (request->started || !daemon_runs_replays_alone(client)))
            return THAW_E_CRASHED;
        request->alone = true;
    }
    request->started = false;
    client->recovery.lost_at = clock_now();
    return ++request->losses < MOST_LOSSES ? THAW_OK : THAW_E_DISCONNECTED;
}

uint16_t thawlib_recovery_flags(const thaw_client *client, const struct request *request, uint16_t type)
{
    return request->alone && type == THAW_WIRE_DECODE && daemon_runs_replays_alone(client) ? THAW_WIRE_ALONE : 0;
}

struct watch {
    condition *met;
    const void *context;
    uint64_t events;
};

static bool is_met_or_disturbed(const thaw_client *client, const void *context)
{
    const struct watch *watch = context;
    return watch->met(client, watch->context) || client->recovery.events != watch->events;
}

bool thawlib_wait_for_results(thaw_client *client, condition *met, const void *context, int64_t deadline)
{
    const struct recovery *recovery = &client->recovery;
    for (bool in_time = true; in_time && !met(client, context);) {
        if (awaits_next_daemon(client) && clock_now() >= recovery->next_attempt)
            thawlib_try_to_connect(client, &(int){ 0 });
        struct watch watch = { met, context, recovery->events };
        int64_t until =
            awaits_next_daemon(client) && recovery->next_attempt < deadline ? recovery->next_attempt : deadline;
        thawlib_wait_for_daemon(client, is_met_or_disturbed, &watch, until);
        in_time = deadline == NO_DEADLINE || clock_now() < deadline;
    }
    return met(client, context);
}
