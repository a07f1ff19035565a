#include "daemon/metrics.h"

#include <string.h>

void metrics_init(struct metrics *metrics)
{
    *metrics = (struct metrics){ .stage_count = 0 };
    pthread_mutex_init(&metrics->stage_lock, NULL);
}

void metrics_destroy(struct metrics *metrics)
{
    pthread_mutex_destroy(&metrics->stage_lock);
}

void metrics_count_jobs(struct metrics *metrics, const struct job *jobs, uint32_t count)
{
    uint64_t opencl_frames = 0, cpu_frames = 0, failures = 0, bytes_in = 0, bytes_out = 0;
    for (const struct job *job = jobs; job < jobs + count; job++) {
        *(job->engine_used == THAW_ENGINE_OPENCL ? &opencl_frames : &cpu_frames) += job->frames;
        if (job->status == THAW_OK) {
            bytes_in += job->consumed;
            bytes_out += job->size;
        } else {
            failures += job->status != THAW_E_CANCELLED;
        }
    }
    metrics->opencl_frames += opencl_frames;
    metrics->cpu_frames += cpu_frames;
    metrics->failures += failures;
    metrics->bytes_in += bytes_in;
    metrics->bytes_out += bytes_out;
}

void metrics_count_batch(struct metrics *metrics, uint64_t dispatches, uint64_t clients)
{
    metrics->batches++;
    metrics->dispatches += dispatches;
    uint64_t most = metrics->max_clients_per_batch;
    while (most < clients && !atomic_compare_exchange_weak(&metrics->max_clients_per_batch, &most, clients))
        continue;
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
    }
    pthread_mutex_unlock(&metrics->stage_lock);
}

static json_t *describe_stages(struct metrics *metrics)
{
    json_t *stages = json_object();
    pthread_mutex_lock(&metrics->stage_lock);
    for (const struct stage_time *stage = metrics->stages; stage < metrics->stages + metrics->stage_count; stage++)
        json_object_set_new(
            stages, stage->name,
            json_pack("{sIsI}", "count", (json_int_t)stage->count, "nanoseconds", (json_int_t)stage->nanoseconds));
    pthread_mutex_unlock(&metrics->stage_lock);
    return stages;
}

json_t *metrics_describe(struct metrics *metrics)
{
    json_t *frames = json_pack("{sIsIsI}", "opencl", (json_int_t)metrics->opencl_frames, "cpu",
                               (json_int_t)metrics->cpu_frames, "failed", (json_int_t)metrics->failures);
    json_t *bytes = json_pack("{sIsI}", "in", (json_int_t)metrics->bytes_in, "out", (json_int_t)metrics->bytes_out);
    return json_pack("{sososIsIsIsIso}", "frames", frames, "bytes", bytes, "batches", (json_int_t)metrics->batches,
                     "dispatches", (json_int_t)metrics->dispatches, "max_clients_per_batch",
                     (json_int_t)metrics->max_clients_per_batch, "device_memory", (json_int_t)metrics->device_memory,
                     "stages", describe_stages(metrics));
}
