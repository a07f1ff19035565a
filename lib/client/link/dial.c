#include "lib/client/link/dial.h"

#include "lib/client/link/interruption.h"

#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKLOG_TIMEOUT (30 * SECOND)

enum {

    GROUP_ENTRY_SIZE = 16384
};

static int fail_permission(const char *path)
{
    /* If the socket cannot be seen, a directory above it is what keeps us out. */
    char copy[SOCKET_PATH_SIZE], *barrier = copy;
    (void)snprintf(copy, sizeof copy, "%s", path);
    struct stat file;
    while (stat(barrier, &file) != 0) {
        if (strcmp(barrier, ".") == 0 || strcmp(barrier, "/") == 0)
            return FAIL(THAW_E_PERMISSION, "permission denied on %s", path);
        barrier = dirname(barrier);
    }
    char entry[GROUP_ENTRY_SIZE], number[16];
    struct group group, *found = NULL;
    getgrgid_r(file.st_gid, &group, entry, sizeof entry, &found);
    (void)snprintf(number, sizeof number, "%u", (unsigned)file.st_gid);
    const char *name = found ? found->gr_name : number;
    if (file.st_mode & (S_ISDIR(file.st_mode) ? S_IXGRP : S_IWGRP))
        return FAIL(THAW_E_PERMISSION, "permission denied on %s: join the group %s, then log in again", path, name);
    return FAIL(THAW_E_PERMISSION, "permission denied on %s: %s has mode %03o, which admits not even its group %s",
                path, S_ISDIR(file.st_mode) ? barrier : "it", (unsigned)file.st_mode & 0777, name);
}

static int fail_connect(const char *path, int error)
{
    switch (error) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
        return FAIL(THAW_E_NO_DAEMON, "%s on %s", status_text(THAW_E_NO_DAEMON), path);
    case EACCES:
    case EPERM:
        return fail_permission(path);
    case EAGAIN:
        return FAIL(THAW_E_TIMEOUT, "the daemon on %s accepts no connections", path);
    default:
        errno = error;
        return FAIL_SYSTEM("cannot connect to %s", path);
    }
}

int thawlib_dial(const char *path, int *connected)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL_SYSTEM("cannot create a socket");
    /* This bounds only connect: writes never block. */
    struct timeval timeout = { .tv_usec = QUESTION_INTERVAL / MICROSECOND };
    int64_t deadline = clock_now() + BACKLOG_TIMEOUT;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    while (connect(fd, (const struct sockaddr *)&address, sizeof address) != 0) {
        int error = errno;
        bool may_pass = error == EINTR || (error == EAGAIN && clock_now() < deadline);
        if (!may_pass || thawlib_ask_for_interruption()) {
            close(fd);
            return may_pass ? FAIL_INTERRUPTED() : fail_connect(path, error);
        }
    }
    *connected = fd;
    return THAW_OK;
}
