/* Which queue each job goes to. */
#ifndef THAW_CHOICE_H
#define THAW_CHOICE_H

#include "daemon/cpu/pool.h"
#include "daemon/device/devices.h"
#include "daemon/formats/format.h"

/* What the jobs of one format that leave the choice to us add up to. */
struct demand {
    uint64_t cost, largest, history, serial_ns;
    bool is_decided, goes_to_a_gpu;
};

/* For one share. Set the engines, and zero the rest. */
struct choice {
    struct cpu_pool *cpu;
    struct devices *devices;
    const struct queue *queues;
    struct demand demands[FORMAT_COUNT];
};

/* Jobs that go one way together. With a refusal, they go to no queue, and those that have no status yet get that. */
struct leg {
    uint32_t count;
    unsigned queue;
    enum thaw_status refusal;
};

/* Gives each job its cost and format. Unless `look_at_all` is set, small jobs are taken to be in the format of the one
 * before, and an engine sends back any that it cannot decode. */
void choice_weigh(struct choice *choice, struct share share, bool look_at_all);

/* For the first of the jobs that were weighed and are not queued yet. */
struct leg choice_next(struct choice *choice, struct share rest);

/* Whether the CPU engine could take the job, going by its input's first bytes. */
bool cpu_can_take(const struct job *job);

#endif
