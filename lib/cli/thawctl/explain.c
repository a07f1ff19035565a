#include "lib/cli/thawctl/explain.h"

#include "lib/base/bytes.h"
#include "lib/cli/connect.h"
#include "lib/cli/message.h"
#include "lib/cli/thawctl/dot.h"
#include "lib/cli/thawctl/query.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_EXPLAINED_FILE (4 * GIB)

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
        const json_t *wave = element_at(batch, "waves", i);
        printf("    wave %zu%s\n", i, length_at(wave, "dispatches") ? "" : ": launches nothing");
        print_each(wave, "dispatches", print_dispatch);
    }
}

/* A width or count of 0 is one that only decoding tells. */
static void print_output(size_t number, const json_t *output)
{
    printf("  output %zu: ", number);
    print_field("", output, "type");
    if (integer_at(output, "width"))
        printf(", width %lld", integer_at(output, "width"));
    if (integer_at(output, "count") || !integer_at(output, "size"))
        printf(", count %lld", integer_at(output, "count"));
    printf(", %lld bytes\n", integer_at(output, "size"));
}

static void print_plan(const char *path, const json_t *plan)
{
    size_t count = integer_at(plan, "batch_count"), listed = length_at(plan, "batches");
    print_escaped(stdout, path);
    print_field(": ", plan, "format");
    printf(", %zu %s\n", count, count == 1 ? "batch" : "batches");
    for (size_t i = 0; i < length_at(plan, "outputs"); i++)
        print_output(i, element_at(plan, "outputs", i));
    for (size_t i = 0; i < listed; i++)
        print_batch(i, element_at(plan, "batches", i));
    if (count > listed)
        printf("  and %zu more\n", count - listed);
    if (json_is_true(json_object_get(plan, "pauses")))
        puts("  the rest depends on what the device answers");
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
    struct thaw_params params = { .struct_size = sizeof(params), .format = options->format };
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
        } else if (options->dot) {
            all_explained &= print_plan_as_dot(options->files[i], plan);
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
