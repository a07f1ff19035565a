#include "lib/cli/thawctl/dot.h"

#include "lib/cli/message.h"
#include "lib/cli/thawctl/query.h"

#include <stdlib.h>
#include <string.h>

/* Within a quoted label, Graphviz gives a meaning to quotes, backslashes and entities. */
static void print_label_text(const char *text)
{
    char *printable = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&printable, &size);
    if (!stream)
        return;
    print_escaped(stream, text);
    fclose(stream);
    for (size_t i = 0; i < size; i++) {
        if (printable[i] == '"' || printable[i] == '\\')
            putchar('\\');
        putchar(printable[i]);
        if (printable[i] == '&')
            fputs("amp;", stdout);
    }
    free(printable);
}

static const char *style_of_stream(const char *kind)
{
    if (strcmp(kind, "stored") == 0)
        return "style=filled, fillcolor=lightblue";
    if (strcmp(kind, "destination") == 0)
        return "style=filled, fillcolor=palegreen";
    return strcmp(kind, "alias") == 0 ? "style=dashed" : "style=solid";
}

static void draw_stream(size_t batch, const json_t *stream)
{
    long long index = integer_at(stream, "index");
    printf("    b%zus%lld [%s, label=\"%lld: ", batch, index, style_of_stream(text_at(stream, "kind")), index);
    print_label_text(text_at(stream, "name"));
    fputs("\\n", stdout);
    print_label_text(text_at(stream, "type"));
    printf(", %s%lld x %lld\"];\n", json_is_true(json_object_get(stream, "bounded")) ? "<= " : "",
           integer_at(stream, "count"), integer_at(stream, "width"));
    if (json_is_integer(json_object_get(stream, "parent")))
        printf("    b%zus%lld -> b%zus%lld [style=dashed];\n", batch, integer_at(stream, "parent"), batch, index);
}

/* Graphviz merges clusters of one name, so the runs of a wave need not be listed together. */
static void draw_run(size_t batch, size_t number, const json_t *run)
{
    const char *name = text_at(run, "name"), *kernel = text_at(run, "kernel");
    printf("    subgraph cluster_b%zuw%lld { label=\"wave %lld\"; b%zur%zu [shape=box, %slabel=\"", batch,
           integer_at(run, "wave"), integer_at(run, "wave"), batch, number, *kernel ? "" : "style=dashed, ");
    print_label_text(name);
    if (*kernel && strcmp(kernel, name) != 0) {
        fputs("\\n", stdout);
        print_label_text(kernel);
    }
    puts("\"]; }");

    const json_t *inputs = json_object_get(run, "inputs"), *outputs = json_object_get(run, "outputs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        printf("    b%zus%lld -> b%zur%zu;\n", batch, json_integer_value(json_array_get(inputs, i)), batch, number);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        printf("    b%zur%zu -> b%zus%lld;\n", batch, number, batch, json_integer_value(json_array_get(outputs, i)));
}

static void draw_batch(size_t number, const json_t *batch)
{
    printf("  subgraph cluster_b%zu {\n    label=\"batch %zu\";\n", number, number);
    for (size_t i = 0; i < length_at(batch, "streams"); i++)
        draw_stream(number, json_array_get(json_object_get(batch, "streams"), i));
    for (size_t i = 0; i < length_at(batch, "runs"); i++)
        draw_run(number, i, json_array_get(json_object_get(batch, "runs"), i));
    puts("  }");
}

void print_plan_as_dot(const char *path, const json_t *plan)
{
    fputs("digraph {\n  rankdir=LR;\n  labelloc=t;\n  label=\"", stdout);
    print_label_text(path);
    fputs(": ", stdout);
    print_label_text(text_at(plan, "format"));
    if ((size_t)integer_at(plan, "batch_count") > length_at(plan, "batches"))
        printf(", the first %zu of %lld batches", length_at(plan, "batches"), integer_at(plan, "batch_count"));
    puts("\";");
    for (size_t i = 0; i < length_at(plan, "batches"); i++)
        draw_batch(i, json_array_get(json_object_get(plan, "batches"), i));
    puts("}");
}
