#include "daemon/device/station.h"

#include "daemon/base/log.h"
#include "daemon/device/program.h"
#include "daemon/device/trial.h"
#include "daemon/formats/format.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>

#define ATTEMPTS_AT_ONCE 2 /* before a program counts as failed */
#define LONGEST_PAUSE_NS (16 * SECOND)
#define PAUSE_PER_ATTEMPT 10 /* so that trying again takes a tenth of the time at most */

/* Programs that nobody has asked for wait until the device has been idle this long: a build cannot be interrupted for
 * one that somebody has. */
#define UNWANTED_DELAY_NS SECOND

/* A build and its trial may take this long without counting as stuck, even if they use no processor time. */
#define COMPILER_ALLOWANCE_NS (300 * SECOND)

static bool is_connected(const struct station *station)
{
    return station->programs[PROGRAM_CORE].readiness == READY;
}

static uint32_t programs_that_are(const struct station *station, enum readiness readiness)
{
    uint32_t programs = 0;
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        programs |= (uint32_t)(station->programs[id].readiness == readiness) << id;
    return programs;
}

static int64_t due_time(const struct station *station, enum program_id id)
{
    const struct station_program *program = &station->programs[id];
    const struct device *device = station->device;
    if (program->readiness == READY || (id != PROGRAM_CORE && !is_connected(station)))
        return NO_DEADLINE;
    if (id == PROGRAM_CORE || program->is_wanted)
        return program->not_before;
    bool builds_ahead = !device_is_cpu(device) && !device->settings->start_devices_lazily;
    int64_t idle_since = (int64_t)max_u64(station->connected_at, workers_last_batch_at(station->workers));
    return builds_ahead && program->readiness == PENDING ? idle_since + UNWANTED_DELAY_NS : NO_DEADLINE;
}

/* Of those that are due at the same time, the last in the list: OpenZL's is the largest, and needs LZ4's. */
static enum program_id next_program(const struct station *station)
{
    enum program_id next = PROGRAM_CORE;
    for (enum program_id id = 1; id < PROGRAM_COUNT; id++)
        next = due_time(station, id) <= due_time(station, next) ? id : next;
    return next;
}

static void note_failure(struct station *station, enum program_id id, const char *error, int64_t duration)
{
    struct station_program *program = &station->programs[id];
    const struct device *device = station->device;
    if (error != program->error)
        log_line(LOG_LEVEL_ERROR, "%s: %s (%s)", device->info.name, error, program_name(id));
    program->error = error;
    program->failures++;

    /* A cached binary may be intact and still no good. After one error of the device's it has another chance. */
    if (device->programs[id] && program->failures == (device->has_failed ? ATTEMPTS_AT_ONCE : 1))
        program_discard_cached(&device->info, id, device->options, device->settings->cache_directory);
    if (program->failures < ATTEMPTS_AT_ONCE)
        return;
    uint64_t pause = min_u64(SECOND << min_u64(program->failures - ATTEMPTS_AT_ONCE, 8), LONGEST_PAUSE_NS);
    program->not_before = clock_now() + (int64_t)max_u64(pause, PAUSE_PER_ATTEMPT * duration);
    program->is_wanted = false;
    program->readiness = UNAVAILABLE;
}

static void note_success(struct station *station, enum program_id id)
{
    struct station_program *program = &station->programs[id];
    if (id == PROGRAM_CORE) {
        station->connected_at = clock_now();
        log_line(LOG_LEVEL_INFO, "%s: ready", station->device->info.name);
    }
    program->error = NULL;
    program->failures = 0;
    program->not_before = 0;
}

static void attempt(struct station *station, enum program_id id)
{
    struct device *device = station->device;
    int64_t start = clock_now();
    station->overdue_at = start + COMPILER_ALLOWANCE_NS;
    const char *error = id == PROGRAM_CORE ? device_connect(device) : NULL;
    if (!error)
        error = device_try_program(device, id);
    if (!error) {
        note_success(station, id);
        station->programs[id].readiness = READY;
        return;
    }
    note_failure(station, id, error, clock_now() - start);
    if (id == PROGRAM_CORE)
        device_disconnect(device);
    else
        device_drop_program(device, id);
}

/* With the device's lock, which it lets go of for the work. */
static void take_down(struct station *station)
{
    struct device *device = station->device;
    log_line(LOG_LEVEL_WARNING, "%s: giving up its context for a new one", device->info.name);
    station->overdue_at = clock_now();
    station->failures++;
    device->metrics->device_failures++;
    for (struct station_program *each = station->programs; each < station->programs + PROGRAM_COUNT; each++)
        each->readiness = each->readiness == READY ? PENDING : each->readiness;
    while (device->entered > 0)
        pthread_cond_wait(&device->changed, &device->lock);
    pthread_mutex_unlock(&device->lock);
    workers_disconnect(station->workers);
    device_disconnect(device);
    pthread_mutex_lock(&device->lock);
}

/* With the device's lock. A trial's arena goes at once unless a worker is about, which will see to it. */
static void publish(struct station *station)
{
    struct device *device = station->device;
    uint32_t ready = programs_that_are(station, READY), ready_formats = 0;
    for (size_t i = 0; i < FORMAT_COUNT && !device->has_failed; i++)
        ready_formats |= (uint32_t) !(programs_for_format(i) & ~ready) << i;
    device->ready_formats = ready_formats;
    bool is_idle = device->entered == 0;
    pthread_mutex_unlock(&device->lock);
    if (is_idle)
        ledger_trim(&device->ledger, NO_DEADLINE);
    station->overdue_at = 0;
    station->listener.changed(station->listener.owner);
    pthread_mutex_lock(&device->lock);
}

static void *keep(void *argument)
{
    struct station *station = argument;
    struct device *device = station->device;
    pthread_mutex_lock(&device->lock);
    while (!station->stopping) {
        enum program_id id = next_program(station);
        int64_t due = due_time(station, id), now = clock_now();
        if (device->has_failed && is_connected(station)) {
            take_down(station);
            publish(station);
        } else if (due <= now) {
            station->overdue_at = now;
            pthread_mutex_unlock(&device->lock);
            attempt(station, id);
            pthread_mutex_lock(&device->lock);
            publish(station);
        } else if (due == NO_DEADLINE) {
            pthread_cond_wait(&device->changed, &device->lock);
        } else {
            struct timespec deadline = to_timespec(due);
            pthread_cond_clockwait(&device->changed, &device->lock, CLOCK_MONOTONIC, &deadline);
        }
    }
    pthread_mutex_unlock(&device->lock);
    return NULL;
}

struct station *station_start(struct device *device, struct queue *queue, struct device_listener listener)
{
    struct station *station = malloc(sizeof *station);
    if (station) {
        *station = (struct station){ .device = device, .listener = listener };
        pthread_mutex_lock(&device->lock);
        bool has_keeper = pthread_create(&station->keeper, NULL, keep, station) == 0;
        station->workers = has_keeper ? workers_start(device, queue) : NULL;
        station->stopping = !station->workers;
        pthread_mutex_unlock(&device->lock);
        if (station->workers)
            return station;
        if (has_keeper)
            pthread_join(station->keeper, NULL);
    }
    free(station);
    device_close(device);
    return NULL;
}

bool station_wind_down(struct station *station, int64_t deadline)
{
    const struct timespec nap = to_timespec(MILLISECOND);
    pthread_mutex_lock(&station->device->lock);
    station->stopping = true;
    pthread_cond_broadcast(&station->device->changed);
    pthread_mutex_unlock(&station->device->lock);
    while (station->overdue_at && clock_now() < deadline)
        nanosleep(&nap, NULL);
    return !station->overdue_at;
}

void station_free(struct station *station)
{
    workers_stop(station->workers);
    device_close(station->device);
    free(station);
}

enum readiness station_state(const struct station *station)
{
    return station_readiness(station, FORMAT_INDEX_zstd);
}

enum readiness station_readiness(const struct station *station, size_t format)
{
    if (station->device->ready_formats >> format & 1)
        return READY;
    return programs_for_format(format) & programs_that_are(station, UNAVAILABLE) ? UNAVAILABLE : PENDING;
}

void station_want(struct station *station, size_t format)
{
    bool is_news = false;
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++)
        if (programs_for_format(format) >> id & 1)
            is_news |= !atomic_exchange(&station->programs[id].is_wanted, true);
    if (!is_news)
        return;
    pthread_mutex_lock(&station->device->lock);
    pthread_cond_broadcast(&station->device->changed);
    pthread_mutex_unlock(&station->device->lock);
}

/* The keeper's build may hold up batches, and a CPU's driver compiles inside any batch whose grid is of a new kind. */
int64_t station_stalled_ns(const struct station *station, int64_t compiler_grace)
{
    int64_t now = clock_now(), overdue_at = station->overdue_at, wait = workers_longest_wait(station->workers, now);
    int64_t stalled = overdue_at && now - overdue_at > wait ? now - overdue_at : wait;
    if (!station->device->has_failed && (overdue_at || device_is_cpu(station->device)))
        stalled -= compiler_grace;
    return stalled > 0 ? stalled : 0;
}

void station_describe(const struct station *station, json_t *description)
{
    static const char *const device_states[] = { [PENDING] = "starting", [READY] = "ready", [UNAVAILABLE] = "failed" };
    static const char *const program_states[] = { [PENDING] = "unbuilt", [READY] = "ready", [UNAVAILABLE] = "failed" };
    enum readiness state = station_state(station);
    json_t *programs = json_object();
    for (enum program_id id = 0; id < PROGRAM_COUNT; id++) {
        enum readiness readiness = station->programs[id].readiness; /* as a subscript, GCC 12 loads it plainly */
        json_object_set_new(programs, program_name(id), json_string(program_states[readiness]));
    }
    const char *literal_store = station->device->literal_store == LITERAL_STORE_CACHED ? "cached" : "packed";
    json_object_update_new(description, json_pack("{ssss*ss*sosIsI}", "state", device_states[state], "error",
                                                  state == UNAVAILABLE ? station->programs[PROGRAM_CORE].error : NULL,
                                                  "literal_store", state == READY ? literal_store : NULL, "programs",
                                                  programs, "batches", (json_int_t)workers_batches(station->workers),
                                                  "failures", (json_int_t)station->failures));
}
