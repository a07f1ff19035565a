/* What the operator can set. */
#ifndef THAW_SETTINGS_H
#define THAW_SETTINGS_H

#include "daemon/base/item.h"
#include "daemon/base/log.h"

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

/* Of the engines. Zero selects each default. */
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
    uint32_t section_size; /* see struct budget; a multiple of 16. The operator has no key for it. */

    enum literal_store literal_store;
    unsigned group_size;
    uint64_t local_memory;
    bool plain_kernels; /* leave out the vendor layer */

    /* Or NULL. Called on any thread when a device that once worked has failed, and new contexts have not helped. */
    void (*on_device_lost)(void);
};

/* What is counted for each user and for the daemon: its name, the end of its two keys, and its member of the status.
 * Past a limit on one of the first seven, more is refused. At a limit on the others, the server stops reading. */
#define QUOTA_LIST(X)                                                                                                  \
    X(CONNECTIONS, "connections", "clients")                                                                           \
    X(REGIONS, "regions", "regions")                                                                                   \
    X(REGION_BYTES, "region-bytes", "region_bytes")                                                                    \
    X(DICTIONARIES, "dictionaries", "dictionaries")                                                                    \
    X(DICTIONARY_BYTES, "dictionary-bytes", "dictionary_bytes")                                                        \
    X(STREAMS, "streams", "streams")                                                                                   \
    X(WINDOW_BYTES, "window-bytes", "window_bytes")                                                                    \
    X(ITEMS_IN_FLIGHT, "items-in-flight", "items_in_flight")                                                           \
    X(BYTES_IN_FLIGHT, "bytes-in-flight", "bytes_in_flight")                                                           \
    X(BUFFERED_BYTES, "buffered-bytes", "buffered_bytes")

#define QUOTA_ENUMERATOR(name, key, member) QUOTA_##name,
enum quota {
    QUOTA_LIST(QUOTA_ENUMERATOR) QUOTA_COUNT,
    FIRST_PAUSING_QUOTA = QUOTA_ITEMS_IN_FLIGHT
};
#undef QUOTA_ENUMERATOR

struct server_limits {
    /* Of one connection. Past these, a request is refused. */
    uint64_t message_size, request_bytes, window, region_bytes, dictionary_bytes;
    unsigned items, regions, dictionaries, streams;

    /* Of one connection. At these, the server stops reading. */
    unsigned requests, items_in_flight;
    uint64_t buffered_bytes; /* inline input in flight, and replies not yet sent */

    uint64_t user[QUOTA_COUNT], total[QUOTA_COUNT];
};

enum {
    SOCKET_MODE_UNSET = 01000
};

struct server_settings {
    const char *socket;       /* NULL: the system's */
    const char *socket_group; /* a name or a number, or NULL */
    unsigned socket_mode;
    unsigned idle_exit_seconds; /* 0: never */
    unsigned drain_seconds, stall_seconds;
    bool on_demand;
    int connection; /* not -1: the socket of the only client, in place of one to listen on */
    struct server_limits limits;
};

/* Owns its strings. */
struct options {
    struct server_settings server;
    struct service_settings service;
    enum log_level log_level;
};

#endif
