#include "daemon/server/connection/user.h"

#include "lib/base/bytes.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* So that others cannot stop a user's work, it may use this part of its own limit even once the daemon's is reached. */
#define GUARANTEED_PART 16

#define QUOTA_NAMES(name, key, member) { "max-user-" key, "max-total-" key, member },
static const struct {
    const char *user_key, *total_key, *member;
} names[QUOTA_COUNT] = { QUOTA_LIST(QUOTA_NAMES) };

struct closing {
    struct job job;
    struct user *user;
    int fd;
};

static struct user *create(struct server *server, uint32_t id)
{
    struct user *user = calloc(1, sizeof *user);
    if (!user)
        return NULL;
    user->server = server;
    user->id = id;
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        user->accounts[i].window_limit = server->settings->limits.user[QUOTA_WINDOW_BYTES];
    for (enum job_kind kind = 0; kind < JOB_KIND_COUNT; kind++)
        job_queue_init(&user->jobs[kind], &server->jobs, kind);
    for (size_t i = 0; i < PAUSE_REASON_COUNT; i++)
        TAILQ_INIT(&user->paused[i]);
    return user;
}

struct user *user_at(struct server *server, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return NULL;
    const uint64_t key = (uint64_t)peer.uid + 1;
    struct user *user = thawlib_table_get(&server->users, key);
    if (user)
        return user;
    user = create(server, peer.uid);
    if (user && thawlib_table_add(&server->users, key, user))
        return user;
    free(user);
    return NULL;
}

void users_free(struct server *server)
{
    size_t cursor = 0;
    for (struct user *each; (each = thawlib_table_next(&server->users, &cursor));) {
        thawlib_table_clear(&each->mappings);
        free(each);
    }
    thawlib_table_clear(&server->users);
}

static void close_fd(struct job *job)
{
    close(CONTAINER_OF(job, struct closing, job)->fd);
}

static void after_close(struct job *job)
{
    struct closing *closing = CONTAINER_OF(job, struct closing, job);
    closing->user->discarded--;
    free(closing);
}

void user_discard(struct user *user, int fd)
{
    struct closing *closing = malloc(sizeof *closing);
    if (!closing) {
        close(fd);
        return;
    }
    closing->user = user;
    closing->fd = fd;
    user->discarded++;
    job_start(&user->jobs[JOB_CLOSING], &closing->job, close_fd, after_close);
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
