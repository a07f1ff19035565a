#include "lib/client/link/address.h"

#include "lib/client/link/dial.h"
#include "lib/client/link/error.h"
#include "lib/client/link/launch.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <thaw/thaw.h>
#include <unistd.h>

#define SOCKET_NAME "thaw.sock"

const char *thawlib_system_socket = "/run/thaw/" SOCKET_NAME;

/* Leaves the path empty if it does not fit. */
static bool join(char path[SOCKET_PATH_SIZE], const char *directory, const char *name)
{
    int length = snprintf(path, SOCKET_PATH_SIZE, "%s/%s", directory, name);
    if (length < 0 || length >= SOCKET_PATH_SIZE)
        path[0] = '\0';
    return path[0] != '\0';
}

static int set_named(struct address *address, const char *named)
{
    if (named[0] == '\0')
        return FAIL(THAW_E_INVALID, "the socket's path is empty");
    if (strlen(named) >= SOCKET_PATH_SIZE)
        return FAIL(THAW_E_INVALID, "the socket's path is longer than %d bytes: %s", SOCKET_PATH_SIZE - 1, named);
    /* Absolute where that fits, so that it can be found again after a chdir. */
    char directory[SOCKET_PATH_SIZE];
    if (named[0] == '/' || !getcwd(directory, sizeof directory) || !join(address->named, directory, named))
        memcpy(address->named, named, strlen(named) + 1);
    return THAW_OK;
}

static const char *directory_from(const char *variable)
{
    const char *path = secure_getenv(variable);
    return path && path[0] == '/' ? path : NULL;
}

int thawlib_address_init(struct address *address, const char *named, bool may_start)
{
    /* A set-user-ID program must not run whatever its caller's PATH offers. */
    *address = (struct address){ .may_start = may_start && !getauxval(AT_SECURE) };
    const char *variable = secure_getenv("THAW_SOCKET");
    if (named || (variable && variable[0] != '\0'))
        return set_named(address, named ? named : variable);

    /* After su, the variable may still name another user's directory. */
    const char *runtime = directory_from("XDG_RUNTIME_DIR");
    struct stat file;
    if (runtime && join(address->runtime, runtime, SOCKET_NAME) && stat(runtime, &file) == 0 &&
        file.st_uid == geteuid())
        return THAW_OK;

    char name[32];
    (void)snprintf(name, sizeof name, "thaw-%u/" SOCKET_NAME, (unsigned)geteuid());
    const char *temporary = directory_from("TMPDIR");
    join(address->temporary, temporary ? temporary : "/tmp", name);
    return THAW_OK;
}

/* Anybody can make a directory of this name, and would then be sent all our data. */
static bool is_in_own_directory(const char *socket_path, bool create)
{
    char copy[SOCKET_PATH_SIZE];
    memcpy(copy, socket_path, sizeof copy);
    const char *directory = dirname(copy);
    struct stat file;
    if (create)
        mkdir(directory, 0700);
    return lstat(directory, &file) == 0 && S_ISDIR(file.st_mode) && file.st_uid == geteuid() && !(file.st_mode & 077);
}

static int search(const struct address *address, int *socket)
{
    int status = THAW_E_NO_DAEMON;
    if (address->runtime[0])
        status = thawlib_dial(address->runtime, socket);
    if (status == THAW_E_PERMISSION && address->temporary[0])
        status = THAW_E_NO_DAEMON; /* that directory is not ours */
    if (status == THAW_E_NO_DAEMON && address->temporary[0] && is_in_own_directory(address->temporary, false))
        status = thawlib_dial(address->temporary, socket);
    return status == THAW_E_NO_DAEMON ? thawlib_dial(thawlib_system_socket, socket) : status;
}

int thawlib_address_dial(const struct address *address, int *socket, bool *is_private)
{
    *is_private = false;
    if (address->named[0])
        return thawlib_dial(address->named, socket);
    int status = search(address, socket);
    if (status != THAW_E_NO_DAEMON)
        return status;

    const char *own = address->temporary[0] ? address->temporary : address->runtime;
    if (!address->may_start)
        return own[0] ? FAIL(status, "%s on %s or %s", status_text(status), own, thawlib_system_socket) : status;
    bool has_place = address->temporary[0] ? is_in_own_directory(own, true) : own[0] != '\0';
    return thawlib_launch(has_place ? own : NULL, socket, is_private);
}
