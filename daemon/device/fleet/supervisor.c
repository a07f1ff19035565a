#include "daemon/device/fleet/supervisor.h"

#include "daemon/base/log.h"
#include "daemon/device/driver/program.h"
#include "daemon/device/run/trial.h"
#include "daemon/device/run/workers.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define ATTEMPTS_AT_ONCE 2 /* before a program counts as failed */
#define LONGEST_PAUSE_NS (16 * SECOND)
#define PAUSE_PER_ATTEMPT 10 /* so that trying again takes a tenth of the time at most */

/* A program that nobody has asked for is built only once the device has been idle this long, because a build cannot be
 * interrupted for a program that is needed. */
#define UNWANTED_DELAY_NS SECOND

/* A build and its trial may take this long without counting as stuck, even if they use no processor time. */
#define COMPILER_ALLOWANCE_NS (300 * SECOND)

/* A device that has worked and then gives no working context for this long is lost. A driver may need a new process. */
#define LOST_AFTER_NS (20 * SECOND)

/* Far longer than any batch or pin takes on a GPU. */
#define STUCK_AFTER_NS (5 * SECOND)

struct program_state {
    _Atomic enum readiness readiness;
    atomic_bool is_wanted;
    _Atomic(const char *) error; /* static; of the last attempt */
    unsigned failures;           /* in a row */
    int64_t not_before;
};

struct supervisor {
    struct device *device;
    struct workers *workers;
    struct device_listener listener;
    pthread_t thread;
    struct program_state programs[PROGRAM_COUNT]; /* the core's stands for the device */
    int64_t connected_at;
    int64_t lost_at; /* when the device counts as lost if it still fails; 0 until it first fails after working */
    _Atomic int64_t overdue_at; /* when its thread's call to the driver counts as stuck; 0 if it is in none */
    _Atomic uint64_t failures;
    bool stopping; /* under the context's lock */
};

static bool is_connected(const struct supervisor *supervisor)
{
    return supervisor->programs[PROGRAM_CORE].readiness == READY;
}

static uint32_t programs_that_are(const struct supervisor *supervisor, enum readiness readiness)
{
    uint32_t programs = 0;
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        programs |= (uint32_t)(supervisor->programs[id].readiness == readiness) << id;
    return programs;
}

static int64_t due_time(const struct supervisor *supervisor, enum program_id id)
{
    const struct program_state *program = &supervisor->programs[id];
    const struct device *device = supervisor->device;
    if (program->readiness == READY || (id != PROGRAM_CORE && !is_connected(supervisor)))
        return NO_DEADLINE;
    if (id == PROGRAM_CORE || program->is_wanted)
        return program->not_before;
    bool builds_ahead = !device_is_cpu(device) && !device->settings->start_devices_lazily;
    int64_t idle_since = (int64_t)max_u64(supervisor->connected_at, workers_last_batch_at(supervisor->workers));
    return builds_ahead && program->readiness == PENDING ? idle_since + UNWANTED_DELAY_NS : NO_DEADLINE;
}

/* Of those that are due at the same time, the last in the list: OpenZL's is the largest, and needs LZ4's. */
static enum program_id next_program(const struct supervisor *supervisor)
{
    enum program_id next = PROGRAM_CORE;
    for (enum program_id id = 1; id < PROGRAM_COUNT; id++)
        next = due_time(supervisor, id) <= due_time(supervisor, next) ? id : next;
    return next;
}

static void report_loss(const struct device *device)
{
    log_line(LOG_LEVEL_ERROR, "%s: lost, since no new context works", device->info.name);
    if (device->settings->on_device_lost)
        device->settings->on_device_lost();
}

static void note_failure(struct supervisor *supervisor, enum program_id id, const char *error, int64_t duration)
{
    struct program_state *program = &supervisor->programs[id];
    const struct device *device = supervisor->device;
    if (error != program->error)
        log_line(LOG_LEVEL_ERROR, "%s: %s (%s)", device->info.name, error, program_name(id));
    program->error = error;
    program->failures++;

    /* A cached binary may be intact and still not work. If the device itself failed, the binary gets a second try. */
    const bool has_worked = id == PROGRAM_CORE && supervisor->lost_at;
    if (!has_worked && device->context.programs[id] &&
        program->failures == (device->context.has_failed ? ATTEMPTS_AT_ONCE : 1))
        program_discard_cached(&device->info, id, device->context.build_options, device->settings->cache_directory);
    if (program->failures < ATTEMPTS_AT_ONCE)
        return;
    uint64_t pause = min_u64(SECOND << min_u64(program->failures - ATTEMPTS_AT_ONCE, 8), LONGEST_PAUSE_NS);
    program->not_before = clock_now() + (int64_t)max_u64(pause, PAUSE_PER_ATTEMPT * duration);
    if (has_worked && program->failures > ATTEMPTS_AT_ONCE && clock_now() >= supervisor->lost_at)
        report_loss(device);
    else if (has_worked)
        program->not_before = (int64_t)min_u64(program->not_before, supervisor->lost_at);
    program->is_wanted = false;
    program->readiness = UNAVAILABLE;
}

static void note_success(struct supervisor *supervisor, enum program_id id)
{
    struct program_state *program = &supervisor->programs[id];
    if (id == PROGRAM_CORE) {
        supervisor->connected_at = clock_now();
        log_line(LOG_LEVEL_INFO, "%s: ready", supervisor->device->info.name);
    }
    program->error = NULL;
    program->failures = 0;
    program->not_before = 0;
}

static void attempt(struct supervisor *supervisor, enum program_id id)
{
    struct device *device = supervisor->device;
    int64_t start = clock_now();
    supervisor->overdue_at = start + COMPILER_ALLOWANCE_NS;
    const char *error = id == PROGRAM_CORE ? context_connect(&device->context) : NULL;
    if (!error)
        error = device_try_program(device, id);
    if (!error) {
        note_success(supervisor, id);
        supervisor->programs[id].readiness = READY;
        return;
    }
    note_failure(supervisor, id, error, clock_now() - start);
    if (id == PROGRAM_CORE)
        device_disconnect(device);
    else
        context_drop_program(&device->context, id);
}

/* Called with the context's lock, which it releases meanwhile. */
static void take_down(struct supervisor *supervisor)
{
    struct device *device = supervisor->device;
    log_line(LOG_LEVEL_WARNING, "%s: giving up its context for a new one", device->info.name);
    supervisor->overdue_at = clock_now();
    supervisor->lost_at = clock_now() + LOST_AFTER_NS;
    supervisor->failures++;
    device->metrics->device_failures++;
    for (struct program_state *each = supervisor->programs; each < supervisor->programs + PROGRAM_COUNT; each++)
        each->readiness = each->readiness == READY ? PENDING : each->readiness;
    while (device->context.entered > 0)
        pthread_cond_wait(&device->context.changed, &device->context.lock);
    pthread_mutex_unlock(&device->context.lock);
    workers_disconnect(supervisor->workers);
    device_disconnect(device);
    pthread_mutex_lock(&device->context.lock);
}

/* Called with the context's lock. It frees a trial's arena, unless a worker is active and will do that later. */
static void publish(struct supervisor *supervisor)
{
    struct device *device = supervisor->device;
    uint32_t ready = programs_that_are(supervisor, READY);
    uint64_t ready_kinds = 0;
    for (size_t i = 0; i < WORK_KINDS && !device->context.has_failed; i++)
        ready_kinds |= (uint64_t) !(programs_for_kind(i) & ~ready) << i;
    device->context.ready_kinds = ready_kinds;
    bool is_idle = device->context.entered == 0;
    pthread_mutex_unlock(&device->context.lock);
    if (is_idle)
        budget_trim(&device->budget, NO_DEADLINE);
    supervisor->overdue_at = 0;
    supervisor->listener.changed(supervisor->listener.owner);
    pthread_mutex_lock(&device->context.lock);
}

static void *supervise(void *argument)
{
    struct supervisor *supervisor = argument;
    struct device *device = supervisor->device;
    pthread_mutex_lock(&device->context.lock);
    while (!supervisor->stopping) {
        enum program_id id = next_program(supervisor);
        int64_t due = due_time(supervisor, id), now = clock_now();
        if (device->context.has_failed && is_connected(supervisor)) {
            take_down(supervisor);
            publish(supervisor);
        } else if (due <= now) {
            supervisor->overdue_at = now;
            pthread_mutex_unlock(&device->context.lock);
            attempt(supervisor, id);
            pthread_mutex_lock(&device->context.lock);
            publish(supervisor);
        } else if (due == NO_DEADLINE) {
            pthread_cond_wait(&device->context.changed, &device->context.lock);
        } else {
            struct timespec deadline = to_timespec(due);
            pthread_cond_clockwait(&device->context.changed, &device->context.lock, CLOCK_MONOTONIC, &deadline);
        }
    }
    pthread_mutex_unlock(&device->context.lock);
    return NULL;
}

struct supervisor *supervisor_start(struct device *device, struct queue *queue, struct device_listener listener)
{
    struct supervisor *supervisor = malloc(sizeof *supervisor);
    if (supervisor) {
        *supervisor = (struct supervisor){ .device = device, .listener = listener };
        pthread_mutex_lock(&device->context.lock);
        bool has_thread = pthread_create(&supervisor->thread, NULL, supervise, supervisor) == 0;
        supervisor->workers = has_thread ? workers_start(device, queue) : NULL;
        supervisor->stopping = !supervisor->workers;
        pthread_mutex_unlock(&device->context.lock);
        if (supervisor->workers)
            return supervisor;
        if (has_thread)
            pthread_join(supervisor->thread, NULL);
    }
    free(supervisor);
    device_close(device);
    return NULL;
}

bool supervisor_wind_down(struct supervisor *supervisor, int64_t deadline)
{
    const struct timespec nap = to_timespec(MILLISECOND);
    pthread_mutex_lock(&supervisor->device->context.lock);
    supervisor->stopping = true;
    pthread_cond_broadcast(&supervisor->device->context.changed);
    pthread_mutex_unlock(&supervisor->device->context.lock);
    while (supervisor->overdue_at && clock_now() < deadline)
        nanosleep(&nap, NULL);
    return !supervisor->overdue_at;
}

void supervisor_join(struct supervisor *supervisor)
{
    pthread_join(supervisor->thread, NULL);
}

void supervisor_free(struct supervisor *supervisor)
{
    workers_stop(supervisor->workers);
    device_close(supervisor->device);
    free(supervisor);
}

static enum readiness readiness_for(const struct supervisor *supervisor, size_t kind)
{
    if (supervisor->device->context.ready_kinds >> kind & 1)
        return READY;
    return programs_for_kind(kind) & programs_that_are(supervisor, UNAVAILABLE) ? UNAVAILABLE : PENDING;
}

enum readiness supervisor_state(const struct supervisor *supervisor)
{
    return readiness_for(supervisor, FORMAT_INDEX_zstd);
}

struct device_outlook supervisor_outlook(const struct supervisor *supervisor, size_t kind, uint64_t cost)
{
    return (struct device_outlook){ .readiness = readiness_for(supervisor, kind),
                                    .is_cpu = device_is_cpu(supervisor->device),
                                    .largest_history = resident_limit(&supervisor->device->resident),
                                    .forecast = workers_forecast(supervisor->workers, kind, cost) };
}

struct device *supervisor_device(const struct supervisor *supervisor)
{
    return supervisor->device;
}

void supervisor_want(struct supervisor *supervisor, size_t kind)
{
    bool is_news = false;
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        if (programs_for_kind(kind) >> id & 1)
            is_news |= !atomic_exchange(&supervisor->programs[id].is_wanted, true);
    if (!is_news)
        return;
    pthread_mutex_lock(&supervisor->device->context.lock);
    pthread_cond_broadcast(&supervisor->device->context.changed);
    pthread_mutex_unlock(&supervisor->device->context.lock);
}

/* A build may hold up batches, and a CPU's driver compiles inside any batch whose grid is of a new kind. */
int64_t supervisor_stalled_ns(const struct supervisor *supervisor, int64_t compiler_grace)
{
    int64_t now = clock_now(), overdue_at = supervisor->overdue_at,
            wait = workers_longest_wait(supervisor->workers, now);
    int64_t stalled = overdue_at && now - overdue_at > wait ? now - overdue_at : wait;
    if (!supervisor->device->context.has_failed && (overdue_at || device_is_cpu(supervisor->device)))
        stalled -= compiler_grace;
    return stalled > 0 ? stalled : 0;
}

bool supervisor_is_stuck(const struct supervisor *supervisor)
{
    return supervisor_stalled_ns(supervisor, COMPILER_ALLOWANCE_NS) > STUCK_AFTER_NS;
}

void supervisor_describe(const struct supervisor *supervisor, json_t *description)
{
    static const char *const device_states[] = { [PENDING] = "starting", [READY] = "ready", [UNAVAILABLE] = "failed" };
    static const char *const program_states[] = { [PENDING] = "unbuilt", [READY] = "ready", [UNAVAILABLE] = "failed" };
    enum readiness state = supervisor_state(supervisor);
    json_t *programs = json_object();
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++) {
        enum readiness readiness = supervisor->programs[id].readiness; /* as a subscript, GCC 12 loads it plainly */
        json_object_set_new(programs, program_name(id), json_string(program_states[readiness]));
    }
    const char *literal_store = supervisor->device->literal_store == LITERAL_STORE_CACHED ? "cached" : "packed";
    const char *transfers = transfer_method_name(supervisor->device->region_buffers.method);
    json_object_update_new(
        description,
        json_pack("{ssss*ss*ss*sosIsI}", "state", supervisor_is_stuck(supervisor) ? "stuck" : device_states[state],
                  "error", state == UNAVAILABLE ? supervisor->programs[PROGRAM_CORE].error : NULL, "literal_store",
                  state == READY ? literal_store : NULL, "transfers", state == READY ? transfers : NULL, "programs",
                  programs, "batches", (json_int_t)workers_batches(supervisor->workers), "failures",
                  (json_int_t)supervisor->failures));
}
