#include "daemon/server/lane.h"

#include "daemon/server/user.h"
#include "lib/base/clock.h"

static const struct {
    unsigned in_all, per_user;
} places[LANE_COUNT] = {
    [LANE_MEMORY] = { 6, 3 },  [LANE_SLOW] = { 4, 1 },   [LANE_MEASURING] = { 4, 1 },
    [LANE_CLOSING] = { 4, 1 }, [LANE_REPLAY] = { 1, 1 },
};

static struct lane *lane_of(const struct ticket *ticket)
{
    return &ticket->user->server->lanes[ticket->lane];
}

static struct line *line_of(const struct ticket *ticket)
{
    return &ticket->user->lines[ticket->lane];
}

static void stop_waiting(struct ticket *ticket)
{
    struct line *line = line_of(ticket);
    TAILQ_REMOVE(&line->waiting, ticket, in_line);
    if (TAILQ_EMPTY(&line->waiting))
        LIST_REMOVE(line, in_lane);
}

static struct line *next_line(const struct lane *lane, enum lane_id id)
{
    struct line *next = NULL;
    for (struct line *each = LIST_FIRST(&lane->lines); each; each = LIST_NEXT(each, in_lane)) {
        if (each->running < places[id].per_user && (!next || each->used_ns <= next->used_ns))
            next = each;
    }
    return next;
}

static void fill(struct lane *lane, enum lane_id id)
{
    for (struct line *line; lane->running < places[id].in_all && (line = next_line(lane, id));) {
        struct ticket *ticket = TAILQ_FIRST(&line->waiting);
        stop_waiting(ticket);
        lane->running++;
        line->running++;
        if (lane->clock < line->used_ns)
            lane->clock = line->used_ns;
        ticket->state = TICKET_RUNNING;
        ticket->began = clock_now();
        ticket->begin(ticket);
    }
}

void lane_enter(struct user *user, enum lane_id id, struct ticket *ticket, void (*begin)(struct ticket *ticket))
{
    *ticket = (struct ticket){ .user = user, .lane = id, .state = TICKET_WAITING, .begin = begin };
    struct lane *lane = lane_of(ticket);
    struct line *line = line_of(ticket);
    if (TAILQ_EMPTY(&line->waiting)) {
        if (line->used_ns < lane->clock)
            line->used_ns = lane->clock;
        LIST_INSERT_HEAD(&lane->lines, line, in_lane);
    }
    TAILQ_INSERT_TAIL(&line->waiting, ticket, in_line);
    fill(lane, id);
}

static void give_up_place(struct ticket *ticket)
{
    lane_of(ticket)->running--;
    line_of(ticket)->used_ns += clock_now() - ticket->began;
}

void lane_overstay(struct ticket *ticket)
{
    give_up_place(ticket);
    ticket->state = TICKET_OVERSTAYING;
    fill(lane_of(ticket), ticket->lane);
}

void lane_leave(struct ticket *ticket)
{
    if (ticket->state == TICKET_WAITING)
        stop_waiting(ticket);
    if (ticket->state == TICKET_RUNNING)
        give_up_place(ticket);
    if (ticket->state == TICKET_RUNNING || ticket->state == TICKET_OVERSTAYING)
        line_of(ticket)->running--;
    ticket->state = TICKET_OVER;
    fill(lane_of(ticket), ticket->lane);
}
