/* The client's state, and its connection's life.
 *
 * One lock guards all of it, and nothing blocks while holding it. Every internal function that takes a client is
 * called with the lock held; those marked "May wait" let go of it meanwhile. */
#ifndef THAW_LIB_CLIENT_H
#define THAW_LIB_CLIENT_H

#include "lib/base/list.h"
#include "lib/base/table.h"
#include "lib/client/link/address.h"
#include "lib/client/link/error.h"
#include "lib/client/memory/heap.h"

#include <pthread.h>
#include <thaw/protocol.h>
#include <thaw/thaw.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structs are sent as they lie in memory");

struct connection {
    int socket;     /* -1, or open: a lost one stays so until its reader and its writer have left */
    uint64_t epoch; /* tells a client's connections apart; 0 while there is none */
    bool reading, writing;
    uint64_t reads;       /* finished so far */
    struct table pending; /* struct request by tag */
    struct link waiters;
    uint8_t *received; /* the start of a reply whose rest is still to come */
    size_t received_size, received_capacity;
    int farewell;               /* the status with which the daemon ended it, if it gave one */
    char loss[ERROR_TEXT_SIZE]; /* why the last one ended */
};

struct regions {
    thaw_region **by_address;
    size_t count, capacity;
};

/* The regions that the client makes by itself. */
struct pool {
    struct heap heap;
    struct link idle; /* regions without buffers, the next to go first */
    size_t region_count, bytes, idle_bytes;
};

struct submissions {
    struct table by_number;
    struct link ready; /* answered parts with results left to reap */
    size_t unreaped_items, copied_bytes;
};

struct recovery {
    int timeout_ms;
    int64_t lost_at; /* 0 until this process has lost a daemon */
    int64_t next_attempt;
    uint64_t events;  /* losses and attempts so far */
    struct link held; /* parts of submissions, for the next daemon */
};

struct poll_fd {
    int epoll, event, timer; /* -1 until asked for */
    bool raised;
    int64_t alarm; /* what the timer is set to */
};

struct thaw_client {
    pthread_mutex_t lock;
    struct link all_clients;
    struct address address;
    struct connection connection;
    struct thaw_wire_welcome limits;
    bool connecting; /* until regions and dictionaries are back, only the connector sends or removes anything */
    pthread_t connector;
    bool forked;            /* and no call has been made since */
    uint64_t first_own_tag; /* those before it are an ancestor process's */
    uint64_t next_tag, last_epoch;
    uint32_t last_region_id, last_dictionary_id, last_stream_id;
    struct regions regions;
    struct pool pool;
    struct table buffers; /* struct block by address, for those that the caller holds */
    struct submissions submissions;
    struct recovery recovery;
    struct link dictionaries, streams;
    struct poll_fd poll_fd;
};

void thawlib_lock(thaw_client *client);
void thawlib_unlock(thaw_client *client);

/* One attempt, when there is no connection and nobody is connecting. What is held is sent, or fails if there is no
 * more hope. True if another attempt should follow. May wait. */
bool thawlib_try_to_connect(thaw_client *client, int *outcome);

/* Connects unless it is connected, with patience if a daemon was lost. May wait. */
int thawlib_ensure_connected(thaw_client *client);

/* Until no other thread is connecting. May wait. */
void thawlib_await_connector(thaw_client *client);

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
