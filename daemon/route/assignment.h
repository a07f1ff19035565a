/* Assigns each item to an engine's queue. An item's cost is an estimate of its work, in bytes read and written. */
#ifndef THAW_ASSIGNMENT_H
#define THAW_ASSIGNMENT_H

#include "daemon/cpu/pool.h"
#include "daemon/device/fleet/devices.h"
#include "daemon/formats/format.h"

/* The sum of the items of one kind of work that may go to either engine. */
struct demand {
    uint64_t cost, largest, history, serial_ns;
    bool is_decided, goes_to_a_gpu;
};

/* Assigns the items of one share. Set the first three fields, and zero the rest. */
struct assigner {
    struct cpu_pool *cpu;
    struct devices *devices;
    const struct queue *queues;
    struct demand demands[WORK_KINDS];
};

/* Consecutive items and their queue. With a refusal they go to none, and those that have no status yet get that. */
struct assignment {
    uint32_t count;
    uint64_t cost;
    unsigned queue;
    enum thaw_status refusal;
};

/* Gives each item its cost and format. Unless `look_at_all` is set, small items are taken to be in the format of the
 * one before, and an engine sends back any that it cannot decode. */
void assigner_weigh(struct assigner *assigner, struct share share, bool look_at_all);

/* Assigns as many of the remaining items as go to the same queue as the first. They have been weighed. */
struct assignment assigner_next(struct assigner *assigner, struct share rest);

/* What a GPU does, or could do, for a stream. */
struct gpu_prospect {
    bool has_it;
    bool is_ready; /* to take a long stream that began with the present frame */
};

/* For a feed that has succeeded. If its stream is long and on the CPU, this also has a GPU get ready. */
struct gpu_prospect gpu_prospect_of(struct devices *devices, const struct item *item);

bool gpu_is_ready(struct devices *devices);

/* Whether the CPU engine could take the item, going by its input's first bytes. */
bool cpu_can_take(const struct item *item);

#endif
