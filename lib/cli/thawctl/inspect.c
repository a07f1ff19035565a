#include "lib/cli/thawctl/inspect.h"

#include "lib/cli/connect.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/query.h"
#include "lib/common/bytes.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_EXPLAINED_FILE (4 * GIB)

static void print_field(const char *before, const json_t *object, const char *key)
{
    fputs(before, stdout);
    print_escaped(stdout, text_at(object, key));
}

static size_t length_at(const json_t *object, const char *key)
{
    return json_array_size(json_object_get(object, key));
}

static void print_each(const json_t *object, const char *key, void (*print)(const json_t *element))
{
    for (size_t i = 0; i < length_at(object, key); i++)
        print(json_array_get(json_object_get(object, key), i));
}

static void print_status(const json_t *status)
{
    const json_t *frames = json_object_get(status, "frames"), *bytes = json_object_get(status, "bytes");
    print_field("daemon   thawd ", status, "version");
    printf(", pid %lld, up %.0f s, %.2f s of CPU\n", integer_at(status, "pid"), number_at(status, "uptime_seconds"),
           number_at(status, "cpu_seconds"));
    print_field("device   ", status, "device_state");
    printf(", %s in use\n", size_text(integer_at(status, "device_memory")).text);
    printf("clients  %lld, with regions %lld (%s), dictionaries %lld, streams %lld, requests in flight %lld\n",
           integer_at(status, "clients"), integer_at(status, "regions"),
           size_text(integer_at(status, "region_bytes")).text, integer_at(status, "dictionaries"),
           integer_at(status, "streams"), integer_at(status, "requests_in_flight"));
    printf("frames   %lld by opencl, %lld by cpu, %lld failed\n", integer_at(frames, "opencl"),
           integer_at(frames, "cpu"), integer_at(frames, "failed"));
    printf("bytes    %s in, %s out\n", size_text(integer_at(bytes, "in")).text,
           size_text(integer_at(bytes, "out")).text);
    printf("batches  %lld, with dispatches %lld, most clients in one %lld\n", integer_at(status, "batches"),
           integer_at(status, "dispatches"), integer_at(status, "max_clients_per_batch"));
}

static void print_device(const json_t *device)
{
    printf("%lld: ", integer_at(device, "index"));
    print_field("", device, "name");
    print_field(" (", device, "type");
    print_field("), ", device, "state");
    print_field("\n   vendor    ", device, "vendor");
    print_field("\n   platform  ", device, "platform");
    print_field("\n   version   ", device, "version");
    print_field("\n   driver    ", device, "driver");
    printf("\n   memory    %s, %s local\n   units     %lld", size_text(integer_at(device, "memory")).text,
           size_text(integer_at(device, "local_memory")).text, integer_at(device, "compute_units"));
    if (*text_at(device, "literal_store"))
        print_field("\n   literals  ", device, "literal_store");
    if (*text_at(device, "error"))
        print_field("\n   error     ", device, "error");
    putchar('\n');
}

static void print_problem(const json_t *problem)
{
    print_field("problem: ", problem, "cause");
    print_field("\n    fix: ", problem, "fix");
    putchar('\n');
}

static void print_devices(const json_t *answer)
{
    if (length_at(answer, "devices") == 0)
        puts("no OpenCL device");
    print_each(answer, "devices", print_device);
    print_each(answer, "problems", print_problem);
}

static bool show(thaw_client *client, enum thaw_topic topic, void (*print)(const json_t *answer), bool as_json)
{
    json_t *answer = query_topic(client, topic);
    if (!answer)
        return false;
    if (as_json)
        print_json(answer);
    else
        print(answer);
    json_decref(answer);
    return true;
}

bool show_status(thaw_client *client, const struct options *options)
{
    return show(client, THAW_TOPIC_STATUS, print_status, options->json);
}

bool show_devices(thaw_client *client, const struct options *options)
{
    return show(client, THAW_TOPIC_DEVICES, print_devices, options->json);
}

static void print_stream(const json_t *stream)
{
    printf("    %6lld  %-12s %-8s %5lld %s%12lld %12lld %12lld  ", integer_at(stream, "index"), text_at(stream, "kind"),
           text_at(stream, "type"), integer_at(stream, "width"),
           json_is_true(json_object_get(stream, "bounded")) ? "<=" : "  ", integer_at(stream, "count"),
           integer_at(stream, "bytes"), integer_at(stream, "offset"));
    print_field("", stream, "name");
    putchar('\n');
}

static void print_indices(const char *before, const json_t *indices)
{
    fputs(json_array_size(indices) ? before : "", stdout);
    for (size_t i = 0; i < json_array_size(indices); i++)
        printf(" %lld", json_integer_value(json_array_get(indices, i)));
}

static void print_dispatch(const json_t *dispatch)
{
    print_field("      ", dispatch, "kernel");
    printf(": runs %lld, items %lld, groups %lld", integer_at(dispatch, "runs"), integer_at(dispatch, "items"),
           integer_at(dispatch, "groups"));
    print_indices("; reads", json_object_get(dispatch, "inputs"));
    print_indices("; writes", json_object_get(dispatch, "outputs"));
    putchar('\n');
}

static void print_batch(size_t number, const json_t *batch)
{
    printf("  batch %zu: dispatches %lld, arena %s\n", number, integer_at(batch, "dispatches"),
           size_text(integer_at(batch, "arena_bytes")).text);
    printf("    %6s  %-12s %-8s %5s %14s %12s %12s  %s\n", "stream", "kind", "type", "width", "count", "bytes",
           "offset", "name");
    print_each(batch, "streams", print_stream);
    for (size_t i = 0; i < length_at(batch, "waves"); i++) {
        const json_t *wave = json_array_get(json_object_get(batch, "waves"), i);
        printf("    wave %zu%s\n", i, length_at(wave, "dispatches") ? "" : ": launches nothing");
        print_each(wave, "dispatches", print_dispatch);
    }
}

static void print_plan(const char *path, const json_t *plan)
{
    size_t count = integer_at(plan, "batch_count"), listed = length_at(plan, "batches");
    print_escaped(stdout, path);
    print_field(": ", plan, "format");
    printf(", %zu %s\n", count, count == 1 ? "batch" : "batches");
    for (size_t i = 0; i < listed; i++)
        print_batch(i, json_array_get(json_object_get(plan, "batches"), i));
    if (count > listed)
        printf("  and %zu more\n", count - listed);
}

static json_t *plan_of_file(thaw_client *client, const char *path, const struct thaw_params *params)
{
    struct contents contents;
    int error = read_path(path, LARGEST_EXPLAINED_FILE, EXCESS_REFUSED, &contents);
    if (error) {
        complain("%s: %s", path, strerror(error));
        return NULL;
    }
    json_t *plan = query_plan(client, path, &contents, params);
    free(contents.data);
    return plan;
}

bool explain_files(thaw_client *client, const struct options *options)
{
    struct thaw_params params = { .struct_size = sizeof(params) };
    if (!load_dictionary_file(client, options->dictionary, &params))
        return false;

    bool all_explained = true;
    json_t *plans = json_array();
    for (int i = 0; i < options->file_count; i++) {
        json_t *plan = plan_of_file(client, options->files[i], &params);
        if (!plan) {
            all_explained = false;
        } else if (options->json) {
            json_object_set_new(plan, "file", json_file_name(options->files[i]));
            json_array_append(plans, plan);
        } else {
            print_plan(options->files[i], plan);
        }
        json_decref(plan);
    }
    if (options->json)
        print_json(plans);
    json_decref(plans);
    return all_explained;
}
