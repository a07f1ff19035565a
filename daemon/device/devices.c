#include "daemon/device/devices.h"

#include "daemon/device/diagnosis.h"
#include "daemon/device/trial.h"
#include "daemon/device/workers.h"
#include "daemon/log.h"
#include "lib/common/clock.h"

#include <stdlib.h>
#include <string.h>

#define STOP_PATIENCE_NS (SECOND / 2) /* for a start-up that is nearly over */

struct devices {
    const struct service_settings *settings;
    struct queue *queues;
    struct metrics *metrics;

    pthread_mutex_t lock; /* over changes of state */
    pthread_cond_t started;
    _Atomic enum devices_state state;
    pthread_t starter;

    /* The starter's, until the state says that it is done. */
    json_t *description;
    unsigned count;
    struct device *open[MAX_DEVICES];
    struct workers *workers[MAX_DEVICES];
};

struct devices *devices_new(const struct service_settings *settings, struct queue *queues, struct metrics *metrics)
{
    struct devices *devices = malloc(sizeof *devices);
    if (devices)
        *devices = (struct devices){ .settings = settings,
                                     .queues = queues,
                                     .metrics = metrics,
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .started = PTHREAD_COND_INITIALIZER,
                                     .state = DEVICES_IDLE };
    return devices;
}

static const char *put_to_work(struct devices *devices, const struct device_info *info)
{
    struct tuning tuning;
    const char *error = "its work-groups or its local memory are too small";
    if (!tuning_choose(info->limits, devices->settings, &tuning))
        return error;
    struct device *device = device_open(info, &tuning, devices->settings, devices->metrics, &error);
    if (!device)
        return error;
    error = device_try_out(device);
    struct workers *workers = error ? NULL : workers_start(device, &devices->queues[devices->count]);
    if (!workers) {
        device_close(device);
        return error ? error : "its threads cannot be started";
    }
    devices->open[devices->count] = device;
    devices->workers[devices->count++] = workers;
    return NULL;
}

/* With no spec, the best device that works. */
static bool is_wanted(const struct devices *devices, const struct device_info *info, unsigned index)
{
    const struct service_settings *settings = devices->settings;
    bool wanted = settings->device_count == 0 && devices->count == 0;
    for (unsigned i = 0; i < settings->device_count; i++)
        wanted |= device_matches(info, index, settings->devices[i]);
    return wanted && devices->count < MAX_DEVICES;
}

static json_t *consider(struct devices *devices, const struct device_info *info, unsigned index)
{
    json_t *description = device_describe(info, index);
    const char *state = "unused";
    if (is_wanted(devices, info, index)) {
        const char *error = put_to_work(devices, info);
        state = error ? "failed" : "ready";
        log_line(error ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "%s: %s", info->name, error ? error : "ready");
        if (error)
            json_object_set_new(description, "error", json_string(error));
        else
            json_object_set_new(description, "literal_store",
                                json_string(devices->open[devices->count - 1]->literal_store == LITERAL_STORE_CACHED
                                                ? "cached"
                                                : "packed"));
    }
    json_object_set_new(description, "state", json_string(state));
    return description;
}

static void note_unmatched_specs(const struct service_settings *settings, const struct device_info *found,
                                 unsigned count, json_t *problems)
{
    for (unsigned spec = 0; spec < settings->device_count; spec++) {
        bool matched = false;
        for (unsigned i = 0; i < count; i++)
            matched |= device_matches(&found[i], i, settings->devices[spec]);
        if (!matched)
            add_problem(problems, json_sprintf("the setting device=%s selects no device", settings->devices[spec]),
                        json_string("give gpu, cpu, a device's number or part of its name, or leave the setting out"));
    }
}

static void start_all(struct devices *devices)
{
    const struct service_settings *settings = devices->settings;
    struct device_info found[MAX_FOUND];
    json_t *listed = json_array(), *problems = json_array();
    bool switched_off = settings->device_count == 1 && strcmp(settings->devices[0], "none") == 0;
    unsigned count = switched_off ? 0 : discover_devices(found);
    for (unsigned i = 0; i < count; i++)
        json_array_append_new(listed, consider(devices, &found[i], i));
    if (!switched_off)
        diagnose_devices("", secure_getenv("OCL_ICD_VENDORS"), found, count, problems);
    note_unmatched_specs(settings, found, count, problems);
    for (size_t i = 0; i < json_array_size(problems) && !switched_off; i++)
        log_line(LOG_LEVEL_WARNING, "%s; see thawctl devices",
                 json_string_value(json_object_get(json_array_get(problems, i), "cause")));
    devices->description = json_pack("{soso}", "devices", listed, "problems", problems);
}

static void set_state(struct devices *devices, enum devices_state state)
{
    pthread_mutex_lock(&devices->lock);
    devices->state = state;
    pthread_cond_broadcast(&devices->started);
    pthread_mutex_unlock(&devices->lock);
}

static void refuse_queued(struct queue *queue)
{
    for (struct share share = queue_take(queue, UINT64_MAX); share.count > 0; share = queue_take(queue, UINT64_MAX))
        queue_fail(queue, share, THAW_E_NO_DEVICE);
}

static void *start_then_refuse(void *argument)
{
    struct devices *devices = argument;
    start_all(devices);
    set_state(devices, devices->count > 0 ? DEVICES_READY : DEVICES_NONE);
    while (devices->count == 0 && queue_wait(devices->queues, 0) == QUEUE_HAS_WORK)
        refuse_queued(devices->queues);
    return NULL;
}

bool devices_start(struct devices *devices)
{
    if (devices->state != DEVICES_IDLE)
        return true;
    pthread_mutex_lock(&devices->lock);
    if (devices->state == DEVICES_IDLE && pthread_create(&devices->starter, NULL, start_then_refuse, devices) == 0)
        devices->state = DEVICES_STARTING;
    pthread_mutex_unlock(&devices->lock);
    return devices->state != DEVICES_IDLE;
}

/* False if the deadline, which may be NULL, comes first. */
static bool await_start(struct devices *devices, const struct timespec *deadline)
{
    int timed_out = 0;
    pthread_mutex_lock(&devices->lock);
    while (devices->state == DEVICES_STARTING && !timed_out)
        timed_out = deadline ? pthread_cond_clockwait(&devices->started, &devices->lock, CLOCK_MONOTONIC, deadline)
                             : pthread_cond_wait(&devices->started, &devices->lock);
    pthread_mutex_unlock(&devices->lock);
    return !timed_out;
}

bool devices_stop(struct devices *devices)
{
    struct timespec deadline = to_timespec(clock_now() + STOP_PATIENCE_NS);
    if (!await_start(devices, &deadline))
        return false;
    queue_close(devices->queues);
    if (devices->state != DEVICES_IDLE)
        pthread_join(devices->starter, NULL);
    for (unsigned i = 0; i < devices->count; i++) {
        workers_stop(devices->workers[i]);
        device_close(devices->open[i]);
    }
    json_decref(devices->description);
    free(devices);
    return true;
}

enum devices_state devices_state(const struct devices *devices)
{
    return devices->state;
}

unsigned devices_count(const struct devices *devices)
{
    return devices->state == DEVICES_READY ? devices->count : 0;
}

struct device_outlook devices_outlook(const struct devices *devices, unsigned index, uint64_t cost)
{
    const struct device *device = devices->open[index];
    return (struct device_outlook){ .is_cpu = device_is_cpu(device),
                                    .largest_history = resident_limit(&device->resident),
                                    .forecast = workers_forecast(devices->workers[index], cost) };
}

json_t *devices_describe(struct devices *devices)
{
    if (!devices_start(devices))
        return NULL;
    await_start(devices, NULL);
    return json_deep_copy(devices->description);
}
