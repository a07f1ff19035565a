/* Finding a daemon, starting one, and meeting one that talks nonsense. */
#include "lib/client/link/address.h"
#include "tests/support/fixture.h"

#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <thaw/protocol.h>
#include <unistd.h>

static const struct thaw_connect_options may_start = { .struct_size = sizeof may_start, .flags = THAW_START_DAEMON };

static int setup_environment(void **state)
{
    setup_directory(state);
    const struct fixture *fixture = *state;
    unsetenv("THAW_SOCKET");
    setenv("XDG_RUNTIME_DIR", fixture->directory, 1);
    setenv("TMPDIR", fixture->directory, 1);
    setenv("PATH", program_directory(), 1);
    return 0;
}

static const char *path_in(const struct fixture *fixture, const char *name)
{
    static char path[TEST_PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", fixture->directory, name);
    return path;
}

static int listen_on(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, 8) != 0)
        abort();
    return fd;
}

static pid_t daemon_found(const struct thaw_connect_options *options)
{
    thaw_client *client;
    assert_ok(thaw_connect(options, &client));
    pid_t daemon = (pid_t)status_number(client, "pid");
    thaw_disconnect(client);
    return daemon;
}

static void end_on_demand_daemon(pid_t daemon)
{
    struct pollfd exit_watch = { .fd = (int)syscall(SYS_pidfd_open, daemon, 0), .events = POLLIN };
    assert_int_equal(kill(daemon, SIGTERM), 0);
    assert_int_equal(poll(&exit_watch, 1, PATIENCE_MS), 1);
    close(exit_watch.fd);
}

static void sockets_are_searched_in_order(void **state)
{
    struct fixture *named = *state, runtime = *named, system = *named;
    thaw_client *client;
    assert_status(thaw_connect(NULL, &client), THAW_E_NO_DAEMON);
    assert_error_mentions(path_in(named, "thaw.sock"));
    assert_error_mentions(thawlib_system_socket);

    snprintf(system.socket, sizeof system.socket, "%s", thawlib_system_socket);
    snprintf(runtime.socket, sizeof runtime.socket, "%s", path_in(named, "thaw.sock"));
    start_daemon(&system, NULL);
    start_daemon(&runtime, NULL);
    assert_int_equal(daemon_found(NULL), runtime.daemon);
    kill_daemon(&runtime);
    assert_int_equal(daemon_found(&may_start), system.daemon);

    setenv("THAW_SOCKET", named->socket, 1);
    assert_status(thaw_connect(&may_start, &client), THAW_E_NO_DAEMON);
    start_daemon(named, NULL);
    assert_int_equal(daemon_found(NULL), named->daemon);
    assert_int_equal(daemon_found(&(struct thaw_connect_options){ sizeof may_start, 0, system.socket }), system.daemon);
    kill_daemon(&system);
}

static void bad_options_are_refused(void **state)
{
    (void)state;
    char path[200] = { 0 };
    memset(path, 'x', sizeof path - 1);
    thaw_client *client;
    assert_status(thaw_connect(&(struct thaw_connect_options){ sizeof may_start, 0, path }, &client), THAW_E_INVALID);
    assert_status(thaw_connect(&(struct thaw_connect_options){ sizeof may_start, 2, NULL }, &client), THAW_E_INVALID);
    assert_status(thaw_connect(&(struct thaw_connect_options){ 0 }, &client), THAW_E_INVALID);
    assert_null(client);
}

static void denial_names_the_group(void **state)
{
    struct fixture *fixture = *state;
    close(listen_on(thawlib_system_socket));
    assert_int_equal(chmod(fixture->directory, 0755), 0);
    assert_int_equal(chmod(thawlib_system_socket, 0060), 0);
    const struct group *group = getgrgid(getegid());
    char advice[128];
    snprintf(advice, sizeof advice, "join the group %s", group ? group->gr_name : "");
    pid_t child = fork_child();
    if (child == 0) {
        /* Nothing keeps root out. */
        CHILD_CHECK(geteuid() != 0 || (setgroups(0, NULL) == 0 && setgid(65534) == 0 && setuid(65534) == 0));
        thaw_client *client;
        CHILD_CHECK(thaw_connect(&may_start, &client) == THAW_E_PERMISSION && strstr(thaw_last_error(), advice));
        _exit(0);
    }
    assert_child_succeeds(child);
}

static void a_started_daemon_is_detached(void **state)
{
    struct fixture *fixture = *state;
    close(listen_on(path_in(fixture, "thaw.sock")));
    int pipe_fds[2];
    assert_int_equal(pipe(pipe_fds), 0);
    assert_ok(thaw_connect(&may_start, &fixture->client));
    pid_t daemon = (pid_t)status_number(fixture->client, "pid");
    assert_int_equal(getsid(daemon), daemon);
    assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
    close(pipe_fds[1]);
    assert_int_equal(poll(&(struct pollfd){ .fd = pipe_fds[0] }, 1, 0), 1);
    close(pipe_fds[0]);
    for (int fd = 0; fd < 3; fd++) {
        char link[64], target[PATH_MAX];
        snprintf(link, sizeof link, "/proc/%d/fd/%d", daemon, fd);
        assert_non_null(realpath(link, target));
        assert_string_equal(target, "/dev/null");
    }

    end_on_demand_daemon(daemon);
    pid_t next = (pid_t)status_number(fixture->client, "pid");
    assert_int_not_equal(next, daemon);
    end_on_demand_daemon(next);
}

static int daemons_for(const char *socket_path)
{
    glob_t processes;
    int count = 0;
    assert_int_equal(glob("/proc/[0-9]*/cmdline", 0, NULL, &processes), 0);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        char words[PATH_MAX];
        FILE *file = fopen(processes.gl_pathv[i], "re");
        if (!file)
            continue;
        count += memmem(words, fread(words, 1, sizeof words, file), socket_path, strlen(socket_path)) != NULL;
        fclose(file);
    }
    globfree(&processes);
    return count;
}

static void racing_starters_share_one_daemon(void **state)
{
    struct fixture *fixture = *state;
    int connected[2];
    assert_int_equal(pipe(connected), 0);
    pid_t children[6];
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        children[i] = fork_child();
        if (children[i] == 0) {
            CHILD_CHECK(thaw_connect(&may_start, &fixture->client) == THAW_OK);
            close(connected[1]);
            pause();
        }
    }
    close(connected[1]);
    assert_int_equal(poll(&(struct pollfd){ .fd = connected[0] }, 1, PATIENCE_MS), 1);
    close(connected[0]);
    assert_ok(thaw_connect(NULL, &fixture->client));
    /* The daemons that lost look in briefly too, and a slow one would take over if the winner ended first. */
    for (int waited_ms = 0; daemons_for(path_in(fixture, "thaw.sock")) != 1 ||
                            status_number(fixture->client, "clients") != 1 + (long long)COUNT_OF(children);
         waited_ms++) {
        assert_true(waited_ms < PATIENCE_MS);
        usleep(1000);
    }
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        kill(children[i], SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    end_on_demand_daemon((pid_t)status_number(fixture->client, "pid"));
}

static void the_private_directory_must_be_private(void **state)
{
    char name[32];
    snprintf(name, sizeof name, "thaw-%u", geteuid());
    const char *directory = path_in(*state, name);
    unsetenv("XDG_RUNTIME_DIR");
    pid_t daemon = daemon_found(&may_start);
    assert_int_equal(daemon_found(NULL), daemon);

    thaw_client *client;
    assert_int_equal(chmod(directory, 0770), 0);
    assert_status(thaw_connect(NULL, &client), THAW_E_NO_DAEMON);
    assert_ok(thaw_connect(&may_start, &client));
    assert_int_not_equal(status_number(client, "pid"), daemon);
    thaw_disconnect(client);
    end_on_demand_daemon(daemon);
}

static void a_missing_or_failing_daemon_is_explained(void **state)
{
    struct fixture *fixture = *state;
    thaw_client *client;
    setenv("PATH", fixture->directory, 1);
    assert_status(thaw_connect(&may_start, &client), THAW_E_NO_DAEMON);
    assert_error_mentions("PATH");
    assert_int_equal(symlink("/bin/false", path_in(fixture, "thawd")), 0);
    assert_status(thaw_connect(&may_start, &client), THAW_E_NO_DAEMON);
    assert_error_mentions("thawd --on-demand");
}

/* Answers each hello with these bytes, one at a time. */
static int connect_to_impostor(const struct fixture *fixture, const void *answer, size_t size)
{
    unlink(fixture->socket);
    int listener = listen_on(fixture->socket);
    pid_t impostor = fork_child();
    while (impostor == 0) {
        int fd = accept(listener, NULL, NULL);
        struct thaw_wire_header hello[2];
        CHILD_CHECK(fd >= 0 && recv(fd, hello, sizeof hello, MSG_WAITALL) == sizeof hello);
        for (size_t i = 0; i < size; i++)
            send(fd, (const char *)answer + i, 1, MSG_NOSIGNAL);
        close(fd);
    }
    close(listener);
    thaw_client *client;
    int status = thaw_connect(&(struct thaw_connect_options){ sizeof may_start, 0, fixture->socket }, &client);
    kill(impostor, SIGKILL);
    waitpid(impostor, NULL, 0);
    thaw_disconnect(client);
    return status;
}

static void replies_may_be_longer_but_not_malformed(void **state)
{
    struct {
        struct thaw_wire_header header;
        struct thaw_wire_welcome welcome;
        uint64_t future;
    } answer = { { .size = sizeof answer, .type = THAW_WIRE_WELCOME, .tag = 1 },
                 { .magic = THAW_WIRE_MAGIC, .version = 1, .max_message_size = 4096, .max_items = 1 },
                 7 };
    assert_ok(connect_to_impostor(*state, &answer, sizeof answer));
    answer.welcome.magic++;
    assert_status(connect_to_impostor(*state, &answer, sizeof answer), THAW_E_PROTOCOL);
    answer.header.size = 3;
    assert_status(connect_to_impostor(*state, &answer, sizeof answer), THAW_E_DISCONNECTED);
    assert_error_mentions("malformed");

    struct {
        struct thaw_wire_header header;
        struct thaw_wire_ack ack;
        char text[8];
    } refusal = { { .size = sizeof refusal, .type = THAW_WIRE_ACK }, { .status = THAW_E_LIMIT }, "%s full" };
    assert_status(connect_to_impostor(*state, &refusal, sizeof refusal), THAW_E_LIMIT);
    assert_string_equal(thaw_last_error(), "%s full");
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup_environment, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(sockets_are_searched_in_order),
        TEST(bad_options_are_refused),
        TEST(denial_names_the_group),
        TEST(a_started_daemon_is_detached),
        TEST(racing_starters_share_one_daemon),
        TEST(the_private_directory_must_be_private),
        TEST(a_missing_or_failing_daemon_is_explained),
        TEST(replies_may_be_longer_but_not_malformed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) > 0;
}
