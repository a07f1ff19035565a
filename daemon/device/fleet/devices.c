#include "daemon/device/fleet/devices.h"

#include "daemon/base/log.h"
#include "daemon/device/fleet/diagnosis.h"
#include "daemon/device/memory/imports.h"
#include "daemon/device/run/device.h"
#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <stdlib.h>
#include <string.h>

#define STOP_PATIENCE_NS (SECOND / 2)  /* for a start-up that is nearly over */
#define LONGEST_PAUSE_NS (16 * SECOND) /* between searches */

/* What has become of a device that was found. */
struct candidate {
    struct supervisor *supervisor;
    const char *error; /* why it is wanted and has no supervisor */
};

struct devices {
    const struct service_settings *settings;
    struct queue *queues;
    struct metrics *metrics;
    struct device_listener listener;
    pthread_t discovery_thread;

    _Atomic enum devices_state state;
    _Atomic uint64_t version;
    atomic_uint count;
    struct supervisor *supervisors[MAX_DEVICES];

    pthread_mutex_t lock; /* over changes to those, and over the rest */
    pthread_cond_t changed;
    bool has_searched, is_searching, stopping;
    unsigned found_count;
    struct device_info found[MAX_FOUND]; /* past found_count, only the discovery thread uses it */
    struct candidate candidates[MAX_FOUND];
    json_t *problems;
};

struct devices *devices_new(const struct service_settings *settings, struct queue *queues, struct metrics *metrics,
                            struct device_listener listener)
{
    struct devices *devices = calloc(1, sizeof *devices);
    if (!devices)
        return NULL;
    devices->settings = settings;
    devices->queues = queues;
    devices->metrics = metrics;
    devices->listener = listener;
    pthread_mutex_init(&devices->lock, NULL);
    pthread_cond_init(&devices->changed, NULL);
    return devices;
}

static bool is_switched_off(const struct service_settings *settings)
{
    return settings->device_count == 1 && strcmp(settings->devices[0], "none") == 0;
}

/* Whether the other device makes this one needless. Two platforms may well show the same hardware. */
static bool replaces(const struct devices *devices, unsigned other, unsigned index)
{
    const struct device_info *theirs = &devices->found[other], *own = &devices->found[index];
    const struct supervisor *supervisor = devices->candidates[other].supervisor;
    if (!supervisor || supervisor_state(supervisor) == UNAVAILABLE)
        return false;
    return theirs->class > own->class || (theirs->class == own->class && theirs->platform_id != own->platform_id);
}

/* With no spec, the best device that works, and those of its class on its platform. */
static bool is_wanted(const struct devices *devices, unsigned index)
{
    const struct service_settings *settings = devices->settings;
    bool wanted = settings->device_count == 0;
    for (unsigned other = 0; other < devices->found_count; other++)
        wanted = wanted && !replaces(devices, other, index);
    for (unsigned i = 0; i < settings->device_count; i++)
        wanted |= device_matches(&devices->found[index], index, settings->devices[i]);
    return wanted;
}

static void supervisor_changed(void *owner);

static const char *put_to_work(struct devices *devices, unsigned index)
{
    const struct device_info *info = &devices->found[index];
    struct tuning tuning;
    if (!tuning_choose(info->limits, devices->settings, &tuning))
        return "its work-groups or its local memory are too small";
    struct device *device = device_new(info, &tuning, devices->settings, devices->metrics);
    struct supervisor *supervisor = device ? supervisor_start(device, &devices->queues[devices->count],
                                                              (struct device_listener){ supervisor_changed, devices })
                                           : NULL;
    if (!supervisor)
        return "there is no memory or no thread for it";
    devices->candidates[index].supervisor = devices->supervisors[devices->count] = supervisor;
    devices->count++;
    return NULL;
}

static unsigned count_supervisors(const struct devices *devices, enum readiness state)
{
    unsigned count = 0;
    for (unsigned i = 0; i < devices->count; i++)
        count += supervisor_state(devices->supervisors[i]) == state;
    return count;
}

/* Called with the lock, which it releases. A device that takes over from a failed one is started before the state
 * changes, so that work waits for it. */
static void review(struct devices *devices)
{
    for (unsigned i = 0; i < devices->found_count && devices->count < MAX_DEVICES && !devices->stopping; i++) {
        struct candidate *candidate = &devices->candidates[i];
        const char *error = !candidate->supervisor && is_wanted(devices, i) ? put_to_work(devices, i) : NULL;
        if (error && error != candidate->error)
            log_line(LOG_LEVEL_ERROR, "%s: %s", devices->found[i].name, error);
        candidate->error = error;
    }
    unsigned failed = count_supervisors(devices, UNAVAILABLE);
    devices->state = count_supervisors(devices, READY) ? DEVICES_READY
                     : failed < devices->count         ? DEVICES_STARTING
                                                       : DEVICES_NONE;
    devices->version++;
    pthread_cond_broadcast(&devices->changed);
    pthread_mutex_unlock(&devices->lock);
    devices->listener.changed(devices->listener.owner);
}

static void supervisor_changed(void *owner)
{
    struct devices *devices = owner;
    pthread_mutex_lock(&devices->lock);
    review(devices);
}

static json_t *find_problems(const struct service_settings *settings, const struct device_info *found, unsigned count)
{
    json_t *problems = json_array();
    if (!is_switched_off(settings))
        diagnose_devices("", secure_getenv("OCL_ICD_VENDORS"), found, count, problems);
    for (unsigned spec = 0; spec < settings->device_count; spec++) {
        bool matched = false;
        for (unsigned i = 0; i < count; i++)
            matched |= device_matches(&found[i], i, settings->devices[spec]);
        if (!matched)
            add_problem(problems, json_sprintf("the setting device=%s selects no device", settings->devices[spec]),
                        json_string("give gpu, cpu, a device's number or part of its name, or leave the setting out"));
    }
    return problems;
}

/* Called with the lock, which it releases meanwhile. */
static void search(struct devices *devices)
{
    const struct service_settings *settings = devices->settings;
    unsigned count = devices->found_count;
    bool is_first = !devices->has_searched;
    devices->is_searching = true;
    pthread_mutex_unlock(&devices->lock);
    if (!is_switched_off(settings))
        count = is_first ? discover_devices(devices->found) : discover_late_devices(devices->found, count);
    json_t *problems = find_problems(settings, devices->found, count);
    for (size_t i = 0; i < json_array_size(problems) && is_first && !is_switched_off(settings); i++)
        log_line(LOG_LEVEL_WARNING, "%s; see thawctl devices",
                 json_string_value(json_object_get(json_array_get(problems, i), "cause")));

    pthread_mutex_lock(&devices->lock);
    json_decref(devices->problems);
    devices->problems = problems;
    devices->found_count = count;
    devices->has_searched = true;
    devices->is_searching = false;
    review(devices);
    pthread_mutex_lock(&devices->lock);
}

static bool misses_a_device(const struct devices *devices)
{
    bool misses = devices->state == DEVICES_NONE || !devices->problems || json_array_size(devices->problems) > 0;
    for (unsigned i = 0; i < devices->found_count; i++)
        misses |= devices->candidates[i].error != NULL;
    return misses && !is_switched_off(devices->settings);
}

static void *keep_searching(void *argument)
{
    struct devices *devices = argument;
    int64_t pause = SECOND, due = 0;
    pthread_mutex_lock(&devices->lock);
    while (!devices->stopping) {
        struct timespec deadline = to_timespec(due);
        if (devices->has_searched && !misses_a_device(devices)) {
            pthread_cond_wait(&devices->changed, &devices->lock);
        } else if (clock_now() < due) {
            pthread_cond_clockwait(&devices->changed, &devices->lock, CLOCK_MONOTONIC, &deadline);
        } else {
            search(devices);
            due = clock_now() + pause;
            pause = (int64_t)min_u64(2 * pause, LONGEST_PAUSE_NS);
        }
    }
    pthread_mutex_unlock(&devices->lock);
    return NULL;
}

bool devices_start(struct devices *devices)
{
    if (devices->state != DEVICES_IDLE)
        return true;
    pthread_mutex_lock(&devices->lock);
    if (devices->state == DEVICES_IDLE &&
        pthread_create(&devices->discovery_thread, NULL, keep_searching, devices) == 0)
        devices->state = DEVICES_STARTING;
    pthread_mutex_unlock(&devices->lock);
    return devices->state != DEVICES_IDLE;
}

static bool stop_searching(struct devices *devices, int64_t deadline)
{
    const struct timespec until = to_timespec(deadline);
    pthread_mutex_lock(&devices->lock);
    devices->stopping = true;
    pthread_cond_broadcast(&devices->changed);
    while (devices->is_searching &&
           pthread_cond_clockwait(&devices->changed, &devices->lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    bool stopped = !devices->is_searching;
    pthread_mutex_unlock(&devices->lock);
    return stopped;
}

bool devices_stop(struct devices *devices)
{
    int64_t deadline = clock_now() + STOP_PATIENCE_NS;
    bool stopped = stop_searching(devices, deadline);
    if (stopped && devices->state != DEVICES_IDLE)
        pthread_join(devices->discovery_thread, NULL);
    for (unsigned i = 0; i < devices->count; i++)
        stopped = supervisor_wind_down(devices->supervisors[i], deadline) && stopped;
    if (!stopped)
        return false;
    for (unsigned i = 0; i < devices->count; i++) /* all of them first, since each one's listener looks at the others */
        supervisor_join(devices->supervisors[i]);
    for (unsigned i = 0; i < devices->count; i++)
        supervisor_free(devices->supervisors[i]);
    json_decref(devices->problems);
    free(devices);
    return true;
}

enum devices_state devices_state(const struct devices *devices)
{
    return devices->state;
}

uint64_t devices_version(const struct devices *devices)
{
    return devices->version;
}

unsigned devices_count(const struct devices *devices)
{
    return devices->count;
}

struct device_outlook devices_outlook(const struct devices *devices, unsigned index, size_t kind, uint64_t cost)
{
    return supervisor_outlook(devices->supervisors[index], kind, cost);
}

void devices_want(struct devices *devices, unsigned index, size_t kind)
{
    supervisor_want(devices->supervisors[index], kind);
}

/* Returns with the lock held, unless it fails. */
static bool await_start(struct devices *devices)
{
    if (!devices_start(devices))
        return false;
    pthread_mutex_lock(&devices->lock);
    while (devices->state == DEVICES_STARTING || count_supervisors(devices, PENDING) > 0)
        pthread_cond_wait(&devices->changed, &devices->lock);
    return true;
}

static enum thaw_status find_importer(const struct devices *devices, const struct exported_memory *exported,
                                      struct device **importer, const char **why)
{
    bool any_can = false;
    for (unsigned i = 0; i < devices->count; i++) {
        struct device *device = supervisor_device(devices->supervisors[i]);
        bool can = device_can_import(&device->info, exported->is_dma_buf);
        any_can |= can;
        if (can && memcmp(device->info.uuid, exported->uuid, sizeof exported->uuid) == 0)
            *importer = device;
    }
    if (*importer)
        return THAW_OK;
    if (any_can) {
        *why = "no OpenCL device in use has this UUID; see thawctl devices";
        return THAW_E_NO_DEVICE;
    }
    *why = exported->is_dma_buf ? "unsupported: no OpenCL device in use has cl_khr_external_memory_dma_buf"
                                : "unsupported: no OpenCL device in use has cl_khr_external_memory_opaque_fd";
    return THAW_E_UNSUPPORTED;
}

enum thaw_status devices_import(struct devices *devices, struct memory *memory, const struct exported_memory *exported,
                                const char **why)
{
    struct device *device = NULL;
    *why = "the device has failed; see thawctl devices";
    if (!await_start(devices))
        return THAW_E_NO_DEVICE;
    pthread_mutex_unlock(&devices->lock);
    enum thaw_status status = find_importer(devices, exported, &device, why);
    if (status != THAW_OK || !context_enter(&device->context))
        return status != THAW_OK ? status : THAW_E_NO_DEVICE;
    status = import_memory(&device->region_buffers, &device->import_readers, memory, exported, why);
    context_leave(&device->context);
    return status;
}

unsigned devices_index_of(const struct devices *devices, const struct memory *memory)
{
    unsigned index = 0;
    while (&supervisor_device(devices->supervisors[index])->region_buffers != memory->import->buffer.owner)
        index++;
    return index;
}

int64_t devices_stalled_ns(const struct devices *devices, int64_t compiler_grace)
{
    uint64_t longest = 0;
    for (unsigned i = 0; i < devices->count; i++)
        longest = max_u64(longest, (uint64_t)supervisor_stalled_ns(devices->supervisors[i], compiler_grace));
    return (int64_t)longest;
}

void devices_add_status(const struct devices *devices, json_t *status)
{
    static const char *const state_names[] = {
        [DEVICES_IDLE] = "idle", [DEVICES_STARTING] = "starting", [DEVICES_READY] = "ready", [DEVICES_NONE] = "none"
    };
    unsigned ready = 0, stuck = 0;
    for (unsigned i = 0; i < devices->count; i++) {
        const bool is_stuck = supervisor_is_stuck(devices->supervisors[i]);
        stuck += is_stuck;
        ready += !is_stuck && supervisor_state(devices->supervisors[i]) == READY;
    }
    const char *state = stuck > 0 && ready == 0 ? "stuck" : state_names[atomic_load(&devices->state)];
    json_object_set_new(status, "device_state", json_string(state));
    json_object_set_new(status, "device_failures", json_integer((json_int_t)devices->metrics->device_failures));
    json_object_set_new(status, "devices_ready", json_integer(ready));
}

static json_t *describe_candidate(const struct devices *devices, unsigned index)
{
    const struct candidate *candidate = &devices->candidates[index];
    json_t *description = device_describe(&devices->found[index], index);
    if (candidate->supervisor)
        supervisor_describe(candidate->supervisor, description);
    else
        json_object_update_new(description, json_pack("{ssss*}", "state", candidate->error ? "failed" : "unused",
                                                      "error", candidate->error));
    return description;
}

json_t *devices_describe(struct devices *devices)
{
    if (!await_start(devices))
        return NULL;
    json_t *listed = json_array();
    for (unsigned i = 0; i < devices->found_count; i++)
        json_array_append_new(listed, describe_candidate(devices, i));
    json_t *description = json_pack("{soso}", "devices", listed, "problems",
                                    devices->problems ? json_deep_copy(devices->problems) : json_array());
    pthread_mutex_unlock(&devices->lock);
    return description;
}
