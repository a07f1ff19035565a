#include "daemon/server/quota.h"

/* So that others cannot stop a user's work, it may use this part of its own limit even once the daemon's is reached. */
#define GUARANTEED_PART 16

#define QUOTA_NAMES(name, key, member) { "max-user-" key, "max-total-" key, member },
static const struct {
    const char *user_key, *total_key, *member;
} names[QUOTA_COUNT] = { QUOTA_LIST(QUOTA_NAMES) };

void quota_add(struct connection *connection, enum quota quota, uint64_t amount)
{
    connection->used[quota] += amount;
    connection->user->used[quota] += amount;
    connection->server->used[quota] += amount;
}

void quota_remove(struct connection *connection, enum quota quota, uint64_t amount)
{
    connection->used[quota] -= amount;
    connection->user->used[quota] -= amount;
    connection->server->used[quota] -= amount;
}

static bool passes(struct excess excess, uint64_t more)
{
    return excess.used > excess.limit || more > excess.limit - excess.used;
}

struct excess quota_excess(const struct user *user, enum quota quota, uint64_t more)
{
    const struct server *server = user->server;
    const struct server_limits *limits = &server->settings->limits;
    const struct excess own = { names[quota].user_key, limits->user[quota], user->used[quota] };
    const struct excess total = { names[quota].total_key, limits->total[quota], server->used[quota] };
    return passes(own, more) ? own : passes(total, more) ? total : (struct excess){ 0 };
}

bool quota_is_full(const struct user *user)
{
    const struct server *server = user->server;
    const struct server_limits *limits = &server->settings->limits;
    for (size_t i = FIRST_PAUSING_QUOTA; i < QUOTA_COUNT; i++) {
        const uint64_t limit = limits->user[i] < limits->total[i] ? limits->user[i] : limits->total[i];
        if (user->used[i] >= limit || (server->used[i] >= limits->total[i] && user->used[i] > limit / GUARANTEED_PART))
            return true;
    }
    return false;
}

json_t *quota_describe(const struct server *server)
{
    json_t *counts = json_object();
    for (size_t i = 0; i < QUOTA_COUNT; i++) {
        if (json_object_set_new(counts, names[i].member, json_integer((json_int_t)server->used[i])) != 0) {
            json_decref(counts);
            return NULL;
        }
    }
    return counts;
}
