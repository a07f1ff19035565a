/* Requests that outlive a daemon: connecting, calling, and sending again. Decoding is a pure function of memory that we
 * hold, so that is safe. Whichever caller needs the daemon, or waits for results, tries to connect. */
#ifndef THAW_LIB_CALL_H
#define THAW_LIB_CALL_H

#include "lib/client/link/transport.h"

struct call {
    uint16_t type;
    const void *body;
    size_t body_size;
    struct iovec inline_bytes;
    const int *fd;
    uint64_t epoch; /* of the connection to use. 0: any, made if need be, and then this is set to its epoch */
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

/* As thawlib_send, on whatever connection there is or can be made. It sets the epoch. May wait. */
int thawlib_connect_and_send(thaw_client *client, struct transmission *transmission);

/* Connects unless it is connected, with patience if a daemon was lost. May wait. */
int thawlib_ensure_connected(thaw_client *client);

/* Until no other thread is connecting. May wait. */
void thawlib_await_connector(thaw_client *client);

/* For a request that the connection's end has answered: THAW_OK to send it again, or else the status that ends it. */
int thawlib_recovery_judge(thaw_client *client, struct request *request, enum ending ending);

/* For the header of a message of this type that is sent on the present connection. */
uint16_t thawlib_recovery_flags(const thaw_client *client, const struct request *request, uint16_t type);

/* As thawlib_wait_for_daemon, for a condition on submissions, which may need a new connection. An interruption ends it
 * too. May wait. */
bool thawlib_wait_for_results(thaw_client *client, condition *met, const void *context, int64_t deadline);

#endif
