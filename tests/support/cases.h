/* Inputs with what has to come of each, and the ways to put them through an engine. */
#ifndef THAW_TEST_CASES_H
#define THAW_TEST_CASES_H

#include "tests/support/check.h"
#include "tests/support/service_rig.h"

/* A cmocka group's state. */
struct engine_under_test {
    const char *name;
    enum thaw_engine engine;
    struct service_settings settings;
    struct service *service;
};

/* Runs the tests once for each engine, and returns the number of failures. */
int run_for_engines(const struct CMUnitTest *tests, size_t test_count, struct engine_under_test *engines, size_t count);

/* As a case's status: any that blames the input. A stream then has to give all the plain bytes first. */
#define ANY_FAULT ((enum thaw_status)UINT16_MAX)

struct decode_case {
    const char *name;
    enum thaw_format format;
    struct sample input,
        plain; /* the list's; for a fault, the plain bytes are those that a stream may give before it */
    enum thaw_status status;
    uint32_t members; /* 0: one */
    uint16_t flags;
    struct memory *dictionary;
    enum thaw_status cpu_status; /* where the library names the fault less well */
};

/* Zero it to start. */
struct decode_cases {
    VECTOR(struct decode_case) list;

    /* Unless it is NULL, it has to agree on which are valid. plain->size is the room, and then the size. */
    bool (*reference)(enum thaw_format format, struct sample input, const struct sample *dictionary,
                      struct sample *plain);
};

/* The case may be changed until the next is added. */
struct decode_case *cases_add(struct decode_cases *cases, struct decode_case added);

/* All as the items of one request; every other one has room to spare. */
void cases_check_as_items(const struct decode_cases *cases, const struct engine_under_test *engine);

/* Each as a stream, in feeds of at most this size, and with rooms of all sizes. */
void cases_check_as_streams(const struct decode_cases *cases, const struct engine_under_test *engine,
                            size_t largest_feed);

void cases_free(struct decode_cases *cases);

#endif
