/* A real thawd and a client of it, for the library's tests. The programs are found in $THAW_BIN. */
#ifndef THAW_TEST_FIXTURE_H
#define THAW_TEST_FIXTURE_H

#include "lib/base/bytes.h"
#include "tests/support/samples.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <thaw/thaw.h>

#include <cmocka.h>

enum {
    PATIENCE_MS = 300000, /* only a failing test waits this long */
    TEST_PATH_SIZE = 100
};

struct fixture {
    char directory[TEST_PATH_SIZE / 2], socket[TEST_PATH_SIZE];
    pid_t daemon; /* 0 while there is none */
    thaw_client *client;
    struct thaw_params params; /* names the engine under test */
    int fds_before;
};

/* cmocka set-ups: a directory alone, or with a daemon and a client. A test's initial state may be a list of the
 * daemon's KEY=VALUE settings, ended by NULL. */
int setup_directory(void **state);
int setup_cpu(void **state);
int setup_opencl(void **state);

/* Fails unless the daemon exits cleanly and every descriptor and region is gone. */
int teardown(void **state);

#define CPU_TEST(test) cmocka_unit_test_setup_teardown(test, setup_cpu, teardown)
#define OPENCL_TEST(test) cmocka_unit_test_setup_teardown(test, setup_opencl, teardown)
#define CPU_TEST_WITH(test, ...)                                                                                       \
    cmocka_unit_test_prestate_setup_teardown(test, setup_cpu, teardown, ((const char *[]){ __VA_ARGS__, NULL }))

/* Runs the tests against one daemon for each engine, or only for "cpu" or "opencl". Returns the exit status. */
int run_on_engines(const struct CMUnitTest *tests, size_t count, const char *only);

const char *program_directory(void);
void start_daemon(struct fixture *fixture, const char *const *settings);
void kill_daemon(struct fixture *fixture);

/* Returns once the daemon stands still. SIGCONT resumes it. */
void pause_daemon(const struct fixture *fixture);

thaw_client *connect_to(const char *socket);

/* A number at the top level of the daemon's status. */
long long status_number(thaw_client *client, const char *key);

int count_fds(pid_t process);
size_t mapped_region_bytes(void);

struct frame {
    struct sample plain, packed;
};

struct frame frame_make(enum sample_kind kind, size_t size, struct sample_format format);
void frame_free(struct frame frame);

/* These assert nothing, so that threads and child processes can use them. */
bool decodes(thaw_client *client, const struct frame *frame, const struct thaw_params *params);
bool result_matches(const struct thaw_result *result, const struct frame *frame);
struct thaw_item item_for(const struct frame *frame, void *output, uint64_t tag);

/* The child ends with _exit, through CHILD_CHECK or by itself. */
pid_t fork_child(void);
void assert_child_succeeds(pid_t child);
void fail_child(const char *file, int line, const char *condition) __attribute__((noreturn));
#define CHILD_CHECK(condition) ((condition) ? (void)0 : fail_child(__FILE__, __LINE__, #condition))

void *must_alloc(thaw_client *client, size_t size);
struct thaw_result reap_one(thaw_client *client);

/* The static analyser does not know that a failed assertion never returns. */
void fail_status(int status, int expected, const char *file, int line) __attribute__((noreturn));
static inline void check_status(int status, int expected, const char *file, int line)
{
    if (status != expected)
        fail_status(status, expected, file, line);
}
#define assert_status(call, expected) check_status((int)(call), (expected), __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, THAW_OK)

void assert_error_mentions(const char *text);

#endif
