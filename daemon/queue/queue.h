/* The items that wait for one engine. Thread-safe.
 *
 * The user who has had least of the engine goes next, and a user's clients go in rotation. What an item will cost is
 * only a guess, and its sender can make that wrong, so users are charged for what their turns prove to cost. */
#ifndef THAW_QUEUE_H
#define THAW_QUEUE_H

#include "daemon/base/item.h"

#include <pthread.h>

/* Consecutive items of one request. In a device's queue some may be folded, and then stay with the item that they are
 * folded into. */
struct share {
    struct item *items;
    uint32_t count;
};

struct queue {
    unsigned index; /* which of a client's flows, and of a user's accounts, is its place here */
    void (*finished)(struct queue *queue, struct share share);
    void *owner;

    pthread_mutex_t lock;
    LIST_HEAD(, sleeper) sleepers; /* the latest first */
    TAILQ_HEAD(, account) waiting;
    struct account anonymous;
    unsigned threads;
    unsigned active_users; /* who have items waiting or a turn under way */
    uint64_t clock;        /* what the user who was last served had used */
    struct arrival {
        const struct account *account;
        int64_t at;
    } latest[2]; /* of two different users */
    bool closed;
    _Atomic uint64_t outstanding; /* the cost of the items that were put and have not finished */
};

enum {
    MOST_USERS_IN_A_TURN = 64
};

/* What one of the engine's threads works on at one time: a batch, or a spell of decoding. */
struct turn {
    struct queue *queue;
    int64_t began;
    uint64_t capacity;
    uint64_t taken; /* the cost of its shares */
    bool crowded;   /* another user than its first has brought work lately */
    bool exclusive; /* it is its first user's alone */
    bool closed;
    unsigned bill_count;
    struct bill {
        struct account *account;
        uint64_t advance; /* the guess, which stands against the user until the turn ends */
        uint64_t cost;
    } bills[MOST_USERS_IN_A_TURN];
};

enum queue_event {
    QUEUE_HAS_WORK,
    QUEUE_TIMED_OUT,
    QUEUE_CLOSED
};

void queue_init(struct queue *queue, unsigned index, void (*finished)(struct queue *, struct share), void *owner);
void queue_destroy(struct queue *queue);

/* How many turns the engine can have under way. */
void queue_set_threads(struct queue *queue, unsigned threads);

/* Wakes every waiter, for good. */
void queue_close(struct queue *queue);

/* The cost is the sum of the items'. */
void queue_put(struct queue *queue, struct share share, uint64_t cost);

/* For items that have finished and begin again. They go before the rest of their client's. */
void queue_put_first(struct queue *queue, struct share share);

/* Returns taken items that need another turn; they go before the rest of their client's. */
void queue_put_back(struct queue *queue, struct share share);

/* Queues tasks in place of a taken item that has started. They are items of its request, and so take turns as its
 * client's other items do. Once they have all finished, the item is put back; the owner never sees them. */
void queue_split(struct queue *queue, struct item *item, struct share tasks);

/* Waits for items that a new turn may take. A timeout of 0 is none. */
enum queue_event queue_wait(struct queue *queue, uint64_t timeout_ns);

/* The next client's first items, up to the budget but at least one, free of charge. None if the queue is empty. */
struct share queue_take(struct queue *queue, uint64_t budget);

/* Hands taken items to the owner. They may be freed before this returns. */
void queue_finish(struct queue *queue, struct share share);

/* Finishes taken items that no engine has started, with this status. */
void queue_fail(struct queue *queue, struct share share, enum thaw_status status);

/* Fails as cancelled the request's queued items that have not started. */
void queue_withdraw(struct queue *queue, const struct request *request);

/* `capacity` is about the most cost that the turn can work off. */
void turn_begin(struct turn *turn, struct queue *queue, uint64_t capacity);

/* As queue_take, but none if what waits must not join this turn. */
struct share turn_take(struct turn *turn, uint64_t budget);

/* The same, but the client of a request that the turn has taken from may go again, ahead of its user's other busy
 * clients. The request may be NULL. */
struct share turn_take_preferring(struct turn *turn, uint64_t budget, const struct request *earlier);

/* Notes what work that the turn took from this request has proved to cost. */
void turn_bill(struct turn *turn, const struct request *request, uint64_t cost);

/* Charges its users their bills, or the turn's time at this price if that comes to more. */
void turn_end(struct turn *turn, unsigned cost_per_ns);

#endif
