#include "lib/client/link/launch.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/client/link/dial.h"
#include "lib/client/link/error.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAEMON_NAME "thawd"
#define GO_BETWEEN_STACK (256 * KIB)
#define START_TIMEOUT (10 * SECOND)
#define SHORTEST_PAUSE (200 * MICROSECOND)

/* A new daemon gives way to one that is listening, and that one may be about to exit. */
enum {
    LAUNCH_ATTEMPTS = 3
};

struct launch {
    char program[PATH_MAX]; /* without a slash, it is looked for on PATH */
    const char *socket_path;
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    pid_t daemon;
    int error;
};

static void find_program(char program[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", program, PATH_MAX - sizeof DAEMON_NAME);
    char *slash = length > 0 ? memrchr(program, '/', (size_t)length) : NULL;
    if (slash)
        memcpy(slash + 1, DAEMON_NAME, sizeof DAEMON_NAME);
    if (!slash || access(program, X_OK) != 0)
        memcpy(program, DAEMON_NAME, sizeof DAEMON_NAME);
}

/* The daemon keeps nothing of its starter's that could hold up a pipe, a mount or a terminal. */
static bool describe_detachment(struct launch *launch)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(&launch->attributes, &all);
    posix_spawnattr_setsigmask(&launch->attributes, &none);
    posix_spawnattr_setflags(&launch->attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t *files = &launch->files;
    return posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDWR, 0) == 0 &&
           posix_spawn_file_actions_adddup2(files, STDIN_FILENO, STDOUT_FILENO) == 0 &&
           posix_spawn_file_actions_adddup2(files, STDIN_FILENO, STDERR_FILENO) == 0 &&
           posix_spawn_file_actions_addclosefrom_np(files, STDERR_FILENO + 1) == 0 &&
           posix_spawn_file_actions_addchdir_np(files, "/") == 0;
}

static int go_between(void *argument)
{
    struct launch *launch = argument;
    char *const arguments[] = { launch->program, "--on-demand", "--socket", (char *)launch->socket_path, NULL };
    launch->error =
        posix_spawnp(&launch->daemon, launch->program, &launch->files, &launch->attributes, arguments, environ);
    return 0;
}

/* The daemon's parent is a process that ends at once, so the caller never has it to reap. Unlike a fork, that process
 * copies no memory, runs no fork handlers and sends no SIGCHLD. It borrows our memory while this thread stands still,
 * so no signal handler may run in it. Returns 0 or an error number. */
static int spawn_orphan(struct launch *launch)
{
    char *stack = malloc(GO_BETWEEN_STACK);
    if (!stack)
        return ENOMEM;
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    pid_t child = clone(go_between, stack + GO_BETWEEN_STACK, CLONE_VM | CLONE_VFORK, launch);
    int error = child < 0 ? errno : launch->error;
    if (child > 0)
        waitpid(child, NULL, __WALL);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    free(stack);
    return error;
}

/* THAW_E_NO_DAEMON if the daemon has exited and nobody listens. */
static int await_listener(const struct launch *launch, int *socket)
{
    struct pollfd exit_watch = { .fd = (int)syscall(SYS_pidfd_open, launch->daemon, 0), .events = POLLIN };
    bool exited = exit_watch.fd < 0 && errno == ESRCH;
    int64_t start = clock_now();
    int status;
    while ((status = thawlib_dial(launch->socket_path, socket)) == THAW_E_NO_DAEMON && !exited) {
        int64_t waited = clock_now() - start;
        if (waited > START_TIMEOUT) {
            status =
                FAIL(THAW_E_TIMEOUT, "%s started, but does not listen on %s", launch->program, launch->socket_path);
            break;
        }
        struct timespec pause = to_timespec(SHORTEST_PAUSE + waited / 32);
        exited = ppoll(&exit_watch, 1, &pause, NULL) > 0;
    }
    if (exit_watch.fd >= 0)
        close(exit_watch.fd);
    return status;
}

static int launch_until_listening(struct launch *launch, int *socket)
{
    for (int attempt = 0; attempt < LAUNCH_ATTEMPTS; attempt++) {
        int error = spawn_orphan(launch);
        if (error == ENOENT && !strchr(launch->program, '/'))
            return FAIL(THAW_E_NO_DAEMON, "%s, and " DAEMON_NAME " is neither beside this program nor on PATH",
                        status_text(THAW_E_NO_DAEMON));
        if (error != 0) {
            thawlib_set_system_error(error, "%s, and %s cannot be started", status_text(THAW_E_NO_DAEMON),
                                     launch->program);
            return THAW_E_NO_DAEMON;
        }
        int status = await_listener(launch, socket);
        if (status != THAW_E_NO_DAEMON)
            return status;
    }
    return FAIL(THAW_E_NO_DAEMON, DAEMON_NAME " exited as it started; to see why, run: %s --on-demand --socket %s",
                launch->program, launch->socket_path);
}

int thawlib_launch(const char *path, int *socket)
{
    struct launch launch = { .socket_path = path };
    find_program(launch.program);
    posix_spawn_file_actions_init(&launch.files);
    posix_spawnattr_init(&launch.attributes);
    int status = describe_detachment(&launch) ? launch_until_listening(&launch, socket) : FAIL_NO_MEMORY();
    posix_spawnattr_destroy(&launch.attributes);
    posix_spawn_file_actions_destroy(&launch.files);
    return status;
}
