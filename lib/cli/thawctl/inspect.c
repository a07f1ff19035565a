#include "lib/cli/thawctl/inspect.h"

#include "lib/cli/message.h"
#include "lib/cli/thawctl/query.h"

static void print_holdings(const json_t *status)
{
    printf("clients  %lld, users %lld, refusals for a limit %lld\n", integer_at(status, "clients"),
           integer_at(status, "users"), integer_at(status, "limit_refusals"));
    printf("held     regions %lld (%s), dictionaries %lld (%s), streams %lld (windows %s)\n",
           integer_at(status, "regions"), size_text(integer_at(status, "region_bytes")).text,
           integer_at(status, "dictionaries"), size_text(integer_at(status, "dictionary_bytes")).text,
           integer_at(status, "streams"), size_text(integer_at(status, "window_bytes")).text);
    printf("work     requests %lld, items %lld (%s), buffered %s\n", integer_at(status, "requests_in_flight"),
           integer_at(status, "items_in_flight"), size_text(integer_at(status, "bytes_in_flight")).text,
           size_text(integer_at(status, "buffered_bytes")).text);
}

static void print_status(const json_t *status)
{
    const json_t *frames = json_object_get(status, "frames"), *bytes = json_object_get(status, "bytes");
    print_field("daemon   thawd ", status, "version");
    printf(", pid %lld, up %.0f s, %.2f s of CPU\n", integer_at(status, "pid"), number_at(status, "uptime_seconds"),
           number_at(status, "cpu_seconds"));
    print_field("device   ", status, "device_state");
    printf(", %s in use; devices ready %lld, failures %lld\n", size_text(integer_at(status, "device_memory")).text,
           integer_at(status, "devices_ready"), integer_at(status, "device_failures"));
    print_holdings(status);
    printf("frames   %lld by opencl, %lld by cpu, %lld failed\n", integer_at(frames, "opencl"),
           integer_at(frames, "cpu"), integer_at(frames, "failed"));
    printf("bytes    %s in, %s out\n", size_text(integer_at(bytes, "in")).text,
           size_text(integer_at(bytes, "out")).text);
    printf("batches  %lld, with dispatches %lld, most clients in one %lld\n", integer_at(status, "batches"),
           integer_at(status, "dispatches"), integer_at(status, "max_clients_per_batch"));
}

static void print_import(const json_t *kind)
{
    putchar(' ');
    print_escaped(stdout, json_is_string(kind) ? json_string_value(kind) : "");
}

/* What only a device that the daemon uses has. */
static void print_work(const json_t *device)
{
    const char *name, *before = "\n   programs  ";
    json_t *state, *programs = json_object_get(device, "programs");
    json_object_foreach(programs, name, state)
    {
        fputs(before, stdout);
        print_escaped(stdout, name);
        print_field(" ", programs, name);
        before = ", ";
    }
    if (programs)
        printf("\n   batches   %lld, failures %lld", integer_at(device, "batches"), integer_at(device, "failures"));
}

static void print_device(const json_t *device)
{
    printf("%lld: ", integer_at(device, "index"));
    print_field("", device, "name");
    print_field(" (", device, "type");
    fputs(json_is_true(json_object_get(device, "integrated")) ? ", integrated" : "", stdout);
    print_field("), ", device, "state");
    print_field("\n   vendor    ", device, "vendor");
    print_field("\n   platform  ", device, "platform");
    print_field("\n   version   ", device, "version");
    print_field("\n   driver    ", device, "driver");
    printf("\n   memory    %s, %s local\n   units     %lld", size_text(integer_at(device, "memory")).text,
           size_text(integer_at(device, "local_memory")).text, integer_at(device, "compute_units"));
    printf(", cores %lld", integer_at(device, "cores"));
    if (*text_at(device, "uuid"))
        print_field("\n   uuid      ", device, "uuid");
    fputs(length_at(device, "imports") ? "\n   imports  " : "", stdout);
    print_each(device, "imports", print_import);
    if (*text_at(device, "literal_store"))
        print_field("\n   literals  ", device, "literal_store");
    if (*text_at(device, "transfers"))
        print_field("\n   transfers ", device, "transfers");
    print_work(device);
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

bool show_metrics(thaw_client *client, const struct options *options)
{
    (void)options;
    char *text;
    if (thaw_query(client, THAW_TOPIC_METRICS, NULL, 0, NULL, &text) != THAW_OK)
        return complain("%s", thaw_last_error());
    fputs(text, stdout);
    thaw_free(client, text);
    return true;
}
