#include "lib/cli/thawctl/bench_table.h"

#include "lib/cli/message.h"
#include "lib/cli/thawctl/query.h"

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static void print_workload(const json_t *workload)
{
    double ratio = number_at(workload, "bytes") / number_at(workload, "compressed_bytes");
    printf("frames   %lld of %s, %s in all; ", integer_at(workload, "frames"),
           size_text(integer_at(workload, "frame_size")).text, size_text(integer_at(workload, "bytes")).text);
    if (is_set(workload, "ready_made"))
        printf("ready-made, ratio %.2f", ratio);
    else
        printf("%s level %lld, ratio %.2f, %s", text_at(workload, "format"), integer_at(workload, "level"), ratio,
               is_set(workload, "checksum") ? "checksums" : "no checksums");
    if (integer_at(workload, "dictionary_bytes"))
        printf(", a dictionary of %s", size_text(integer_at(workload, "dictionary_bytes")).text);
    bool all = integer_at(workload, "in_flight") == integer_at(workload, "bytes");
    printf("\nload     %lld to a request, %s in flight, %s outputs\n", integer_at(workload, "request_frames"),
           all ? "all" : size_text(integer_at(workload, "in_flight")).text,
           is_set(workload, "scattered") ? "scattered" : "adjacent");
}

void print_bench_heading(const json_t *document)
{
    const json_t *workload = json_object_get(document, "workload"), *devices = json_object_get(document, "devices");
    fputs("file     ", stdout);
    print_escaped(stdout, text_at(document, "file"));
    printf(", %s\n", size_text(integer_at(workload, "source_bytes")).text);
    print_workload(workload);
    fputs(json_array_size(devices) ? "device   " : "device   none", stdout);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        fputs(i ? ", " : "", stdout);
        print_escaped(stdout, json_string_value(json_array_get(devices, i)));
    }
    const json_t *library = json_object_get(document, "library");
    printf("\nhost     cores %lld%s%s%s%s\n", integer_at(document, "cores"), library ? ", " : "",
           text_at(library, "name"), *text_at(library, "version") ? " " : "", text_at(library, "version"));
    printf("timing   median of %lld after a warm-up, passes %lld, every byte verified\n\n",
           integer_at(document, "runs"), integer_at(workload, "passes"));
    printf("%-17s %9s %9s %10s %10s %13s  %s\n", "decoder", "processes", "GB/s", "p50 ms", "p99 ms", "daemon cores",
           "decoded by");
    fflush(stdout);
}

static void print_engines(const json_t *frames)
{
    double opencl = number_at(frames, "opencl"), cpu = number_at(frames, "cpu");
    if (opencl > 0 && cpu > 0)
        printf("%.1f%% opencl, %.1f%% cpu", 100 * opencl / (opencl + cpu), 100 * cpu / (opencl + cpu));
    else
        fputs(opencl > 0 ? "opencl" : "cpu", stdout);
}

/* Stages overlap, so their times can add up to more than the run's. */
static void print_stages(const json_t *row)
{
    const char *name;
    json_t *stage, *stages = json_object_get(row, "stages");
    if (json_object_size(stages) == 0)
        return;
    printf("    %10s %8s %9s  stage, in a run of %.3f ms\n", "ms", "count", "GB/s",
           1e3 * number_at(row, "stages_run_seconds"));
    json_object_foreach(stages, name, stage)
    {
        double seconds = number_at(stage, "seconds");
        printf("    %10.3f %8lld %9.2f  ", 1e3 * seconds, integer_at(stage, "count"),
               number_at(row, "bytes") / seconds / 1e9);
        print_escaped(stdout, name);
        putchar('\n');
    }
}

void print_bench_row(const json_t *row)
{
    const json_t *latency = json_object_get(row, "latency_seconds"), *frames = json_object_get(row, "frames");
    printf("%-10s %-6s %9lld %9.3f %10.3f %10.3f", text_at(row, "decoder"), text_at(row, "engine"),
           integer_at(row, "processes"), number_at(row, "gb_per_second"), 1e3 * number_at(latency, "p50"),
           1e3 * number_at(latency, "p99"));
    if (frames) {
        printf(" %13.2f  ", number_at(row, "daemon_cores"));
        print_engines(frames);
    }
    putchar('\n');
    print_stages(row);
    fflush(stdout);
}
