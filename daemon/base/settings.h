/* What the operator can set on the service behind the server. Zero selects each default. */
#ifndef THAW_SETTINGS_H
#define THAW_SETTINGS_H

#include "daemon/base/item.h"

enum execution_path {
    EXECUTION_AUTO,
    EXECUTION_WALK,
    EXECUTION_CHASE
};

enum literal_store {
    LITERAL_STORE_AUTO,
    LITERAL_STORE_PACKED,
    LITERAL_STORE_CACHED
};

struct service_settings {
    /* "gpu", "cpu", "none", a number from `thawctl devices`, or part of a device's name. */
    const char *devices[MAX_DEVICES];
    unsigned device_count;
    bool start_devices_lazily;   /* only once some work would gain from one */
    const char *cache_directory; /* for built programs; NULL: none */
    uint64_t device_memory;
    unsigned cpu_threads;

    uint64_t batch_size;
    unsigned batches_in_flight;
    unsigned batch_delay_ms;
    enum execution_path execution;
    uint64_t walk_limit;

    enum literal_store literal_store;
    unsigned group_size;
    uint64_t local_memory;
    bool plain_kernels; /* leave out the vendor layer */
};

#endif
