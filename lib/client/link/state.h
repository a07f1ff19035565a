/* What a client knows of its connection.
 *
 * One lock guards all of a client, and nothing blocks while holding it. Every internal function that takes a client is
 * called with the lock held; those marked "May wait" let go of it meanwhile. */
#ifndef THAW_LIB_STATE_H
#define THAW_LIB_STATE_H

#include "lib/base/list.h"
#include "lib/base/table.h"
#include "lib/client/link/address.h"
#include "lib/client/link/error.h"

#include <pthread.h>
#include <thaw/protocol.h>
#include <thaw/thaw.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structs are sent as they lie in memory");

struct connection {
    int socket;     /* -1, or open: a lost one stays so until its reader and its writer have left */
    uint64_t epoch; /* tells a client's connections apart; 0 while there is none */
    bool reading, writing;
    bool sent_many_items; /* in its last transmission */
    uint64_t reads;       /* finished so far */
    struct table pending; /* struct request by tag */
    struct link waiters;
    struct link unsent_notices;
    size_t unanswered_notices;
    uint8_t *received; /* the start of a reply whose rest is still to come */
    size_t received_size, received_capacity;
    int farewell;               /* the status with which the daemon ended it, if it gave one */
    char loss[ERROR_TEXT_SIZE]; /* why the last one ended */
};

struct recovery {
    int timeout_ms;
    int64_t lost_at; /* 0 until this process has lost a daemon */
    int64_t next_attempt;
    uint64_t events;  /* losses and attempts so far */
    struct link held; /* requests for the next daemon */
};

struct poll_fd {
    int epoll, event, timer; /* -1 until asked for */
    bool raised;
    int64_t alarm; /* what the timer is set to */
};

enum {
    CREW_SIZE = 16 /* threads: memory gets no faster with more */
};

struct worker {
    thaw_client *client; /* NULL: there is no thread to join */
    pthread_t thread;
    bool has_ended;
};

struct crew {
    struct link tasks; /* that no thread has begun */
    pthread_cond_t has_task;
    unsigned width, posted_tasks, idle_workers;
    bool is_hiring; /* a new thread has yet to run */
    struct worker workers[CREW_SIZE];
};

struct regions {
    thaw_region **by_address;
    size_t count, capacity;
};

/* What the layers above do when the connection changes. */
struct client_events {
    /* Gives a new daemon the regions, the dictionaries and the held requests. May wait. */
    int (*connected)(thaw_client *client);
    /* No daemon has come back, so the held requests fail. */
    void (*given_up)(thaw_client *client);
    /* We have left a daemon that lives, and it may still write to any region. */
    void (*left)(thaw_client *client);
    /* This is the first call in a child process. */
    void (*forked)(thaw_client *client);
};

struct thaw_client {
    pthread_mutex_t lock;
    const struct client_events *events;
    struct address address;
    struct connection connection;
    struct thaw_wire_welcome limits;
    bool connecting; /* until regions and dictionaries are back, only the connector sends or removes anything */
    pthread_t connector;
    bool is_closing;
    bool forked;            /* and no call has been made since */
    uint64_t first_own_tag; /* those before it are an ancestor process's */
    uint64_t next_tag, last_epoch;
    struct recovery recovery;
    struct link reapable; /* answered requests whose results thaw_reap has yet to take */
    struct poll_fd poll_fd;
    struct crew crew;

    /* The layers above. */
    struct regions regions;
    struct pool *pool;    /* of the host's memory */
    struct table buffers; /* struct block by address: what the caller holds */
    uint64_t forks;       /* that this process has taken part in */

    struct table submissions; /* by number */
    size_t unreaped_items, copied_bytes;
    uint64_t read_ahead; /* the shared memory of all readers that read to the end */
    bool has_gpu;        /* the daemon has said so, in its welcome or in a feed's answer */
    struct link dictionaries, streams, readers, all_clients;
    uint32_t last_region_id, last_dictionary_id, last_stream_id;
};

static inline bool is_connector(const thaw_client *client)
{
    return client->connecting && pthread_equal(client->connector, pthread_self());
}

static inline bool awaits_next_daemon(const thaw_client *client)
{
    return !list_is_empty(&client->recovery.held) && !client->connecting;
}

static inline uint32_t next_id(uint32_t *last)
{
    *last = *last == UINT32_MAX ? 1 : *last + 1;
    return *last;
}

#endif
