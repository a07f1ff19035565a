/* Work of which only so much goes on at once, and less for one user. Who has had least of a lane's time is next. */
#ifndef THAW_LANE_H
#define THAW_LANE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct user;

/* All but the last run on the thread pool, which has a thread for each of their places. */
enum lane_id {
    LANE_MEMORY,    /* mapping, copying and releasing */
    LANE_SLOW,      /* what may wait for a device, or take as long as its input makes it */
    LANE_MEASURING, /* finding the room that items need */
    LANE_CLOSING,   /* see user_discard */
    LANE_REPLAY,
    LANE_COUNT
};

enum ticket_state {
    TICKET_WAITING,
    TICKET_RUNNING,
    TICKET_OVERSTAYING,
    TICKET_OVER
};

struct ticket {
    struct user *user;
    enum lane_id lane;
    enum ticket_state state;
    void (*begin)(struct ticket *ticket);
    int64_t began;
    TAILQ_ENTRY(ticket) in_line;
};

/* One user's tickets for one lane. */
struct line {
    TAILQ_HEAD(, ticket) waiting;
    unsigned running;
    int64_t used_ns;
    LIST_ENTRY(line) in_lane;
};

/* All zero is empty. */
struct lane {
    LIST_HEAD(, line) lines; /* that have tickets waiting */
    unsigned running;
    int64_t clock; /* what the user who was last served had used */
};

/* Calls `begin` when there is a place, which may be at once. `begin` must not leave the lane itself. */
void lane_enter(struct user *user, enum lane_id id, struct ticket *ticket, void (*begin)(struct ticket *ticket));

/* From then on, a running ticket holds up only its own user. */
void lane_overstay(struct ticket *ticket);

/* In whatever state it is. One that has begun is in no list, so a copy will do. */
void lane_leave(struct ticket *ticket);

#endif
