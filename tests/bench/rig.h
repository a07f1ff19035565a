/* A decoder on the device, as the on-device benchmark drives it. Any failure ends the program. */
#ifndef THAW_BENCH_RIG_H
#define THAW_BENCH_RIG_H

#include "lib/cli/thawctl/workload.h"

#include <jansson.h>

/* The workload's frames side by side, as a client would have them. */
struct frames {
    const struct workload *workload;
    uint8_t *input, *output;
    size_t *starts; /* in the input; one more than there are frames */
};

enum {
    FRAME_ALIGNMENT = 16,
    POISON = 0xA5,
    MOST_RUNS = 99 /* after the first, which is not counted */
};

struct rig {
    /* Poisons the device's output, decodes, checks every status and brings the output to the host.
     * Gives the nanoseconds from the first kernel's enqueue to the last one's finish. */
    uint64_t (*run)(struct rig *rig);

    /* Adds what else there is to say to the row, and frees the rig. */
    void (*close)(struct rig *rig, json_t *row);
};

struct device;

/* Cuts the work into at least this many batches, each on its own queue. */
struct rig *thaw_rig_open(struct device *device, const struct frames *frames, unsigned batches);

/* The format is zstd, lz4-block, snappy, deflate or gzip, or the one frame is gzip. Else NULL. */
struct rig *nvcomp_rig_open(const struct frames *frames);

_Noreturn void fail(const char *what);

static inline void require(bool holds, const char *what)
{
    if (!holds)
        fail(what);
}

void *allocate(size_t count, size_t size);

/* Sorts them. */
double median_of(double *values, unsigned count);

#endif
