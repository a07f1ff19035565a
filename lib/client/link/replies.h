/* Cuts received bytes into replies and hands each to its request. */
#ifndef THAW_LIB_REPLIES_H
#define THAW_LIB_REPLIES_H

#include "lib/client/decode/client.h"

enum ending {
    NOT_ENDED,
    ENDED_BY_CRASH,
    ENDED_BY_SHUTDOWN, /* what is unanswered was never begun */
    ENDED_BY_FAULT     /* or by our choice. The daemon lives, and may still write: nothing can be sent again. */
};

/* Valid only while it is being delivered. The end of the connection arrives as a refusal. */
struct reply {
    uint16_t type;
    int status;          /* of an ACK; THAW_OK for the other types */
    const uint8_t *body; /* of an ACK, its text; not aligned */
    size_t size;
    enum ending ending;
};

struct request {
    uint64_t tag;
    struct request *next;

    /* Runs once, with the lock held, on whichever thread reads the socket. It ends the request in any case;
     * false says that the reply was malformed, and ends the connection too. */
    bool (*answer)(thaw_client *client, struct request *request, const struct reply *reply);

    bool alone;   /* a daemon has died under it */
    bool started; /* and the present one has begun it */
    uint8_t losses;
};

bool thawlib_replies_make_room(thaw_client *client);
void thawlib_replies_deliver(thaw_client *client);
void thawlib_replies_abandon(thaw_client *client, enum ending ending);

#endif
