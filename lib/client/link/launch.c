#include "lib/client/link/launch.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/client/link/dial.h"
#include "lib/client/link/interruption.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/ioprio.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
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

/* Where a private daemon finds its connection. */
#define CONNECTION_FD 3
#define CONNECTION_ARGUMENT "3"

/* Each limit that could fail another client's work, and the least that a shared daemon needs of it. */
static const struct {
    int resource;
    rlim_t least;
    char option; /* of ulimit, if the limit can keep a daemon from starting */
} limits[] = { { RLIMIT_AS, RLIM_INFINITY, 'v' }, { RLIMIT_DATA, RLIM_INFINITY, 'd' }, { RLIMIT_NPROC, 1024, 'u' },
               { RLIMIT_CPU, RLIM_INFINITY, 0 },  { RLIMIT_FSIZE, RLIM_INFINITY, 0 },  { RLIMIT_NOFILE, 4096, 0 },
               { RLIMIT_STACK, 8 * MIB, 0 } };

struct launch {
    char program[PATH_MAX];  /* without a slash, it is looked for on PATH */
    const char *socket_path; /* NULL for a private daemon */
    bool is_confined;        /* by something that a shared daemon could not shed */
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    pid_t daemon;
    int error;
};

/* Turns the path of a file into that of the daemon beside it. False if there is none. */
static bool find_beside(char program[PATH_MAX], size_t length)
{
    char *slash = memrchr(program, '/', length);
    if (slash)
        memcpy(slash + 1, DAEMON_NAME, sizeof DAEMON_NAME);
    return slash && program[0] == '/' && access(program, X_OK) == 0;
}

/* A wheel has it beside the module that holds this code. */
static void find_program(char program[PATH_MAX])
{
    const size_t room = PATH_MAX - sizeof DAEMON_NAME;
    struct link_map *holder = NULL;
    dladdr1(limits, &(Dl_info){ 0 }, (void **)&holder, RTLD_DL_LINKMAP);
    if (holder && find_beside(program, (size_t)(stpncpy(program, holder->l_name, room) - program)))
        return;
    const ssize_t length = readlink("/proc/self/exe", program, room);
    if (length <= 0 || !find_beside(program, (size_t)length))
        memcpy(program, DAEMON_NAME, sizeof DAEMON_NAME);
}

/* The daemon keeps nothing of its starter's that could hold up a pipe, a mount or a terminal. */
static bool describe_detachment(struct launch *launch, int connection)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_setsigdefault(&launch->attributes, &all);
    posix_spawnattr_setsigmask(&launch->attributes, &none);
    posix_spawnattr_setflags(&launch->attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t *files = &launch->files;
    return (connection < 0 || posix_spawn_file_actions_adddup2(files, connection, CONNECTION_FD) == 0) &&
           posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDWR, 0) == 0 &&
           posix_spawn_file_actions_adddup2(files, STDIN_FILENO, STDOUT_FILENO) == 0 &&
           posix_spawn_file_actions_adddup2(files, STDIN_FILENO, STDERR_FILENO) == 0 &&
           posix_spawn_file_actions_addclosefrom_np(files, CONNECTION_FD + (connection >= 0)) == 0 &&
           posix_spawn_file_actions_addchdir_np(files, "/") == 0;
}

/* A hard limit is meant to hold, so it is never raised, even where that would be allowed. */
static bool shed_limits(void)
{
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) != 0 || limit.rlim_max < limits[i].least)
            return false;
        limit.rlim_cur = limit.rlim_cur < limits[i].least ? limits[i].least : limit.rlim_cur;
        if (setrlimit(limits[i].resource, &limit) != 0)
            return false;
    }
    return true;
}

/* The kernel cuts the set of CPUs down to the cgroup's. Where it has no I/O priorities, there is none to shed. */
static bool shed_scheduling(void)
{
    cpu_set_t all;
    memset(&all, 0xFF, sizeof all);
    syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_PRIO_VALUE(IOPRIO_CLASS_NONE, 0));
    return (getpriority(PRIO_PROCESS, 0) <= 0 || setpriority(PRIO_PROCESS, 0, 0) == 0) &&
           (sched_getscheduler(0) == SCHED_OTHER ||
            sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }) == 0) &&
           sched_setaffinity(0, sizeof all, &all) == 0;
}

/* This is a process of its own, so what it sheds stays with the caller. */
static int go_between(void *argument)
{
    struct launch *launch = argument;
    char *const shared[] = { launch->program, "--on-demand", "--socket", (char *)launch->socket_path, NULL };
    char *const private[] = { launch->program, "--on-demand", "--connection", CONNECTION_ARGUMENT, NULL };
    launch->is_confined = launch->socket_path && !(shed_limits() && shed_scheduling());
    if (!launch->is_confined)
        launch->error = posix_spawnp(&launch->daemon, launch->program, &launch->files, &launch->attributes,
                                     launch->socket_path ? shared : private, environ);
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
        if (thawlib_ask_for_interruption()) {
            status = FAIL_INTERRUPTED();
            break;
        }
        struct timespec pause = to_timespec(SHORTEST_PAUSE + waited / 32);
        exited = ppoll(&exit_watch, 1, &pause, NULL) > 0;
    }
    if (exit_watch.fd >= 0)
        close(exit_watch.fd);
    return status;
}

/* THAW_E_AGAIN if the daemon would have been confined. connection is -1 for a shared one. */
static int spawn(struct launch *launch, int connection)
{
    posix_spawn_file_actions_init(&launch->files);
    posix_spawnattr_init(&launch->attributes);
    int error = describe_detachment(launch, connection) ? spawn_orphan(launch) : ENOMEM;
    posix_spawnattr_destroy(&launch->attributes);
    posix_spawn_file_actions_destroy(&launch->files);
    if (error == 0)
        return launch->is_confined ? THAW_E_AGAIN : THAW_OK;
    if (error == ENOENT && !strchr(launch->program, '/'))
        return FAIL(THAW_E_NO_DAEMON, "%s, and " DAEMON_NAME " is neither beside this program nor on PATH",
                    status_text(THAW_E_NO_DAEMON));
    thawlib_set_system_error(error, "%s, and %s cannot be started", status_text(THAW_E_NO_DAEMON), launch->program);
    return THAW_E_NO_DAEMON;
}

/* THAW_E_AGAIN if there cannot be one. */
static int launch_shared(struct launch *launch, int *socket)
{
    for (int attempt = 0; attempt < LAUNCH_ATTEMPTS; attempt++) {
        int status = spawn(launch, -1);
        if (status != THAW_OK)
            return status;
        status = await_listener(launch, socket);
        if (status != THAW_E_NO_DAEMON)
            return status;
    }
    return THAW_E_AGAIN;
}

static int launch_private(struct launch *launch, int *socket)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL_SYSTEM("cannot create a socket");
    launch->socket_path = NULL;
    int status = spawn(launch, ends[1]);
    close(ends[1]);
    if (status == THAW_OK)
        *socket = ends[0];
    else
        close(ends[0]);
    return status;
}

int thawlib_launch(const char *path, int *socket, bool *is_private)
{
    struct launch launch = { .socket_path = path };
    find_program(launch.program);
    int status = path ? launch_shared(&launch, socket) : THAW_E_AGAIN;
    *is_private = status == THAW_E_AGAIN;
    return *is_private ? launch_private(&launch, socket) : status;
}

int thawlib_fail_launch(void)
{
    char program[PATH_MAX];
    find_program(program);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) == 0 && limit.rlim_cur < limits[i].least && limits[i].option)
            return FAIL(THAW_E_NO_DAEMON, "%s exited as it started, perhaps because of ulimit -%c", program,
                        limits[i].option);
    }
    return FAIL(THAW_E_NO_DAEMON, DAEMON_NAME " exited as it started; to see why, run: %s --on-demand", program);
}
