#include "daemon/server/loop/listener.h"

#include "daemon/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define SYSTEM_DIRECTORY "/run/thaw"
#define SYSTEM_SOCKET SYSTEM_DIRECTORY "/thaw.sock"
#define SYSTEM_GROUP "thaw"
#define NO_GROUP ((gid_t)-1)
#define DRAFT_SUFFIX ".new"
#define LOCK_SUFFIX ".lock"
#define OFFERED S_ISVTX /* in the mode of a socket whose daemon is stopping; the kernel gives it no meaning there */

enum {
    LONGEST_PATH = sizeof((struct sockaddr_un *)NULL)->sun_path - sizeof DRAFT_SUFFIX,
    LOCK_ATTEMPTS = 5000,
    LOCK_PAUSE_MICROSECONDS = 1000,
    TAKEOVER_ATTEMPTS = 20,
    TAKEOVER_PAUSE_MICROSECONDS = 25000
};

/* Held while a daemon looks at the socket's path and changes it. */
struct path_lock {
    char path[LONGEST_PATH + sizeof LOCK_SUFFIX];
    int fd;
};

struct access {
    gid_t group;
    unsigned mode;
};

static enum listen_outcome fail(const char *action, const char *path)
{
    log_line(LOG_LEVEL_ERROR, "cannot %s %s: %s", action, path, strerror(errno));
    return LISTEN_FAILED;
}

static struct sockaddr_un address_of(const char *path, const char *suffix)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s%s", path, suffix);
    return address;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Its holder removes the file before letting go, so a lock on a removed file counts for nothing. */
static bool take_lock(struct path_lock *lock, const char *socket_path)
{
    snprintf(lock->path, sizeof lock->path, "%s" LOCK_SUFFIX, socket_path);
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        lock->fd = open(lock->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        struct stat file;
        if (lock->fd < 0 ||
            (flock(lock->fd, LOCK_EX | LOCK_NB) == 0 && fstat(lock->fd, &file) == 0 && file.st_nlink > 0))
            return lock->fd >= 0;
        close(lock->fd);
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    errno = EBUSY;
    return false;
}

static void release_lock(const struct path_lock *lock)
{
    unlink(lock->path);
    close(lock->fd);
}

/* LISTEN_READY if nothing is there but a socket that is offered, or that nobody listens on. */
static enum listen_outcome examine(const struct sockaddr_un *address)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return errno == ENOENT ? LISTEN_READY : fail("examine", path);
    if (!S_ISSOCK(file.st_mode)) {
        log_line(LOG_LEVEL_ERROR, "%s exists and is not a socket", path);
        return LISTEN_FAILED;
    }
    if (file.st_mode & OFFERED)
        return LISTEN_READY;

    const int probe = new_socket();
    if (probe < 0)
        return fail("examine", path);
    enum listen_outcome outcome = LISTEN_TAKEN;
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 && errno != EAGAIN)
        outcome = errno == ECONNREFUSED || errno == ENOENT ? LISTEN_READY : fail("examine", path);
    close(probe);
    return outcome;
}

/* Listens under another name first, so that whoever sees the path can connect to it. */
static enum listen_outcome publish(struct listener *listener, const char *path, struct access access)
{
    const struct sockaddr_un final = address_of(path, "");
    const struct sockaddr_un draft = address_of(path, DRAFT_SUFFIX);
    enum listen_outcome outcome = examine(&final);
    if (outcome != LISTEN_READY)
        return outcome;
    if (examine(&draft) == LISTEN_READY)
        unlink(draft.sun_path);

    listener->fd = new_socket();
    if (listener->fd < 0 || bind(listener->fd, (const struct sockaddr *)&draft, sizeof draft) != 0)
        return fail("bind", draft.sun_path);
    if ((access.group != NO_GROUP && lchown(draft.sun_path, (uid_t)-1, access.group) != 0) ||
        chmod(draft.sun_path, access.mode) != 0 || lstat(draft.sun_path, &listener->file) != 0 ||
        listen(listener->fd, SOMAXCONN) != 0 || rename(draft.sun_path, path) != 0) {
        outcome = fail("listen on", path);
        unlink(draft.sun_path);
        return outcome;
    }
    listener->path = path;
    return LISTEN_READY;
}

static enum listen_outcome create(struct listener *listener, const char *path, struct access access)
{
    if (strlen(path) > LONGEST_PATH) {
        log_line(LOG_LEVEL_ERROR, "the socket's path is longer than %d bytes: %s", LONGEST_PATH, path);
        return LISTEN_FAILED;
    }
    struct path_lock lock;
    if (!take_lock(&lock, path))
        return fail("lock", lock.path);
    const enum listen_outcome outcome = publish(listener, path, access);
    release_lock(&lock);
    return outcome;
}

static enum listen_outcome inherit(struct listener *listener, int count)
{
    if (count != 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0) {
        log_line(LOG_LEVEL_ERROR, "socket activation must pass exactly one listening Unix stream socket");
        return LISTEN_FAILED;
    }
    listener->fd = SD_LISTEN_FDS_START;
    return LISTEN_READY;
}

static gid_t find_group(const char *name)
{
    const struct group *group = getgrnam(name);
    if (group)
        return group->gr_gid;
    char *end = NULL;
    const unsigned long number = strtoul(name, &end, 10);
    return *end || number >= NO_GROUP ? NO_GROUP : (gid_t)number;
}

/* The system's socket, when root makes it, is the same as the one that systemd makes. */
static bool choose_access(const struct server_settings *settings, const char *path, struct access *access)
{
    *access = (struct access){ NO_GROUP, settings->socket_mode };
    if (settings->socket_group) {
        access->group = find_group(settings->socket_group);
        if (access->group == NO_GROUP) {
            log_line(LOG_LEVEL_ERROR, "socket-group: there is no group \"%s\"", settings->socket_group);
            return false;
        }
    } else if (access->mode == SOCKET_MODE_UNSET && geteuid() == 0 && strcmp(path, SYSTEM_SOCKET) == 0) {
        access->group = find_group(SYSTEM_GROUP);
    }
    if (access->mode == SOCKET_MODE_UNSET)
        access->mode = access->group == NO_GROUP ? 0600 : 0660;
    return true;
}

enum listen_outcome listener_open(struct listener *listener, const struct server_settings *settings)
{
    *listener = (struct listener){ .fd = -1 };
    const int inherited = sd_listen_fds(1);
    if (inherited != 0)
        return inherit(listener, inherited);

    const char *path = settings->socket ? settings->socket : SYSTEM_SOCKET;
    if (!settings->socket && mkdir(SYSTEM_DIRECTORY, 0755) != 0 && errno != EEXIST)
        return fail("create", SYSTEM_DIRECTORY);
    struct access access;
    if (!choose_access(settings, path, &access))
        return LISTEN_FAILED;
    /* A daemon that has only just been signalled may not have offered the path yet. */
    enum listen_outcome outcome = create(listener, path, access);
    for (int attempt = 1; outcome == LISTEN_TAKEN && !settings->on_demand && attempt < TAKEOVER_ATTEMPTS; attempt++) {
        usleep(TAKEOVER_PAUSE_MICROSECONDS);
        outcome = create(listener, path, access);
    }
    if (outcome == LISTEN_TAKEN && !settings->on_demand)
        log_line(LOG_LEVEL_ERROR, "another daemon is listening on %s", path);
    return outcome;
}

static bool has_path(const struct listener *listener, struct stat *file)
{
    return listener->path && lstat(listener->path, file) == 0 && file->st_dev == listener->file.st_dev &&
           file->st_ino == listener->file.st_ino;
}

void listener_offer_path(struct listener *listener)
{
    struct stat file;
    listener->is_offered = has_path(listener, &file) && chmod(listener->path, (file.st_mode & ALLPERMS) | OFFERED) == 0;
}

/* Until the path is offered, no other daemon replaces a socket that listens, so no lock is needed. */
void listener_withdraw(struct listener *listener)
{
    if (!listener->path)
        return;
    struct path_lock lock;
    const bool is_locked = listener->is_offered && take_lock(&lock, listener->path);
    if (has_path(listener, &(struct stat){ 0 }))
        unlink(listener->path);
    if (is_locked)
        release_lock(&lock);
    shutdown(listener->fd, SHUT_RD);
    listener->path = NULL;
}

void listener_close(struct listener *listener)
{
    listener_withdraw(listener);
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
