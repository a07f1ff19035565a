/* The unit of work that the server hands to the engines. */
#ifndef THAW_JOB_H
#define THAW_JOB_H

#include "daemon/memory.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <thaw/protocol.h>

enum {
    MAX_DEVICES = 8,
    CPU_QUEUE = MAX_DEVICES, /* the queues before it are the devices' */
    WAITING_QUEUE,           /* for a device to start, or for its program to be built */
    QUEUE_COUNT
};

#define MAX_WINDOW ((uint64_t)2 << 30)
#define MAX_DICTIONARY_SIZE ((uint64_t)2047 << 20)
#define LARGEST_MEASURED_AT_ONCE ((uint64_t)64 << 10)
#define MOST_OUTPUTS_OF_A_USER ((uint64_t)8 * THAW_WIRE_MAX_OUTPUTS)

/* What an engine keeps of a frame that it has begun. Whoever holds it last calls release, on any thread. */
struct decoder_state {
    void (*release)(struct decoder_state *state);
    size_t format; /* its index, set by the engine */
    uint64_t held; /* about how many bytes it keeps on host and device; set as each turn or slice is planned */
};

/* What a client's stream keeps from one feed to the next. The server zeroes it, passes it with every feed, and
 * releases the state, if there is one, when the stream closes. */
struct feed_context {
    struct decoder_state *state; /* NULL between frames */
    unsigned queue;              /* of the engine that owns the state */
    bool past_first_frame;
    uint8_t format; /* enum thaw_format: what AUTO has turned out to be, once a frame has begun */
};

/* One of the typed outputs that share an item's output range. */
struct typed_output {
    enum thaw_output_type type;
    uint32_t width;
    uint64_t count, offset, size; /* a string output's size includes its lengths */
};

/* One item, or one feed of a stream. Zero it before filling it in. */
struct job {
    /* Set by the server. Ranges lie inside their memory, which outlasts the job. */
    struct request *request;
    const uint8_t *input;
    uint8_t *output;
    uint64_t input_size, room;
    struct memory *input_memory, *output_memory, *dictionary;
    struct feed_context *feeds; /* NULL for an item */
    uint64_t max_window;        /* 1 to MAX_WINDOW */
    uint16_t flags;             /* enum thaw_decode_flag */
    uint8_t format;             /* enum thaw_format: AUTO, or one in service_formats() */
    uint8_t engine;             /* enum thaw_engine, as asked for */
    bool more_input;            /* a feed that is not the last */

    /* The result. A job that is submitted with a status other than THAW_OK keeps it and is not decoded. */
    uint8_t engine_used;
    uint8_t format_used; /* enum thaw_format; AUTO until an engine takes it */
    uint8_t size_kind;
    uint16_t status;
    uint64_t size; /* produced; for an item with THAW_E_NO_ROOM, needed */
    uint64_t detail, consumed, frames, room_wanted;
    struct typed_output *outputs; /* of an item in a typed format; the job's owner frees them, whatever the status */
    uint32_t output_count;

    /* The service's own. */
    struct decoder_state *state;
    struct job *next_share;
    uint64_t cost;
    uint32_t share_length;
    bool started;
    uint8_t routed_format;            /* the index that the router took it for */
    uint8_t replays;                  /* after a device failed */
    struct feed_context feeds_before; /* what a replay starts from */
    int64_t taken_at;                 /* from a queue, by the engine that started it; 0 if it never was */
};

/* A client's place in one queue. */
struct flow {
    struct job *first, *last;
    TAILQ_ENTRY(flow) in_account;
};

/* A user's place in one queue. Zero it at first; it lasts until the service has stopped. */
struct account {
    uint64_t window_limit; /* what its jobs that are under way should hold at most; 0: anything */

    /* The queue's own. */
    TAILQ_HEAD(, flow) flows;
    TAILQ_ENTRY(account) in_queue;
    uint64_t backlog;       /* the cost of its waiting jobs */
    uint64_t used, advance; /* its charges for the turns that have ended, and for those under way */
    unsigned turns;         /* under way */
    unsigned started;       /* of its waiting jobs */
    int64_t apart_until;
};

struct request {
    struct job *jobs;
    uint32_t job_count;       /* at least 1 */
    uint64_t client;          /* tells clients apart; not 0 */
    struct flow *flows;       /* the client's QUEUE_COUNT flows: zeroed at first, and outlasting its requests */
    struct account *accounts; /* its user's QUEUE_COUNT accounts; all requests with NULL are one user's */
    uint32_t user;
    bool alone;                      /* it shares no batch with another request */
    bool measures_later;             /* see job_is_measured_later */
    _Atomic uint64_t *users_outputs; /* or NULL: the sum of `outputs` over its user's requests */
    _Atomic uint64_t outputs;        /* typed ones that engines have asked to list */

    /* Called once, when nothing touches the jobs or their ranges any more: on any thread, and possibly from
     * inside service_submit or service_cancel. */
    void (*finished)(struct request *request);

    /* The service's own. */
    int64_t submitted_at;
    atomic_uint unfinished;
    atomic_bool cancelled;
};

/* Finding the room that a job needs takes as long as its input makes it, in one go. So for all but small input, the
 * request's owner may do that itself, off the engines' threads. */
static inline bool job_is_measured_later(const struct job *job)
{
    return job->request && job->request->measures_later && job->input_size > LARGEST_MEASURED_AT_ONCE;
}

/* Before listing more typed outputs, which take far more memory than the headers that declare them. */
static inline bool request_may_list_outputs(struct request *request, uint32_t more)
{
    const uint64_t users = request->users_outputs ? atomic_fetch_add(request->users_outputs, more) : 0;
    const uint64_t own = atomic_fetch_add(&request->outputs, more);
    return own + more <= THAW_WIRE_MAX_OUTPUTS && users + more <= MOST_OUTPUTS_OF_A_USER;
}

#endif
