/* A library that tests preload into thawd, to break what it relies on from outside. A test steers it, even while the
 * daemon runs, through the file that THAW_FAULTS names. tests/service/faults.py has the same layout. */
#ifndef THAW_TEST_FAULTS_H
#define THAW_TEST_FAULTS_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

/* The function that this one hides. */
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum {
    NAME_BYTES = 64,
    MOST_SITES = 4096
};

enum armed {
    ARMED_FOR_NOTHING,
    ARMED_FOR_A_CALL,
    ARMED_FOR_AN_ALLOCATION
};

struct control {
    /* While it is armed, the first call or allocation to come by a path that has not failed yet fails, and disarms it.
     */
    _Atomic uint64_t armed;
    _Atomic uint64_t dead_devices;                           /* bit n: the platform's device n fails every dispatch */
    uint64_t error;                                          /* negated; 0 for CL_OUT_OF_RESOURCES */
    uint64_t as_gpu, imports;                                /* what devices claim of themselves */
    uint64_t spins;                                          /* what hangs keeps a core busy, as a compiler does */
    char failing[NAME_BYTES];                                /* a call that always fails */
    char hanging[NAME_BYTES];                                /* a call that does not return while it is named here */
    char unbuildable[NAME_BYTES], slow_to_build[NAME_BYTES]; /* likewise, for the program that has this kernel */
    char skipped[NAME_BYTES];                                /* a kernel whose dispatches do nothing */

    /* Reports. */
    char last_failed[NAME_BYTES];
    _Atomic uint64_t hangs, objects, buffer_bytes, most_buffer_bytes, unacquired_uses, site_count;
    uint64_t sites[MOST_SITES];
};

extern struct control *control;

/* Whether this call or allocation is the one to fail. */
bool takes_the_fault(enum armed kind, const char *name);

/* One turn of a hang. */
void linger(void);

/* Whether the call is to fail, for any reason. It may hang first. */
bool call_fails(const char *name);

#endif
