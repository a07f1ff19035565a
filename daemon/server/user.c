#include "daemon/server/user.h"

#include "daemon/server/chore.h"
#include "lib/base/bytes.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct closing {
    struct chore chore;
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
    for (size_t i = 0; i < LANE_COUNT; i++)
        TAILQ_INIT(&user->lines[i].waiting);
    for (size_t i = 0; i < WAIT_REASON_COUNT; i++)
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
    for (struct user *each; (each = thawlib_table_next(&server->users, &cursor));)
        free(each);
    thawlib_table_clear(&server->users);
}

static void close_fd(struct chore *chore)
{
    close(CONTAINER_OF(chore, struct closing, chore)->fd);
}

static void after_close(struct chore *chore)
{
    chore->ticket.user->discarded--;
    free(CONTAINER_OF(chore, struct closing, chore));
}

void user_discard(struct user *user, int fd)
{
    struct closing *closing = malloc(sizeof *closing);
    if (!closing) {
        close(fd);
        return;
    }
    closing->fd = fd;
    user->discarded++;
    chore_start(user, LANE_CLOSING, &closing->chore, close_fd, after_close);
}
