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

/* Whose driver PoCL passes for. THAW_TEST_DRIVER names the one for tests that choose none. */
enum profile {
    PROFILE_NONE,
    PROFILE_NVIDIA,
    PROFILE_INTEL,
    PROFILE_ROCM,
    PROFILE_RUSTICL,
    PROFILE_COUNT
};

/* What may be amiss with a profile's pins, or its transfers to a region. */
enum quirk {
    QUIRK_NONE,
    QUIRK_REFUSES_PINS,
    QUIRK_COPIES_PINS,
    QUIRK_SLOW,
    QUIRK_OFTEN_SLOW, /* all but one round trip in eight */
    QUIRK_WRONG_BYTES,
    QUIRK_ERRORS
};

struct control {
    /* While it is armed, the first call or allocation to come by a path that has not failed yet fails, and disarms it.
     */
    _Atomic uint64_t armed;
    _Atomic uint64_t dead_devices; /* bit n: the platform's device n fails every dispatch */
    uint64_t error;                /* negated; 0 for CL_OUT_OF_RESOURCES */
    uint64_t as_gpu, imports;      /* what devices claim of themselves */
    uint64_t spins;                /* what hangs keeps a core busy, as a compiler does */
    uint64_t profile, quirk;
    uint64_t integrated_devices; /* bit n: the platform's device n shares the host's memory, and is the larger */
    uint64_t capacity;           /* of device memory, or 0 */
    _Atomic uint64_t refusals;   /* this many allocations of device memory fail */
    _Atomic uint64_t is_reset;   /* the GPU has hung, and no command completes */
    _Atomic uint64_t held_pins;  /* a pin of at least this size does not return; 0: none */
    char failing[NAME_BYTES];    /* a call that always fails */
    char hanging[NAME_BYTES];    /* a call that does not return while it is named here */
    char unbuildable[NAME_BYTES], slow_to_build[NAME_BYTES]; /* likewise, for the program that has this kernel */
    char skipped[NAME_BYTES];                                /* a kernel whose dispatches do nothing */

    /* Reports. */
    char last_failed[NAME_BYTES];
    _Atomic uint64_t hangs, objects, buffer_bytes, most_buffer_bytes, unacquired_uses, site_count;
    _Atomic uint64_t pins, direct_bytes, unrecognised_bytes, most_groups, most_kernels_per_flush;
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
