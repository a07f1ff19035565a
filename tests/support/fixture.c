#include "tests/support/fixture.h"

#include "lib/client/link/address.h"

#include <dirent.h>
#include <ftw.h>
#include <jansson.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_ARGUMENTS = 32
};

const char *program_directory(void)
{
    static char path[PATH_MAX];
    const char *directory = getenv("THAW_BIN");
    assert_non_null(realpath(directory ? directory : "build", path));
    return path;
}

pid_t fork_child(void)
{
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the tests */
    }
    return child;
}

void assert_child_succeeds(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

void fail_child(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not so: %s (last error: %s)\n", file, line, condition, thaw_last_error());
    _exit(EXIT_FAILURE);
}

void fail_status(int status, int expected, const char *file, int line)
{
    print_error("\"%s\" in place of \"%s\" (last error: %s)\n", thaw_strerror(status), thaw_strerror(expected),
                thaw_last_error());
    _fail(file, line);
    abort();
}

void assert_error_mentions(const char *text)
{
    if (!strstr(thaw_last_error(), text))
        fail_msg("\"%s\" does not mention \"%s\"", thaw_last_error(), text);
}

void start_daemon(struct fixture *fixture, const char *const *settings)
{
    char program[PATH_MAX + 8];
    snprintf(program, sizeof program, "%s/thawd", program_directory());
    const char *arguments[MOST_ARGUMENTS] = { program,         "--config", "/dev/null",      "--socket",
                                              fixture->socket, "--set",    "log-level=error" };
    size_t count = 7;
    if (fixture->params.engine != THAW_ENGINE_OPENCL)
        arguments[count++] = "--device=none";
    for (; settings && *settings; settings++) {
        arguments[count++] = "--set";
        arguments[count++] = *settings;
    }
    unlink(fixture->socket);
    fixture->daemon = fork_child();
    if (fixture->daemon == 0) {
        execv(program, (char **)arguments);
        _exit(EXIT_FAILURE);
    }
    while (access(fixture->socket, F_OK) != 0) {
        assert_int_equal(waitpid(fixture->daemon, NULL, WNOHANG), 0);
        usleep(500);
    }
}

void kill_daemon(struct fixture *fixture)
{
    assert_true(fixture->daemon > 0);
    kill(fixture->daemon, SIGKILL);
    waitpid(fixture->daemon, NULL, 0);
    fixture->daemon = 0;
}

void pause_daemon(const struct fixture *fixture)
{
    assert_true(fixture->daemon > 0);
    kill(fixture->daemon, SIGSTOP);
    assert_int_equal(waitpid(fixture->daemon, NULL, WUNTRACED), fixture->daemon);
}

thaw_client *connect_to(const char *socket)
{
    thaw_client *client;
    assert_ok(thaw_connect(&(struct thaw_connect_options){ sizeof(struct thaw_connect_options), 0, socket }, &client));
    return client;
}

int count_fds(pid_t process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *directory = opendir(path);
    if (!directory)
        return -1;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

size_t mapped_region_bytes(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        abort();
    size_t bytes = 0;
    for (char line[PATH_MAX], *dash; fgets(line, sizeof line, maps);) {
        size_t start = strtoull(line, &dash, 16);
        if (strstr(line, "/memfd:thaw"))
            bytes += strtoull(dash + 1, NULL, 16) - start;
    }
    fclose(maps);
    return bytes;
}

int setup_directory(void **state)
{
    static struct fixture fixture;
    static char system_socket[TEST_PATH_SIZE];
    alarm(PATIENCE_MS / 1000);
    fixture = (struct fixture){ .directory = "/tmp/thaw-test-XXXXXX",
                                .params = { .struct_size = sizeof fixture.params, .engine = THAW_ENGINE_CPU },
                                .fds_before = count_fds(getpid()) };
    assert_non_null(mkdtemp(fixture.directory));
    snprintf(fixture.socket, sizeof fixture.socket, "%s/daemon.sock", fixture.directory);
    snprintf(system_socket, sizeof system_socket, "%s/system.sock", fixture.directory);
    thawlib_system_socket = system_socket;
    *state = &fixture;
    return 0;
}

static int setup_engine(void **state, enum thaw_engine engine)
{
    const char *const *settings = *state;
    setup_directory(state);
    struct fixture *fixture = *state;
    fixture->params.engine = engine;
    start_daemon(fixture, settings);
    fixture->client = connect_to(fixture->socket);
    return 0;
}

int setup_cpu(void **state)
{
    return setup_engine(state, THAW_ENGINE_CPU);
}

int setup_opencl(void **state)
{
    return setup_engine(state, THAW_ENGINE_OPENCL);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

int teardown(void **state)
{
    struct fixture *fixture = *state;
    if (fixture->daemon > 0)
        kill(fixture->daemon, SIGCONT);
    thaw_disconnect(fixture->client);
    if (fixture->daemon > 0) {
        kill(fixture->daemon, SIGTERM);
        assert_child_succeeds(fixture->daemon);
    }
    assert_int_equal(nftw(fixture->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    assert_int_equal(count_fds(getpid()), fixture->fds_before);
    assert_int_equal(mapped_region_bytes(), 0);
    return 0;
}

/* cmocka reports a group's failed teardown, but does not count it. */
static bool group_ended_cleanly;

static int teardown_group(void **state)
{
    group_ended_cleanly = teardown(state) == 0;
    return 0;
}

int run_on_engines(const struct CMUnitTest *tests, size_t count, const char *only)
{
    static const struct {
        const char *name;
        CMFixtureFunction setup;
    } engines[] = { { "cpu", setup_cpu }, { "opencl", setup_opencl } };
    int passed = 0, failed = 0;
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        if (only && strcmp(only, engines[i].name) != 0)
            continue;
        print_message("On the %s engine:\n", engines[i].name);
        group_ended_cleanly = false;
        if (_cmocka_run_group_tests(engines[i].name, tests, count, engines[i].setup, teardown_group) == 0 &&
            group_ended_cleanly)
            passed++;
        else
            failed++;
    }
    return passed > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

long long status_number(thaw_client *client, const char *key)
{
    char *text;
    assert_ok(thaw_query(client, THAW_TOPIC_STATUS, NULL, 0, NULL, &text));
    json_t *status = json_loads(text, 0, NULL);
    thaw_free(client, text);
    assert_true(json_is_integer(json_object_get(status, key)));
    long long number = json_integer_value(json_object_get(status, key));
    json_decref(status);
    return number;
}

struct frame frame_make(enum sample_kind kind, size_t size, struct sample_format format)
{
    struct sample plain = sample_make(kind, size, size + 1);
    return (struct frame){ plain, sample_compress(plain, format) };
}

void frame_free(struct frame frame)
{
    free(frame.plain.data);
    free(frame.packed.data);
}

bool result_matches(const struct thaw_result *result, const struct frame *frame)
{
    return result->status == THAW_OK && result->size == frame->plain.size &&
           (result->size == 0 || memcmp(result->output, frame->plain.data, result->size) == 0);
}

bool decodes(thaw_client *client, const struct frame *frame, const struct thaw_params *params)
{
    struct thaw_result result = { .struct_size = sizeof result };
    bool right = thaw_decode(client, frame->packed.data, frame->packed.size, params, SIZE_MAX, &result) == THAW_OK &&
                 result_matches(&result, frame) && (!params || result.engine == params->engine);
    thaw_free(client, result.output);
    return right;
}

struct thaw_item item_for(const struct frame *frame, void *output, uint64_t tag)
{
    return (struct thaw_item){ .struct_size = sizeof(struct thaw_item),
                               .tag = tag,
                               .input = frame->packed.data,
                               .input_size = frame->packed.size,
                               .output = output,
                               .room = frame->plain.size };
}

void *must_alloc(thaw_client *client, size_t size)
{
    void *buffer;
    assert_ok(thaw_alloc(client, NULL, size, 0, &buffer));
    return buffer;
}

struct thaw_result reap_one(thaw_client *client)
{
    struct thaw_result result = { .struct_size = sizeof result };
    size_t count;
    assert_ok(thaw_reap(client, &result, 1, PATIENCE_MS, &count));
    assert_int_equal(count, 1);
    return result;
}
