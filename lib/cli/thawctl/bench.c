#include "lib/cli/thawctl/bench.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/cli/thawctl/bench_table.h"
#include "lib/cli/thawctl/crew.h"
#include "lib/cli/thawctl/query.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define USUAL_REQUEST_BYTES (4 * MIB)
#define USUAL_MOST_REQUEST_FRAMES 1024
#define ENOUGH_FOR_ONE_CORE (128 * MIB)

struct bench {
    thaw_client *client;
    const struct options *options;
    struct task task;
    json_t *rows;
};

/* Of the timed runs of one row. */
struct measurement {
    int64_t *durations, *latencies;
    size_t run_count, latency_count;
    uint64_t frames[ENGINE_COUNT];
    double daemon_seconds;
};

static int compare_times(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static double seconds_of(int64_t nanoseconds)
{
    return (double)nanoseconds / (double)SECOND;
}

static double median_seconds(const int64_t *sorted, size_t count)
{
    return seconds_of(sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

/* By nearest rank. */
static double percentile_seconds(const int64_t *sorted, size_t count, unsigned percent)
{
    return seconds_of(sorted[divide_up(count * percent, 100) - 1]);
}

/* One verified run. before and after receive the daemon's status on either side of it, or NULL. */
static bool observe_run(const struct bench *bench, struct crew *crew, uint32_t engine, uint32_t flags,
                        struct report *report, json_t **before, json_t **after)
{
    *before = query_topic(bench->client, THAW_TOPIC_STATUS);
    *after = *before && crew_run(crew, engine, flags, report) ? query_topic(bench->client, THAW_TOPIC_STATUS) : NULL;
    return *after && crew_check(crew);
}

static bool measure_run(const struct bench *bench, struct crew *crew, uint32_t engine, struct measurement *measurement)
{
    struct report report;
    json_t *before, *after;
    bool succeeded = observe_run(bench, crew, engine, 0, &report, &before, &after);
    if (succeeded) {
        measurement->durations[measurement->run_count++] = report.end - report.start;
        memcpy(measurement->latencies + measurement->latency_count, crew->latencies,
               crew->latency_count * sizeof(*crew->latencies));
        measurement->latency_count += crew->latency_count;
        for (size_t i = 0; i < ENGINE_COUNT; i++)
            measurement->frames[i] += report.frames[i];
        measurement->daemon_seconds += number_at(after, "cpu_seconds") - number_at(before, "cpu_seconds");
    }
    json_decref(before);
    json_decref(after);
    return succeeded;
}

static json_t *summarise(const struct crew *crew, uint32_t engine, struct measurement *measurement)
{
    const struct task *task = crew->task;
    json_t *runs = json_array();
    double all_seconds = 0;
    for (size_t i = 0; i < measurement->run_count; i++) {
        json_array_append_new(runs, json_real(seconds_of(measurement->durations[i])));
        all_seconds += seconds_of(measurement->durations[i]);
    }
    qsort(measurement->durations, measurement->run_count, sizeof(int64_t), compare_times);
    qsort(measurement->latencies, measurement->latency_count, sizeof(int64_t), compare_times);

    const struct workload_spec *spec = &task->workload->spec;
    struct frame last = workload_frame(task->workload, task->frame_count - 1);
    json_int_t bytes = (last.start + last.size) * task->passes;
    double seconds = median_seconds(measurement->durations, measurement->run_count);
    json_t *row =
        json_pack("{ss sI sI sf sf so s{sf sf}}", "decoder", task->use_library ? spec->format->library->name : "thaw",
                  "processes", (json_int_t)crew->size, "bytes", bytes, "seconds", seconds, "gb_per_second",
                  (double)bytes / seconds / 1e9, "run_seconds", runs, "latency_seconds", "p50",
                  percentile_seconds(measurement->latencies, measurement->latency_count, 50), "p99",
                  percentile_seconds(measurement->latencies, measurement->latency_count, 99));
    if (!task->use_library)
        json_object_update_new(row, json_pack("{ss s{sI sI} sf}", "engine", engine_name(engine), "frames", "opencl",
                                              (json_int_t)measurement->frames[THAW_ENGINE_OPENCL], "cpu",
                                              (json_int_t)measurement->frames[THAW_ENGINE_CPU], "daemon_cores",
                                              measurement->daemon_seconds / all_seconds));
    return row;
}

/* The first run pins the regions and fills the caches, and does not count. */
static json_t *measure(const struct bench *bench, struct crew *crew, uint32_t engine)
{
    size_t runs = bench->options->bench.runs;
    struct measurement measurement = {
        .durations = calloc(runs, sizeof(int64_t)),
        .latencies = calloc(runs * crew->latency_count, sizeof(int64_t)),
    };
    struct report warm_up;
    bool succeeded = measurement.durations && measurement.latencies;
    if (!succeeded)
        complain("out of memory");
    succeeded = succeeded && crew_run(crew, engine, 0, &warm_up) && crew_check(crew);
    while (succeeded && measurement.run_count < runs)
        succeeded = measure_run(bench, crew, engine, &measurement);
    json_t *row = succeeded ? summarise(crew, engine, &measurement) : NULL;
    free(measurement.durations);
    free(measurement.latencies);
    return row;
}

static json_t *stage_differences(json_t *before, json_t *after)
{
    const char *name;
    json_t *stage, *differences = json_object();
    json_object_foreach(after, name, stage)
    {
        const json_t *earlier = json_object_get(before, name);
        json_int_t count = integer_at(stage, "count") - integer_at(earlier, "count");
        double seconds = seconds_of(integer_at(stage, "nanoseconds") - integer_at(earlier, "nanoseconds"));
        if (count)
            json_object_set_new(differences, name, json_pack("{sI sf}", "count", count, "seconds", seconds));
    }
    return differences;
}

static bool add_stages(const struct bench *bench, struct crew *crew, uint32_t engine, json_t *row)
{
    struct report report;
    json_t *before, *after;
    bool succeeded = observe_run(bench, crew, engine, THAW_TIMED, &report, &before, &after);
    if (succeeded) {
        json_object_set_new(row, "stages",
                            stage_differences(json_object_get(before, "stages"), json_object_get(after, "stages")));
        json_object_set_new(row, "stages_run_seconds", json_real(seconds_of(report.end - report.start)));
    }
    json_decref(before);
    json_decref(after);
    return succeeded;
}

static bool add_row(const struct bench *bench, struct crew *crew, uint32_t engine)
{
    json_t *row = measure(bench, crew, engine);
    if (!row)
        return false;
    json_array_append_new(bench->rows, row);
    if (bench->options->bench.stages && !crew->task->use_library && !add_stages(bench, crew, engine, row))
        return false;
    if (!bench->options->json)
        print_bench_row(row);
    return true;
}

static bool time_daemon(const struct bench *bench, size_t clients)
{
    const struct bench_options *options = &bench->options->bench;
    struct crew crew;
    bool succeeded = crew_start(&crew, &bench->task, clients);
    for (unsigned i = 0; succeeded && i < options->engine_count; i++)
        succeeded = add_row(bench, &crew, options->engines[i]);
    crew_stop(&crew);
    return succeeded;
}

/* One core is slow, so it decodes no more than it takes to get the same mix of frames, and more than caches hold. */
static void shorten_for_one_core(struct task *task)
{
    uint64_t frame_size = task->workload->spec.frame_size;
    uint64_t enough = divide_up(ENOUGH_FOR_ONE_CORE, frame_size);
    task->frame_count = min_u64(task->frame_count, round_up(enough, task->workload->period));
    task->passes = min_u64(task->passes, divide_up(enough, task->frame_count));
}

static bool time_library(const struct bench *bench, size_t processes)
{
    struct task task = bench->task;
    task.use_library = true;
    if (processes == 1)
        shorten_for_one_core(&task);
    struct crew crew;
    bool succeeded = crew_start(&crew, &task, processes) && add_row(bench, &crew, THAW_ENGINE_CPU);
    crew_stop(&crew);
    return succeeded;
}

static bool time_all(const struct bench *bench)
{
    const struct bench_options *options = &bench->options->bench;
    size_t clients = min_u64(options->clients, bench->task.frame_count);
    size_t cores = min_u64(core_count(), bench->task.frame_count);
    if (!time_daemon(bench, clients))
        return false;
    if (options->no_peers || !options->workload.format->library)
        return true;
    bool in_each_client = options->workload.dictionary_size && clients != 1 && clients != cores;
    return time_library(bench, 1) && (cores == 1 || time_library(bench, cores)) &&
           (!in_each_client || time_library(bench, clients));
}

static struct task plan_task(const struct options *options, const struct workload *workload)
{
    const struct bench_options *bench = &options->bench;
    uint64_t fitting = min_u64(USUAL_REQUEST_BYTES, bench->in_flight) / workload->spec.frame_size;
    uint64_t wanted = bench->request_frames ? bench->request_frames : min_u64(fitting, USUAL_MOST_REQUEST_FRAMES);
    return (struct task){
        .workload = workload,
        .frame_count = workload->frame_count,
        .request_frames = min_u64(max_u64(wanted, 1), divide_up(workload->frame_count, bench->clients)),
        .passes = bench->passes,
        .in_flight = bench->in_flight,
        .scattered = bench->scattered,
        .socket = options->socket,
    };
}

/* The daemon answers once its devices have started, so no run waits for that. */
static json_t *ready_devices(thaw_client *client)
{
    json_t *answer = query_topic(client, THAW_TOPIC_DEVICES);
    if (!answer)
        return NULL;
    json_t *devices = json_object_get(answer, "devices"), *names = json_array();
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        if (strcmp(text_at(device, "state"), "ready") == 0)
            json_array_append_new(names, json_string(text_at(device, "name")));
    }
    json_decref(answer);
    return names;
}

static json_t *describe_task(const struct task *task)
{
    const struct workload *workload = task->workload;
    return json_pack("{ss sb sI sI sI sI sI si sb sI sI sI sI sb}", "format", workload->spec.format->name, "ready_made",
                     workload->ready_made, "source_bytes", (json_int_t)workload->source_size, "bytes",
                     (json_int_t)workload->spec.total, "compressed_bytes", (json_int_t)workload->compressed_size,
                     "frames", (json_int_t)workload->frame_count, "frame_size", (json_int_t)workload->spec.frame_size,
                     "level", workload->spec.level, "checksum", workload->spec.checksum, "dictionary_bytes",
                     (json_int_t)workload->spec.trained_size, "request_frames", (json_int_t)task->request_frames,
                     "in_flight", (json_int_t)min_u64(task->in_flight, workload->spec.total), "passes",
                     (json_int_t)task->passes, "scattered", task->scattered);
}

static json_t *describe_library(const struct library *library)
{
    return library
               ? json_pack("{ss ss*}", "name", library->name, "version", library->version ? library->version() : NULL)
               : NULL;
}

static bool bench_workload(thaw_client *client, const struct options *options, const struct workload *workload)
{
    json_t *devices = ready_devices(client);
    if (!devices)
        return false;
    struct bench bench = { client, options, plan_task(options, workload), json_array() };
    json_t *document = json_pack(
        "{so so ss so* si so sI so}", "file", json_file_name(options->files[0]), "devices", devices, "libzstd",
        ZSTD_versionString(), "library", describe_library(workload->spec.format->library), "cores", (int)core_count(),
        "workload", describe_task(&bench.task), "runs", (json_int_t)options->bench.runs, "results", bench.rows);
    if (!document)
        return complain("out of memory");
    if (!options->json)
        print_bench_heading(document);
    bool succeeded = time_all(&bench);
    if (succeeded && options->json)
        print_json(document);
    json_decref(document);
    return succeeded;
}

static bool bench_ready_made(thaw_client *client, const struct options *options)
{
    struct workload workload;
    const char *cause = workload_load(&workload, &options->bench.workload, options->files, options->file_count);
    bool succeeded = cause ? complain("%s", cause) : bench_workload(client, options, &workload);
    workload_release(&workload);
    return succeeded;
}

bool run_bench(thaw_client *client, const struct options *options)
{
    if (options->bench.ready_made)
        return bench_ready_made(client, options);

    const char *path = options->files[0];
    struct contents source;
    int error = read_path(path, options->bench.workload.total, EXCESS_IGNORED, &source);
    if (error)
        return complain("%s: %s", path, strerror(error));

    struct workload workload;
    const char *cause = workload_make(&workload, &options->bench.workload, source.data, source.size);
    free(source.data);
    bool succeeded = cause ? complain("%s: %s", path, cause) : bench_workload(client, options, &workload);
    workload_release(&workload);
    return succeeded;
}
