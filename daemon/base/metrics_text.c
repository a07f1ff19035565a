/* Every label's value is one of our own names, so none needs escaping and no client can add a series. */
#include "daemon/base/metrics_text.h"

#include "lib/base/clock.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STATUS_NAME(name, number, text) [number] = #name,

static const char *const status_names[STATUS_NUMBERS] = { THAW_STATUS_LIST(STATUS_NAME) };
static const char *const engine_names[ENGINE_NUMBERS] = {
    [THAW_ENGINE_AUTO] = "none", [THAW_ENGINE_OPENCL] = "opencl", [THAW_ENGINE_CPU] = "cpu"
};

static const struct from_status {
    const char *key, *name, *type, *help;
} from_status[] = {
    { "uptime_seconds", "thaw_uptime_seconds", "gauge", "Time since the daemon started." },
    { "cpu_seconds", "thaw_cpu_seconds_total", "counter", "Processor time that the daemon has used." },
    { "clients", "thaw_clients", "gauge", "Open connections." },
    { "users", "thaw_users", "gauge", "Users with a connection." },
    { "regions", "thaw_regions", "gauge", "Registered regions." },
    { "region_bytes", "thaw_region_bytes", "gauge", "Size of the registered regions." },
    { "dictionaries", "thaw_dictionaries", "gauge", "Loaded dictionaries." },
    { "dictionary_bytes", "thaw_dictionary_bytes", "gauge", "Size of the loaded dictionaries." },
    { "streams", "thaw_streams", "gauge", "Open streams." },
    { "window_bytes", "thaw_window_bytes", "gauge", "What open streams keep between feeds." },
    { "requests_in_flight", "thaw_requests_in_flight", "gauge", "Requests that await their reply." },
    { "items_in_flight", "thaw_items_in_flight", "gauge", "Items of those requests." },
    { "bytes_in_flight", "thaw_in_flight_bytes", "gauge", "Input and room of those items." },
    { "buffered_bytes", "thaw_buffered_bytes", "gauge", "Inline input in flight, and replies not yet read." },
    { "limit_refusals", "thaw_limit_refusals_total", "counter", "Requests and connections refused at a limit." },
    { "device_memory", "thaw_device_memory_bytes", "gauge", "Memory that the daemon holds on its devices." },
    { "batches", "thaw_batches_total", "counter", "Batches that ran on a device." },
    { "dispatches", "thaw_dispatches_total", "counter", "Kernels launched." },
};

static void introduce(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_counter(FILE *out, const char *name, const char *help, uint64_t value)
{
    introduce(out, name, "counter", help);
    fprintf(out, "%s %" PRIu64 "\n", name, value);
}

static void write_status(FILE *out, const json_t *status)
{
    introduce(out, "thaw_build_info", "gauge", "Always 1; the label gives the daemon's version.");
    fputs("thaw_build_info{version=\"" PACKAGE_VERSION "\"} 1\n", out);
    for (const struct from_status *each = from_status; each < from_status + sizeof from_status / sizeof *each; each++) {
        introduce(out, each->name, each->type, each->help);
        fprintf(out, "%s %.15g\n", each->name, json_number_value(json_object_get(status, each->key)));
    }
    const char *state = json_string_value(json_object_get(status, "device_state"));
    introduce(out, "thaw_device_ready", "gauge", "1 if an OpenCL device is ready for work, else 0.");
    fprintf(out, "thaw_device_ready %d\n", state && strcmp(state, "ready") == 0);
}

static void write_tallies(FILE *out, struct metrics *metrics, enum tallied what, const char *name, const char *help)
{
    introduce(out, name, "counter", help);
    for (unsigned format = THAW_FORMAT_AUTO + 1; format < FORMAT_NUMBERS; format++)
        for (unsigned engine = THAW_ENGINE_OPENCL; engine < ENGINE_NUMBERS; engine++)
            fprintf(out, "%s{format=\"%s\",engine=\"%s\"} %" PRIu64 "\n", name, format_name(format),
                    engine_names[engine], atomic_load(&metrics->tallies[format][engine].totals[what]));
}

static void write_errors_of(FILE *out, const struct tally tallies[ENGINE_NUMBERS], const char *format)
{
    for (unsigned engine = 0; engine < ENGINE_NUMBERS; engine++) {
        for (unsigned status = THAW_OK + 1; status < STATUS_NUMBERS; status++) {
            const uint64_t count = tallies[engine].errors[status];
            if (count == 0 || !status_names[status])
                continue;
            fprintf(out, "thaw_errors_total{format=\"%s\",engine=\"%s\",cause=\"", format, engine_names[engine]);
            for (const char *letter = status_names[status] + strlen("E_"); *letter; letter++)
                putc(tolower(*letter), out);
            fprintf(out, "\"} %" PRIu64 "\n", count);
        }
    }
}

static void write_errors(FILE *out, struct metrics *metrics)
{
    introduce(out, "thaw_errors_total", "counter", "Items and feeds that failed.");
    write_errors_of(out, metrics->tallies[THAW_FORMAT_AUTO], "unknown");
    for (unsigned format = THAW_FORMAT_AUTO + 1; format < FORMAT_NUMBERS; format++)
        write_errors_of(out, metrics->tallies[format], format_name(format));
}

/* The count is that of the buckets as they were read, so the two agree while other threads add. */
static void write_histogram(FILE *out, const char *name, const char *engine, const struct histogram *histogram,
                            double unit)
{
    uint64_t count = 0;
    for (unsigned i = 0; i == 0 || histogram->bounds[i - 1] != 0; i++) {
        count += histogram->counts[i];
        fprintf(out, "%s_bucket{engine=\"%s\",le=\"", name, engine);
        if (histogram->bounds[i] != 0)
            fprintf(out, "%.15g\"} %" PRIu64 "\n", (double)histogram->bounds[i] / unit, count);
        else
            fprintf(out, "+Inf\"} %" PRIu64 "\n", count);
    }
    fprintf(out, "%s_sum{engine=\"%s\"} %.15g\n", name, engine, histogram->sum / unit);
    fprintf(out, "%s_count{engine=\"%s\"} %" PRIu64 "\n", name, engine, count);
}

static void write_histograms(FILE *out, struct metrics *metrics)
{
    const char *opencl = engine_names[THAW_ENGINE_OPENCL];
    introduce(out, "thaw_queue_seconds", "histogram", "Time from an item's or feed's arrival until an engine took it.");
    for (unsigned engine = THAW_ENGINE_OPENCL; engine < ENGINE_NUMBERS; engine++)
        write_histogram(out, "thaw_queue_seconds", engine_names[engine], &metrics->queue_times[engine], SECOND);
    introduce(out, "thaw_batch_bytes", "histogram", "Output that a batch was planned for.");
    write_histogram(out, "thaw_batch_bytes", opencl, &metrics->batch_sizes, 1);
    introduce(out, "thaw_batch_clients", "histogram", "Clients that had work in a batch.");
    write_histogram(out, "thaw_batch_clients", opencl, &metrics->batch_clients, 1);
}

char *metrics_to_text(struct metrics *metrics, const json_t *status)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    write_tallies(out, metrics, TALLIED_FRAMES, "thaw_frames_total", "Frames decoded.");
    write_tallies(out, metrics, TALLIED_INPUT, "thaw_input_bytes_total", "Compressed bytes of successful work.");
    write_tallies(out, metrics, TALLIED_OUTPUT, "thaw_output_bytes_total", "Decoded bytes of successful work.");
    write_errors(out, metrics);
    write_histograms(out, metrics);
    write_counter(out, "thaw_device_failures_total", "Times that a device failed.", metrics->device_failures);
    write_counter(out, "thaw_cpu_replays_total", "Items that a device left to the CPU.", metrics->cpu_replays);
    write_status(out, status);

    const bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
