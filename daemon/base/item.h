/* The unit of work that the server hands to the engines. */
#ifndef THAW_ITEM_H
#define THAW_ITEM_H

#include "daemon/base/checkpoints.h"
#include "daemon/base/memory.h"
#include "lib/base/bytes.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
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

/* What an engine keeps of a frame that it has begun. It is counted, since several feeds of a stream may share it. */
struct decoder_state {
    void (*release)(struct decoder_state *state); /* only for state_release */
    size_t format;                                /* its index, set by the engine */
    _Atomic uint64_t held; /* about how many bytes it keeps on host and device; set as each turn or slice is planned */
    atomic_uint other_holders;
};

/* Any thread. The last holder frees it. */
static inline void state_release(struct decoder_state *state)
{
    if (atomic_fetch_sub(&state->other_holders, 1) == 0)
        state->release(state);
}

/* A place between two frames, counted from the start of a feed's input and of its room. Some frames have no end mark,
 * and only later input shows where they ended, so the place may lie in an earlier feed. */
struct boundary {
    int64_t input;
    uint64_t output;
    bool is_known;
};

/* What an item has in addition if it is one feed of a stream. */
struct feed {
    /* Where the stream stands. A feed starts from these, and leaves them for the next. They are zero at first. */
    struct decoder_state *state; /* NULL between frames */
    unsigned queue;              /* of the engine that owns the state */
    bool past_first_frame;
    uint8_t format;        /* enum thaw_format: what AUTO has turned out to be, once a frame has begun */
    bool holds_first_byte; /* the state has only one, with which two formats begin: see format_begin_feed */
    uint64_t gpu_history;  /* not 0: a GPU with this much memory for a history would suit the present frame */

    /* Set by the server. */
    bool is_long;                         /* much more input will follow */
    void (*hand_over)(struct feed *feed); /* or NULL; see feed_hand_over */
    const struct stream_start *start;     /* or NULL: the stream starts with a frame */
    struct checkpoints *checkpoints;      /* or NULL: none are wanted */

    /* The result. */
    uint64_t window; /* not 0: a frame began, whose history grows with its output up to this; final at the hand-over */
    struct boundary last_boundary; /* the last one, up to which all frames have been verified */
    int64_t good_input;            /* a fault lies at this offset or later; negative if it may be in an earlier feed */
    uint64_t padding;              /* with THAW_E_TRAILING_DATA: zeros before it, which `consumed` leaves out */

    /* The service's own. */
    atomic_bool is_handed_over;
    bool began_in_frame, began_past_first_frame; /* with the next, what a replay starts from */
    uint8_t began_format;
    uint8_t earlier_byte; /* not 0: the stream's first, which the feed's new state has to begin with */
};

/* One of the typed outputs that share an item's output range. */
struct typed_output {
    enum thaw_output_type type;
    uint32_t width;
    uint64_t count, offset, size; /* a string output's size includes its lengths */
};

/* One item, or one feed of a stream. Zero it before filling it in. */
struct item {
    /* Set by the server. Ranges lie inside their memory, which outlasts the item. */
    struct request *request;
    const uint8_t *input;
    uint8_t *output;
    uint64_t input_size, room;
    struct memory *input_memory, *output_memory, *dictionary;
    struct feed *feed;        /* NULL for an item */
    struct item_stage *stage; /* or NULL */
    uint64_t max_window;      /* 1 to MAX_WINDOW */
    uint16_t flags;           /* enum thaw_decode_flag */
    uint8_t format;           /* enum thaw_format: AUTO, or one in service_formats() */
    uint8_t engine;           /* enum thaw_engine, as asked for */
    bool more_input;          /* a feed that is not the last */
    uint8_t element_size;     /* for a format that does not state it */
    bool is_one_chunk;        /* of an array, so its room is its size */

    /* The result. An item that is submitted with a status other than THAW_OK keeps it and is not decoded. */
    uint8_t engine_used;
    uint8_t format_used; /* enum thaw_format; AUTO until an engine takes it */
    uint8_t size_kind;
    uint16_t status;
    uint32_t output_count;
    uint64_t size; /* produced; for an item with THAW_E_NO_ROOM, needed */
    uint64_t detail, consumed, frames, room_wanted;
    struct typed_output *outputs; /* of an item in a typed format; the item's owner frees them, whatever the status */

    /* The service's own. */
    struct decoder_state *state;
    struct item *whole;      /* of a task: the item that it is a part of */
    uint64_t cost;           /* with that of the items folded into it */
    int64_t taken_at;        /* from a queue, by the engine that started it; 0 if it never was */
    struct item *next_share; /* set in the first item of a queued share */
    uint64_t share_cost;     /* these two as well */
    uint32_t share_length;
    atomic_uint unfinished_tasks;
    bool started;
    uint8_t folded_count;   /* of the items after it, which have no record yet; the server sets it */
    uint8_t routed_format;  /* the index that the router took it for */
    uint8_t way;            /* where the router lets it go */
    uint8_t replays;        /* after a device failed */
    bool guessed_wrong;     /* with THAW_E_AGAIN: a planner guessed where a frame ends, and has to start again */
    bool has_guessed_wrong; /* in an earlier try */
};

/* For a thread that is about to work on an item that another has written. */
PREFETCHER item_prefetch(const struct item *item)
{
    prefetch_record(item, sizeof *item);
}

/* Before each turn or slice. The queue leaves this to the engine, so that it need not touch each item under its lock.
 */
static inline void item_note_taken(struct item *item, int64_t now)
{
    if (!item->started)
        item->taken_at = now;
}

/* A client's waiting items in one queue. */
struct flow {
    struct item *first, *last;
    TAILQ_ENTRY(flow) in_account;
    bool is_newcomer; /* nothing has been taken since it began to wait */
};

/* A user's place in one queue. Zero it at first; it lasts until the service has stopped. */
struct account {
    uint64_t window_limit; /* what its items that are under way should hold at most; 0: anything */

    /* The queue's own. */
    TAILQ_HEAD(, flow) flows;
    TAILQ_ENTRY(account) in_queue;
    uint64_t backlog;       /* the cost of its waiting items */
    uint64_t used, advance; /* its charges for the turns that have ended, and for those under way */
    unsigned turns;         /* under way */
    unsigned started;       /* of its waiting items */
    unsigned newcomers;     /* of its flows */
    int64_t apart_until;
};

struct request {
    struct item *items;
    struct folded_item *folded; /* a place for each item, if any is folded */
    uint32_t item_count;        /* at least 1 */
    uint64_t client;            /* tells clients apart; not 0 */
    struct flow *flows;         /* the client's QUEUE_COUNT flows: zeroed at first, and outlasting its requests */
    struct account *accounts;   /* its user's QUEUE_COUNT accounts; all requests with NULL are one user's */
    uint32_t user;
    bool alone;                      /* it shares no batch with another request */
    bool measures_later;             /* see item_is_measured_later */
    _Atomic uint64_t *users_outputs; /* or NULL: the sum of `outputs` over its user's requests */
    _Atomic uint64_t outputs;        /* typed ones that engines have asked to list */

    /* Called once, when nothing touches the items or their ranges any more: on any thread, and possibly from
     * inside service_submit or service_cancel. */
    void (*finished)(struct request *request);

    /* The service's own. */
    int64_t submitted_at;
    atomic_uint unfinished;
    atomic_bool cancelled;
};

/* Lets a stream's next feed start while this one is still being decoded. An engine calls it once `consumed`,
 * `room_wanted` and where the stream stands are final. A frame's first feed is not handed over, so that it can still be
 * replayed on another engine. */
static inline void feed_hand_over(struct item *item, bool between_frames)
{
    struct feed *feed = item->feed;
    if (!feed || !feed->hand_over || !feed->began_in_frame)
        return;
    feed->state = between_frames ? NULL : item->state;
    if (feed->state)
        feed->state->other_holders++;
    feed->is_handed_over = true;
    feed->hand_over(feed);
}

static inline struct checkpoints *checkpoints_of(const struct item *item)
{
    return item->feed ? item->feed->checkpoints : NULL;
}

/* Undoes all that an engine has done with the item, so that it can be decoded again. */
static inline void item_rewind(struct item *item)
{
    if (item->state)
        state_release(item->state);
    if (item->feed) {
        item->feed->past_first_frame = item->feed->began_past_first_frame;
        item->feed->format = item->feed->began_format;
        item->feed->last_boundary.is_known = false;
    }
    if (checkpoints_of(item))
        checkpoints_of(item)->frames = checkpoints_of(item)->count = 0;
    free(item->outputs);
    item->state = NULL;
    item->outputs = NULL;
    item->status = THAW_OK;
    item->engine_used = THAW_ENGINE_AUTO;
    item->size = item->detail = item->consumed = item->frames = item->room_wanted = 0;
    item->output_count = item->size_kind = 0;
    item->has_guessed_wrong |= item->guessed_wrong;
    item->started = item->guessed_wrong = false;
}

/* Finding the room that an item needs takes as long as its input makes it, in one go. So for all but small input, the
 * request's owner may do that itself, off the engines' threads. */
static inline bool item_is_measured_later(const struct item *item)
{
    return item->request && item->request->measures_later && item->input_size > LARGEST_MEASURED_AT_ONCE;
}

/* Before listing more typed outputs, which take far more memory than the headers that declare them. */
static inline bool request_may_list_outputs(struct request *request, uint32_t more)
{
    const uint64_t users = request->users_outputs ? atomic_fetch_add(request->users_outputs, more) : 0;
    const uint64_t own = atomic_fetch_add(&request->outputs, more);
    return own + more <= THAW_WIRE_MAX_OUTPUTS && users + more <= MOST_OUTPUTS_OF_A_USER;
}

#endif
