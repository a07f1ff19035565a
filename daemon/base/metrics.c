#include "daemon/base/metrics.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"

#include <string.h>

/* clang-format off */
static const uint64_t time_bounds[MAX_BOUNDS + 1] = {
    10 * MICROSECOND, 100 * MICROSECOND, 250 * MICROSECOND, 500 * MICROSECOND, MILLISECOND, 2500 * MICROSECOND,
    5 * MILLISECOND, 10 * MILLISECOND, 25 * MILLISECOND, 50 * MILLISECOND, 100 * MILLISECOND, 250 * MILLISECOND,
    SECOND, 10 * SECOND, 60 * SECOND
};
static const uint64_t size_bounds[MAX_BOUNDS + 1] = {
    4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB, GIB
};
/* clang-format on */
static const uint64_t client_bounds[MAX_BOUNDS + 1] = { 1, 2, 4, 8, 16, 32, 64, 128, 256 };

void metrics_init(struct metrics *metrics)
{
    *metrics = (struct metrics){ .batch_sizes.bounds = size_bounds, .batch_clients.bounds = client_bounds };
    for (unsigned engine = 0; engine < ENGINE_NUMBERS; engine++)
        metrics->queue_times[engine].bounds = time_bounds;
    pthread_mutex_init(&metrics->stage_lock, NULL);
}

void metrics_destroy(struct metrics *metrics)
{
    pthread_mutex_destroy(&metrics->stage_lock);
}

static void histogram_add(struct histogram *histogram, uint64_t value, uint64_t times)
{
    unsigned i = 0;
    while (histogram->bounds[i] != 0 && value > histogram->bounds[i])
        i++;
    histogram->counts[i] += times;
    double sum = histogram->sum;
    while (!atomic_compare_exchange_weak(&histogram->sum, &sum, sum + (double)value * (double)times))
        continue;
}

static struct tally *tally_of(struct metrics *metrics, const struct item *item)
{
    unsigned format = item->format_used != THAW_FORMAT_AUTO ? item->format_used : item->format;
    if (format >= FORMAT_NUMBERS || item->status == THAW_E_UNKNOWN_FORMAT)
        format = THAW_FORMAT_AUTO;
    return &metrics->tallies[format][item->engine_used];
}

/* Neighbours mostly share a format and an engine, so they are added up before any counter is touched.
 * Returns the first item that is unlike them. */
static const struct item *count_alike(struct metrics *metrics, const struct item *first, const struct item *end)
{
    struct tally *tally = tally_of(metrics, first);
    uint64_t totals[TALLIED_KINDS] = { 0 };
    const struct item *item = first;
    for (; item < end && tally_of(metrics, item) == tally; item++) {
        totals[TALLIED_FRAMES] += item->frames;
        if (item->status == THAW_OK) {
            totals[TALLIED_INPUT] += item->consumed;
            totals[TALLIED_OUTPUT] += item->size;
        } else if (item->status != THAW_E_CANCELLED) {
            tally->errors[item->status]++;
            metrics->failures++;
        }
    }
    for (unsigned i = 0; i < TALLIED_KINDS; i++)
        tally->totals[i] += totals[i];
    return item;
}

/* Likewise for items that were taken together. One that was decoded on the event loop did not wait at all. */
static const struct item *time_alike(struct metrics *metrics, const struct item *first, const struct item *end)
{
    const struct item *item = first;
    while (item < end && item->taken_at == first->taken_at && item->engine_used == first->engine_used)
        item++;
    const int64_t waited = first->taken_at - first->request->submitted_at;
    histogram_add(&metrics->queue_times[first->engine_used], waited > 0 ? waited : 0, item - first);
    return item;
}

void metrics_count_items(struct metrics *metrics, const struct item *items, uint32_t count)
{
    for (const struct item *item = items; item < items + count;)
        item = count_alike(metrics, item, items + count);
    for (const struct item *item = items; item < items + count;)
        item = time_alike(metrics, item, items + count);
}

void metrics_count_batch(struct metrics *metrics, uint64_t dispatches, uint64_t clients)
{
    metrics->batches++;
    metrics->dispatches += dispatches;
    histogram_add(&metrics->batch_clients, clients, 1);
    uint64_t most = metrics->max_clients_per_batch;
    while (most < clients && !atomic_compare_exchange_weak(&metrics->max_clients_per_batch, &most, clients))
        continue;
}

void metrics_count_batch_size(struct metrics *metrics, uint64_t output)
{
    histogram_add(&metrics->batch_sizes, output, 1);
}

void metrics_time_stage(struct metrics *metrics, const char *name, uint64_t nanoseconds)
{
    pthread_mutex_lock(&metrics->stage_lock);
    unsigned i = 0;
    while (i < metrics->stage_count && strcmp(metrics->stages[i].name, name) != 0)
        i++;
    if (i < MAX_STAGES) {
        if (i == metrics->stage_count)
            metrics->stages[metrics->stage_count++].name = name;
        metrics->stages[i].count++;
        metrics->stages[i].nanoseconds += nanoseconds;
        metrics->stages[i].longest = max_u64(metrics->stages[i].longest, nanoseconds);
    }
    pthread_mutex_unlock(&metrics->stage_lock);
}

static json_t *describe_stages(struct metrics *metrics)
{
    json_t *stages = json_object();
    pthread_mutex_lock(&metrics->stage_lock);
    for (const struct stage_time *stage = metrics->stages; stage < metrics->stages + metrics->stage_count; stage++)
        json_object_set_new(stages, stage->name,
                            json_pack("{sIsIsI}", "count", (json_int_t)stage->count, "nanoseconds",
                                      (json_int_t)stage->nanoseconds, "longest_nanoseconds",
                                      (json_int_t)stage->longest));
    pthread_mutex_unlock(&metrics->stage_lock);
    return stages;
}

static json_int_t total_of(struct metrics *metrics, enum thaw_engine engine, enum tallied what)
{
    uint64_t total = 0;
    for (unsigned format = 0; format < FORMAT_NUMBERS; format++)
        total += metrics->tallies[format][engine].totals[what];
    return (json_int_t)total;
}

static json_int_t total_of_both(struct metrics *metrics, enum tallied what)
{
    return total_of(metrics, THAW_ENGINE_OPENCL, what) + total_of(metrics, THAW_ENGINE_CPU, what);
}

json_t *metrics_describe(struct metrics *metrics)
{
    json_t *frames =
        json_pack("{sIsIsI}", "opencl", total_of(metrics, THAW_ENGINE_OPENCL, TALLIED_FRAMES), "cpu",
                  total_of(metrics, THAW_ENGINE_CPU, TALLIED_FRAMES), "failed", (json_int_t)metrics->failures);
    json_t *bytes =
        json_pack("{sIsI}", "in", total_of_both(metrics, TALLIED_INPUT), "out", total_of_both(metrics, TALLIED_OUTPUT));
    return json_pack("{sososIsIsIsIso}", "frames", frames, "bytes", bytes, "batches", (json_int_t)metrics->batches,
                     "dispatches", (json_int_t)metrics->dispatches, "max_clients_per_batch",
                     (json_int_t)metrics->max_clients_per_batch, "device_memory", (json_int_t)metrics->device_memory,
                     "stages", describe_stages(metrics));
}
