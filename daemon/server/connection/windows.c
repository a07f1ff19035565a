#include "daemon/server/connection/windows.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#define LONGEST_REVIEW_NS (2 * MILLISECOND)

enum {
    SPARE_PART = 16,   /* of a limit, for growth that nobody foresaw, as when a larger frame begins within a feed */
    HEADROOM_PART = 8, /* of the rest, which large windows leave to small ones if they can */
    SMALL_PART = 16,
    MOST_ROUNDS = 16,
    REVIEW_PERIOD_MS = 100,
    LOOP_SHARE = 20 /* reviews take at most one part in this many of the loop's time */
};

/* The windows that one limit covers. */
struct scope {
    const struct window_set *set;
    bool is_total;
    int64_t capacity, used;
    uint64_t smallest; /* those that have reserved less do not count */
    int64_t stalled_before;
};

/* A later one overrides an earlier. */
enum verdict {
    FITS,
    CANNOT_FINISH, /* it has nothing to wait for, and goes ahead */
    GIVES_UP,      /* the same, while some stream stands still */
    MUST_WAIT
};

static uint64_t within(const struct scope *scope, uint64_t bytes)
{
    return min_u64(bytes, (uint64_t)scope->capacity);
}

static int64_t still_needs(const struct scope *scope, const struct window *window)
{
    return (int64_t)(max_u64(within(scope, window->claim), window->reserved) - window->reserved);
}

static const struct window *next_in(const struct scope *scope, const struct window *window)
{
    return scope->is_total ? LIST_NEXT(window, in_server) : LIST_NEXT(window, in_user);
}

/* Whether it is another one, whose end can be waited for. */
static bool is_worth_waiting_for(const struct scope *scope, const struct window *other, const struct window *window)
{
    return other != window && other->reserved >= scope->smallest &&
           (other->is_busy || other->is_waiting || other->progress_at > scope->stalled_before);
}

/* What is unused once the others that can finish have done so, one after another. It stops counting at `enough`. */
static int64_t available_in_the_end(const struct scope *scope, const struct window *window, int64_t unused,
                                    int64_t enough)
{
    int64_t available = unused, before = INT64_MIN;
    for (int round = 0; round < MOST_ROUNDS && available < enough && available > before; round++) {
        before = available;
        available = unused;
        for (const struct window *each = LIST_FIRST(&scope->set->windows); each; each = next_in(scope, each)) {
            if (is_worth_waiting_for(scope, each, window) && still_needs(scope, each) <= (before > 0 ? before : 0))
                available += (int64_t)each->reserved;
        }
    }
    return available;
}

/* Whether it could reach its claim in the end, if it grew by this much now. */
static bool could_finish(const struct scope *scope, const struct window *window, int64_t growth)
{
    const int64_t needed = still_needs(scope, window) - growth;
    return available_in_the_end(scope, window, scope->capacity - scope->used - growth, needed) >= needed;
}

static int64_t growth_of(const struct scope *scope, const struct window *window)
{
    return (int64_t)within(scope, window->wanted) - (int64_t)window->reserved;
}

static enum verdict weigh(const struct scope *scope, const struct window *window)
{
    const int64_t growth = growth_of(scope, window);
    if (growth <= 0 || (growth <= scope->capacity - scope->used && could_finish(scope, window, growth)))
        return FITS;
    return could_finish(scope, window, 0) ? MUST_WAIT : CANNOT_FINISH;
}

static bool any_holder_stands_still(const struct scope *scope, const struct window *window)
{
    const struct window *each = LIST_FIRST(&scope->set->windows);
    while (each && (each == window || each->reserved == 0 || is_worth_waiting_for(scope, each, window)))
        each = next_in(scope, each);
    return each;
}

/* For one that cannot reach its claim. If all such went ahead together, they would fail together, though the claims may
 * never be reached. So the one that is nearest to its claim goes first, and even that one waits for memory that is on
 * its way. A small one is not held up for a stream that stands still. */
static bool should_let_others_go_first(const struct scope *scope, const struct window *window)
{
    const int64_t unused = scope->capacity - scope->used, growth = growth_of(scope, window);
    const int64_t available = available_in_the_end(scope, window, unused, INT64_MAX), own = still_needs(scope, window);
    if (growth > unused && growth <= available)
        return true;
    if (growth <= unused && window->wanted < (uint64_t)scope->capacity / SMALL_PART &&
        any_holder_stands_still(scope, window))
        return false;
    for (const struct window *each = LIST_FIRST(&scope->set->windows); each; each = next_in(scope, each)) {
        const int64_t needed = still_needs(scope, each);
        if (is_worth_waiting_for(scope, each, window) && needed > (available > 0 ? available : 0) &&
            (needed < own || (needed == own && (uintptr_t)each < (uintptr_t)window)))
            return true;
    }
    return false;
}

/* Or else one large frame that waits for another would first fill all that is left, and stop every small one. */
static bool would_take_headroom(struct scope scope, const struct window *window)
{
    scope.smallest = (uint64_t)scope.capacity / SMALL_PART;
    scope.capacity -= scope.capacity / HEADROOM_PART;
    if (window->wanted < scope.smallest || scope.used + still_needs(&scope, window) <= scope.capacity)
        return false;
    for (const struct window *each = LIST_FIRST(&scope.set->windows); each; each = next_in(&scope, each))
        scope.used -= each != window && each->reserved < scope.smallest ? (int64_t)each->reserved : 0;
    return weigh(&scope, window) == MUST_WAIT;
}

static enum verdict judge_in(const struct window *window, bool is_total)
{
    const struct connection *owner = window->owner;
    const uint64_t limit = (is_total ? owner->limits->total : owner->limits->user)[QUOTA_WINDOW_BYTES];
    const struct window_set *set = is_total ? &owner->server->windows : &owner->user->windows;
    struct scope scope = { .set = set,
                           .is_total = is_total,
                           .capacity = (int64_t)(limit - limit / SPARE_PART),
                           .used = (int64_t)set->reserved,
                           .stalled_before = clock_now() - owner->server->settings->stall_seconds * SECOND };
    enum verdict verdict = weigh(&scope, window);
    if (verdict == FITS)
        return would_take_headroom(scope, window) ? MUST_WAIT : FITS;
    if (verdict == CANNOT_FINISH) {
        scope.capacity = (int64_t)limit;
        verdict = weigh(&scope, window);
    }
    if (verdict != CANNOT_FINISH)
        return verdict;
    if (should_let_others_go_first(&scope, window))
        return MUST_WAIT;
    return any_holder_stands_still(&scope, window) ? GIVES_UP : CANNOT_FINISH;
}

static enum verdict judge(const struct window *window)
{
    const enum verdict own = judge_in(window, false), total = judge_in(window, true);
    return own > total ? own : total;
}

static void set_reserved(struct window *window, uint64_t bytes)
{
    window->owner->user->windows.reserved += bytes - window->reserved;
    window->owner->server->windows.reserved += bytes - window->reserved;
    window->reserved = bytes;
}

/* Work that is too large for a limit is judged as if it just filled it, but it is promised nothing. */
static void begin_work(struct window *window, enum verdict verdict)
{
    const struct connection *owner = window->owner;
    set_reserved(window, window->wanted);
    window->is_granted = verdict == FITS && owner->user->windows.reserved <= owner->limits->user[QUOTA_WINDOW_BYTES] &&
                         owner->server->windows.reserved <= owner->limits->total[QUOTA_WINDOW_BYTES];
    window->is_busy = true;
}

void window_stop_waiting(struct window *window)
{
    TAILQ_REMOVE(&window->owner->server->waiting_windows, window, in_waiting);
    window->is_waiting = false;
}

static void on_review(uv_timer_t *timer);

static void review_after(struct server *server, uint64_t delay_ms)
{
    uv_timer_t *timer = &server->window_review;
    const uint64_t now = uv_now(&server->loop);
    delay_ms = max_u64(now + delay_ms, server->earliest_window_review) - now;
    if (!TAILQ_EMPTY(&server->waiting_windows) &&
        (!uv_is_active((uv_handle_t *)timer) || delay_ms < uv_timer_get_due_in(timer)))
        uv_timer_start(timer, on_review, delay_ms, 0);
}

/* Each that has to go on waiting goes to the back. So the order is kept, and a review that runs out of time goes on
 * where it stopped. */
static void on_review(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    const int64_t began = clock_now();
    const struct window *first_passed = NULL;
    struct window *window;
    while ((window = TAILQ_FIRST(&server->waiting_windows)) != first_passed &&
           clock_now() - began < LONGEST_REVIEW_NS) {
        const enum verdict verdict = judge(window);
        if (verdict == MUST_WAIT) {
            TAILQ_REMOVE(&server->waiting_windows, window, in_waiting);
            TAILQ_INSERT_TAIL(&server->waiting_windows, window, in_waiting);
            first_passed = first_passed ? first_passed : window;
        } else {
            window_stop_waiting(window);
            window->waits_no_more = verdict == GIVES_UP;
            begin_work(window, verdict);
            window->resume(window);
        }
    }
    server->earliest_window_review = uv_now(timer->loop) + (uint64_t)((clock_now() - began) * LOOP_SHARE / MILLISECOND);
    review_after(server, window == first_passed ? REVIEW_PERIOD_MS : 0);
}

bool window_reserve(struct window *window, uint64_t growth, uint64_t claim)
{
    struct server *server = window->owner->server;
    if (!window->is_listed) {
        LIST_INSERT_HEAD(&window->owner->user->windows.windows, window, in_user);
        LIST_INSERT_HEAD(&server->windows.windows, window, in_server);
        window->is_listed = true;
    }
    window->claim = max_u64(claim, window->held);
    window->wanted = window->held + min_u64(growth, window->claim - window->held);
    const enum verdict verdict = judge(window);
    if (verdict != MUST_WAIT || window->waits_no_more) {
        begin_work(window, verdict);
        return true;
    }
    window->is_waiting = true;
    TAILQ_INSERT_TAIL(&server->waiting_windows, window, in_waiting);
    review_after(server, REVIEW_PERIOD_MS);
    return false;
}

static void set_held(struct window *window, uint64_t held, uint64_t claim)
{
    if (held < window->reserved || claim < window->claim)
        review_after(window->owner->server, 0);
    quota_remove(window->owner, QUOTA_WINDOW_BYTES, window->held);
    quota_add(window->owner, QUOTA_WINDOW_BYTES, held);
    set_reserved(window, held);
    window->held = held;
    window->claim = claim;
    window->is_busy = false;
}

bool window_settle(struct window *window, uint64_t held, uint64_t claim, bool made_progress)
{
    const uint64_t promised = window->is_granted ? window->reserved : window->held;
    if (held > promised && quota_excess(window->owner->user, QUOTA_WINDOW_BYTES, held - window->held).key) {
        window_release(window);
        return false;
    }
    if (made_progress)
        window->progress_at = clock_now();
    set_held(window, held, claim);
    return true;
}

void window_release(struct window *window)
{
    if (!window->is_listed)
        return;
    set_held(window, 0, 0);
    LIST_REMOVE(window, in_user);
    LIST_REMOVE(window, in_server);
    window->is_listed = false;
}
