/* Preloaded into thaw, it logs the calls that make a file last or go, and can make some fail. The descriptor of the log
 * is in $FILE_CALLS_LOG, and $FILE_CALLS_FAILING is "sync" or "tmpfile". */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_failing(const char *kind)
{
    const char *failing = getenv("FILE_CALLS_FAILING");
    return failing && strcmp(failing, kind) == 0;
}

static void note(const char *call, const char *path)
{
    const char *log = getenv("FILE_CALLS_LOG");
    if (log)
        dprintf((int)strtol(log, NULL, 10), "%s %s\n", call, path);
}

static int synchronize(const char *call, long number, int fd)
{
    char link[PATH_MAX], path[PATH_MAX] = "";
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        note(call, path);
    errno = EIO;
    return is_failing("sync") ? -1 : (int)syscall(number, fd);
}

int fsync(int fd)
{
    return synchronize("fsync", SYS_fsync, fd);
}

int syncfs(int fd)
{
    return synchronize("syncfs", SYS_syncfs, fd);
}

int unlink(const char *name)
{
    note("unlink", name);
    return unlinkat(AT_FDCWD, name, 0);
}

int open(const char *file, int oflag, ...)
{
    va_list arguments;
    va_start(arguments, oflag);
    const bool is_nameless = (oflag & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = is_nameless || oflag & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    errno = EOPNOTSUPP;
    return is_nameless && is_failing("tmpfile") ? -1 : openat(AT_FDCWD, file, oflag, mode);
}
