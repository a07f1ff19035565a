/* A request as a handler gets it, and the checks that handlers share. */
#ifndef THAW_CALL_H
#define THAW_CALL_H

#include "daemon/server/connection/connection.h"

/* A request whose header and length have been checked, with an aligned copy of its fixed body. */
struct call {
    struct connection *connection;
    uint64_t tag;
    const struct message *message;
    uint32_t body_end; /* in the message */
    union {
        struct thaw_wire_id id;
        struct thaw_wire_region region;
        struct thaw_wire_dictionary dictionary;
        struct thaw_wire_decode decode;
        struct thaw_wire_cancel cancel;
        struct thaw_wire_stream stream;
        struct thaw_wire_feed feed;
        struct thaw_wire_query query;
    } body;
};

/* Each refuses the call if it returns false or NULL. `noun` is what the table holds. */
bool check_reserved(const struct call *call, uint32_t reserved);
bool check_new_id(const struct call *call, const struct table *table, uint32_t id, const char *noun);
bool check_limit(const struct call *call, uint64_t used, uint64_t more, uint64_t limit, const char *key);
bool check_quota(const struct call *call, enum quota quota, uint64_t more);
void *find_by_id(const struct call *call, const struct table *table, uint32_t id, const char *noun);

#endif
