#include "daemon/queue/queue.h"

#include "daemon/base/folding.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <limits.h>

/* A user who pauses keeps its place for this much of others' work, so that one with little in flight loses nothing. */
#define MOST_CREDIT (256 * MIB)

/* Users who have no more than this waiting share turns. Those with more fill their own. */
#define LIGHT_BACKLOG (8 * MIB)

/* A turn like this would hold up whoever shared it, so its users are kept apart for a while. */
#define LONG_TURN_NS (20 * MILLISECOND)
#define LARGE_BILL (32 * MIB)
#define APART_NS (5 * SECOND)

#define CROWDED_NS SECOND

/* A thread in queue_wait. Whoever wakes it takes it off the list. */
struct sleeper {
    pthread_cond_t woken;
    bool is_listed;
    LIST_ENTRY(sleeper) in_queue;
};

void queue_init(struct queue *queue, unsigned index, void (*finished)(struct queue *, struct share), void *owner)
{
    *queue = (struct queue){ .index = index, .finished = finished, .owner = owner, .threads = 1 };
    TAILQ_INIT(&queue->waiting);
    pthread_mutex_init(&queue->lock, NULL);
}

void queue_destroy(struct queue *queue)
{
    pthread_mutex_destroy(&queue->lock);
}

void queue_set_threads(struct queue *queue, unsigned threads)
{
    pthread_mutex_lock(&queue->lock);
    queue->threads = threads;
    pthread_mutex_unlock(&queue->lock);
}

static void unlist(struct sleeper *sleeper)
{
    if (sleeper->is_listed)
        LIST_REMOVE(sleeper, in_queue);
    sleeper->is_listed = false;
}

/* The latest to fall asleep go first, since their cores are still warm. One long input that passed from each thread to
 * the next would take 8% more CPU time. The caller holds the lock. */
static void wake(struct queue *queue, unsigned count)
{
    for (struct sleeper *sleeper; count > 0 && (sleeper = LIST_FIRST(&queue->sleepers)); count--) {
        unlist(sleeper);
        pthread_cond_signal(&sleeper->woken);
    }
}

void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    wake(queue, UINT_MAX);
    pthread_mutex_unlock(&queue->lock);
}

static uint64_t share_cost(struct share share)
{
    uint64_t cost = 0;
    for (uint32_t i = 0; i < share.count; i += item_span(&share.items[i]))
        cost += share.items[i].cost;
    return cost;
}

static struct account *account_of(struct queue *queue, const struct request *request)
{
    return request->accounts ? &request->accounts[queue->index] : &queue->anonymous;
}

static bool is_active(const struct account *account)
{
    return !TAILQ_EMPTY(&account->flows) || account->turns > 0;
}

static void set_newcomer(struct account *account, struct flow *flow, bool is_newcomer)
{
    account->newcomers += is_newcomer - flow->is_newcomer;
    flow->is_newcomer = is_newcomer;
}

/* A flow is in its account's rotation exactly while it has items, and an account waits exactly while it has flows. */
static void join(struct queue *queue, struct account *account, struct flow *flow)
{
    if (TAILQ_EMPTY(&account->flows)) {
        queue->active_users += !is_active(account);
        account->used = max_u64(account->used, queue->clock - min_u64(queue->clock, MOST_CREDIT));
        TAILQ_INIT(&account->flows);
        TAILQ_INSERT_TAIL(&queue->waiting, account, in_queue);
    }
    TAILQ_INSERT_TAIL(&account->flows, flow, in_account);
    set_newcomer(account, flow, true);
}

static void move_to_front(struct account *account, struct flow *flow)
{
    TAILQ_REMOVE(&account->flows, flow, in_account);
    TAILQ_INSERT_HEAD(&account->flows, flow, in_account);
}

static void leave(struct queue *queue, struct account *account, struct flow *flow)
{
    set_newcomer(account, flow, false);
    TAILQ_REMOVE(&account->flows, flow, in_account);
    if (TAILQ_EMPTY(&account->flows)) {
        TAILQ_REMOVE(&queue->waiting, account, in_queue);
        queue->active_users -= !is_active(account);
    }
}

static void note_arrival(struct queue *queue, const struct account *account, int64_t now)
{
    if (queue->latest[0].account != account)
        queue->latest[1] = queue->latest[0];
    queue->latest[0] = (struct arrival){ account, now };
}

static bool is_crowded(const struct queue *queue, const struct account *account, int64_t now)
{
    const struct arrival *other = &queue->latest[queue->latest[0].account == account];
    return other->account && now - other->at < CROWDED_NS;
}

/* Each item that is under way holds memory. Once a user's hold too much, they are finished before more are begun. */
static bool must_finish_first(const struct account *account, const struct item *item)
{
    return item->started && item->state && account->window_limit > 0 &&
           item->state->held * account->started > account->window_limit;
}

static void insert(struct queue *queue, struct share share, uint64_t cost, bool in_front)
{
    struct item *head = share.items;
    struct flow *flow = &head->request->flows[queue->index];
    struct account *account = account_of(queue, head->request);
    const int64_t now = clock_now();
    head->share_length = share.count;
    head->share_cost = cost;
    head->next_share = NULL;
    pthread_mutex_lock(&queue->lock);
    const bool was_waiting = !TAILQ_EMPTY(&account->flows);
    if (!flow->first) {
        flow->first = flow->last = head;
        join(queue, account, flow);
    } else if (in_front) {
        head->next_share = flow->first;
        flow->first = head;
    } else {
        flow->last->next_share = head;
        flow->last = head;
    }
    account->backlog += cost;
    account->started += head->started;
    if (must_finish_first(account, head))
        move_to_front(account, flow);
    note_arrival(queue, account, now);
    /* Each taker wakes the next, so a user who was waiting already has one on the way. Tasks are too short for that. */
    const bool are_tasks = head->whole && !head->started;
    wake(queue, are_tasks ? (unsigned)max_u64(min_u64(share.count, queue->threads) - 1, 1) : !was_waiting);
    pthread_mutex_unlock(&queue->lock);
}

void queue_put(struct queue *queue, struct share share, uint64_t cost)
{
    atomic_fetch_add(&queue->outstanding, cost);
    insert(queue, share, cost, false);
}

void queue_put_first(struct queue *queue, struct share share)
{
    atomic_fetch_add(&queue->outstanding, share_cost(share));
    queue_put_back(queue, share);
}

void queue_put_back(struct queue *queue, struct share share)
{
    insert(queue, share, share_cost(share), true);
}

void queue_split(struct queue *queue, struct item *item, struct share tasks)
{
    item->unfinished_tasks = tasks.count;
    for (uint32_t i = 0; i < tasks.count; i++)
        tasks.items[i].whole = item;
    queue_put_back(queue, tasks);
}

static bool is_heavy(const struct account *account, int64_t now)
{
    return account->backlog > LIGHT_BACKLOG || now < account->apart_until;
}

/* While others are about, a user whose turns are long leaves them a thread. */
static bool may_begin_a_turn(const struct queue *queue, const struct account *account, int64_t now)
{
    return account->turns == 0 || account->turns + 1 < queue->threads || now >= account->apart_until ||
           !is_crowded(queue, account, now);
}

static bool may_join(const struct turn *turn, const struct account *account, int64_t now)
{
    if (turn->bill_count == 0)
        return may_begin_a_turn(turn->queue, account, now);
    if (turn->closed || turn->bill_count == MOST_USERS_IN_A_TURN || TAILQ_FIRST(&account->flows)->first->request->alone)
        return false;
    if (turn->bill_count == 1 && turn->bills->account == account)
        return true;
    return !turn->exclusive && !is_heavy(account, now);
}

/* Time is charged only when a turn ends, so meanwhile nobody gets more than an equal number of threads. */
static bool goes_before(const struct queue *queue, const struct account *one, const struct account *other)
{
    const bool one_has_enough = one->turns * queue->active_users >= queue->threads;
    const bool other_has_enough = other->turns * queue->active_users >= queue->threads;
    if (one_has_enough != other_has_enough)
        return other_has_enough;
    return one->used + one->advance < other->used + other->advance;
}

/* Without a turn, any account will do. */
static struct account *next_account(const struct queue *queue, const struct turn *turn, int64_t now)
{
    struct account *next = NULL;
    for (struct account *each = TAILQ_FIRST(&queue->waiting); each; each = TAILQ_NEXT(each, in_queue)) {
        if ((!turn || may_join(turn, each, now)) && (!next || goes_before(queue, each, next)))
            next = each;
    }
    return next;
}

static bool has_work(const struct queue *queue)
{
    const int64_t now = clock_now();
    for (const struct account *each = TAILQ_FIRST(&queue->waiting); each; each = TAILQ_NEXT(each, in_queue)) {
        if (may_begin_a_turn(queue, each, now))
            return true;
    }
    return false;
}

enum queue_event queue_wait(struct queue *queue, uint64_t timeout_ns)
{
    struct timespec deadline = to_timespec(clock_now() + (int64_t)timeout_ns);
    struct sleeper sleeper = { .woken = PTHREAD_COND_INITIALIZER };
    int timed_out = 0;
    pthread_mutex_lock(&queue->lock);
    bool found = has_work(queue);
    for (; !found && !queue->closed && !timed_out; found = has_work(queue)) {
        LIST_INSERT_HEAD(&queue->sleepers, &sleeper, in_queue);
        sleeper.is_listed = true;
        timed_out = timeout_ns ? pthread_cond_clockwait(&sleeper.woken, &queue->lock, CLOCK_MONOTONIC, &deadline)
                               : pthread_cond_wait(&sleeper.woken, &queue->lock);
        unlist(&sleeper);
    }
    pthread_cond_destroy(&sleeper.woken);
    enum queue_event event = found ? QUEUE_HAS_WORK : queue->closed ? QUEUE_CLOSED : QUEUE_TIMED_OUT;
    pthread_mutex_unlock(&queue->lock);
    return event;
}

/* The longest start of a queued share that is within the budget, but at least one item. */
static struct share cut_share(struct item *head, uint64_t budget, uint64_t *cost)
{
    *cost = head->share_cost;
    if (*cost <= budget)
        return (struct share){ head, head->share_length };
    struct share share = { head, item_span(head) };
    *cost = head->cost;
    while (share.count < head->share_length && *cost + head[share.count].cost <= budget) {
        *cost += head[share.count].cost;
        share.count += item_span(&head[share.count]);
    }
    return share;
}

static struct share take_from_flow(struct flow *flow, uint64_t budget, uint64_t *cost)
{
    struct item *head = flow->first;
    const struct share share = cut_share(head, budget, cost);
    flow->first = head->next_share;
    if (share.count < head->share_length) {
        struct item *rest = head + share.count;
        rest->share_length = head->share_length - share.count;
        rest->share_cost = head->share_cost - *cost;
        rest->next_share = head->next_share;
        flow->first = rest;
        if (flow->last == head)
            flow->last = rest;
    }
    return share;
}

static struct share take_from(struct queue *queue, struct account *account, uint64_t budget, uint64_t *cost)
{
    struct flow *flow = TAILQ_FIRST(&account->flows);
    const struct share share = take_from_flow(flow, budget, cost);
    account->backlog -= *cost;
    account->started -= share.items->started;
    set_newcomer(account, flow, false);
    if (flow->first) {
        TAILQ_REMOVE(&account->flows, flow, in_account);
        TAILQ_INSERT_TAIL(&account->flows, flow, in_account);
    } else {
        leave(queue, account, flow);
    }
    return share;
}

static void unlock_and_pass_on(struct queue *queue)
{
    wake(queue, !TAILQ_EMPTY(&queue->waiting));
    pthread_mutex_unlock(&queue->lock);
}

struct share queue_take(struct queue *queue, uint64_t budget)
{
    const int64_t now = clock_now();
    uint64_t cost = 0;
    pthread_mutex_lock(&queue->lock);
    struct account *account = next_account(queue, NULL, now);
    const struct share share = account ? take_from(queue, account, budget, &cost) : (struct share){ 0 };
    unlock_and_pass_on(queue);
    return share;
}

void queue_finish(struct queue *queue, struct share share)
{
    struct item *whole = share.items->whole;
    if (!whole) {
        atomic_fetch_sub(&queue->outstanding, share_cost(share));
        queue->finished(queue, share);
    } else if (atomic_fetch_sub(&whole->unfinished_tasks, share.count) == share.count) {
        queue_put_back(queue, (struct share){ whole, 1 });
    }
}

void queue_fail(struct queue *queue, struct share share, enum thaw_status status)
{
    items_unfold(share.items, share.count);
    for (uint32_t i = 0; i < share.count; i++)
        share.items[i].status = status;
    queue_finish(queue, share);
}

void queue_withdraw(struct queue *queue, const struct request *request)
{
    struct flow *flow = &request->flows[queue->index];
    struct account *account = account_of(queue, request);
    struct item *withdrawn = NULL;
    pthread_mutex_lock(&queue->lock);
    for (struct item **link = &flow->first; *link;) {
        struct item *head = *link;
        if (head->request == request && !head->started) {
            *link = head->next_share;
            head->next_share = withdrawn;
            withdrawn = head;
            account->backlog -= head->share_cost;
        } else {
            flow->last = head;
            link = &head->next_share;
        }
    }
    if (withdrawn && !flow->first)
        leave(queue, account, flow);
    pthread_mutex_unlock(&queue->lock);

    while (withdrawn) {
        struct share share = { withdrawn, withdrawn->share_length };
        withdrawn = withdrawn->next_share;
        queue_fail(queue, share, THAW_E_CANCELLED);
    }
}

void turn_begin(struct turn *turn, struct queue *queue, uint64_t capacity)
{
    turn->queue = queue;
    turn->capacity = capacity;
    turn->taken = 0;
    turn->crowded = turn->exclusive = turn->closed = false;
    turn->bill_count = 0;
}

static struct bill *find_bill(struct turn *turn, const struct account *account)
{
    for (unsigned i = 0; i < turn->bill_count; i++) {
        if (turn->bills[i].account == account)
            return &turn->bills[i];
    }
    return NULL;
}

static struct bill *open_bill(struct turn *turn, struct account *account, int64_t now)
{
    struct queue *queue = turn->queue;
    if (turn->bill_count == 0) {
        turn->began = now;
        turn->crowded = is_crowded(queue, account, now);
        queue->clock = max_u64(queue->clock, account->used);
    }
    account->turns++;
    turn->bills[turn->bill_count] = (struct bill){ .account = account };
    return &turn->bills[turn->bill_count++];
}

static struct share take_into(struct turn *turn, struct account *account, uint64_t budget, int64_t now)
{
    struct bill *bill = find_bill(turn, account);
    if (!bill)
        bill = open_bill(turn, account, now);
    turn->exclusive |= is_heavy(account, now);
    turn->closed = TAILQ_FIRST(&account->flows)->first->request->alone;

    uint64_t cost = 0;
    const struct share share = take_from(turn->queue, account, turn->closed ? turn->capacity : budget, &cost);
    turn->taken += cost;
    cost = min_u64(cost, turn->capacity);
    bill->advance += cost;
    account->advance += cost;
    return share;
}

/* Not ahead of a client that has had nothing yet, nor of items that are under way and hold memory. */
static bool may_go_again(const struct account *account, const struct flow *flow)
{
    return flow->first && !flow->first->request->alone && account->newcomers == 0 && account->started == 0;
}

struct share turn_take_preferring(struct turn *turn, uint64_t budget, const struct request *earlier)
{
    struct queue *queue = turn->queue;
    const int64_t now = clock_now();
    pthread_mutex_lock(&queue->lock);
    struct account *account = next_account(queue, turn, now);
    if (earlier && account == account_of(queue, earlier) && may_go_again(account, &earlier->flows[queue->index]))
        move_to_front(account, &earlier->flows[queue->index]);
    const struct share share = account ? take_into(turn, account, budget, now) : (struct share){ 0 };
    unlock_and_pass_on(queue);
    return share;
}

struct share turn_take(struct turn *turn, uint64_t budget)
{
    return turn_take_preferring(turn, budget, NULL);
}

void turn_bill(struct turn *turn, const struct request *request, uint64_t cost)
{
    find_bill(turn, account_of(turn->queue, request))->cost += cost;
}

/* One more than its cost, so that the time of a turn that was billed nothing is shared too. */
static uint64_t weight_of(const struct bill *bill)
{
    return bill->cost + 1;
}

void turn_end(struct turn *turn, unsigned cost_per_ns)
{
    if (turn->bill_count == 0)
        return;
    struct queue *queue = turn->queue;
    const struct bill *end = turn->bills + turn->bill_count;
    const int64_t now = clock_now(), elapsed = now - turn->began;
    uint64_t billed = 0;
    for (const struct bill *bill = turn->bills; bill < end; bill++)
        billed += weight_of(bill);
    const double markup = (double)max_u64((uint64_t)elapsed * cost_per_ns, billed) / (double)billed;

    pthread_mutex_lock(&queue->lock);
    for (const struct bill *bill = turn->bills; bill < end; bill++) {
        struct account *account = bill->account;
        account->advance -= bill->advance;
        account->used += (uint64_t)((double)weight_of(bill) * markup);
        if (elapsed > LONG_TURN_NS || bill->cost > LARGE_BILL)
            account->apart_until = now + APART_NS;
        account->turns--;
        queue->active_users -= !is_active(account);
    }
    pthread_mutex_unlock(&queue->lock);
    turn->bill_count = 0;
}
