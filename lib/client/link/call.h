/* One request, and the wait for its reply. */
#ifndef THAW_LIB_CALL_H
#define THAW_LIB_CALL_H

#include "lib/client/link/transport.h"

struct call {
    uint16_t type;
    const void *body;
    size_t body_size;
    struct iovec inline_bytes;
    const int *fd;
    uint64_t epoch; /* as in struct transmission */
    int timeout_ms; /* 0: none. Running out ends the connection. */

    uint16_t reply_type; /* 0: an ACK */
    /* Copies what it needs of a reply that is no refusal. False if it is malformed. Any thread. May be NULL. */
    bool (*read)(const struct reply *reply, void *result);
    void *result;
};

/* Begins the initializer of a struct call. */
#define CALL(wire_type, wire_body) .type = (wire_type), .body = &(wire_body), .body_size = sizeof(wire_body)

/* A refusal becomes the status, and its text the last error. Unless the call is for one epoch, it goes to the next
 * daemon if this one is lost. May wait. */
int thawlib_call(thaw_client *client, struct call *call);

/* For what lasts as long as its connection. If that has ended by the time the reply is seen, the next one may have
 * been set up without it, so it is made again. May wait. */
int thawlib_call_to_create(thaw_client *client, struct call *call);

/* For letting go of something: does nothing once the call's epoch has ended, and keeps the last error. May wait. */
void thawlib_call_quietly(thaw_client *client, struct call *call);

#endif
