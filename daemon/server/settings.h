/* What the operator can set on the server. */
#ifndef THAW_SERVER_SETTINGS_H
#define THAW_SERVER_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

/* Each holds for one connection. */
struct server_limits {
    /* Past these, a request is refused. */
    uint64_t message_size, window, region_bytes, dictionary_bytes;
    unsigned items, regions, dictionaries, streams;

    /* At these, the server stops reading. */
    unsigned requests, items_in_flight;
    uint64_t buffered_bytes; /* inline input in flight, and replies not yet sent */
};

struct server_settings {
    const char *socket; /* NULL: the system's */
    unsigned socket_mode;
    unsigned idle_exit_seconds; /* 0: never */
    bool on_demand;
    struct server_limits limits;
};

#endif
