#include "lib/cli/thawctl/dot.h"

#include "lib/base/bytes.h"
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

/* What the drawing knows of a stream. */
struct sketch {
    const json_t *stream;
    const char *colour;
    bool is_operand, is_written, is_renamed;
};

struct drawing {
    size_t batch, count;
    struct sketch *sketches; /* by index, and one more that stands for any stream that is not listed */
};

static struct sketch *sketch_of(const struct drawing *drawing, const json_t *index)
{
    return &drawing->sketches[json_is_integer(index) ? min_u64(json_integer_value(index), drawing->count)
                                                     : drawing->count];
}

static struct sketch *parent_of(const struct drawing *drawing, const json_t *stream)
{
    return sketch_of(drawing, json_object_get(stream, "parent"));
}

/* Nearly every run of an OpenZL plan names these, so their edges would hide the graph. */
static bool is_bookkeeping(const json_t *stream)
{
    static const char *const names[] = { "tables", "fault", "faults", "secret" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(text_at(stream, "name"), names[i]) == 0)
            return true;
    return false;
}

static bool is_drawn(const struct sketch *sketch)
{
    return sketch->stream && sketch->is_operand && !is_bookkeeping(sketch->stream);
}

static bool launches(const json_t *run)
{
    return *text_at(run, "kernel");
}

static void sketch_stream(const struct drawing *drawing, const json_t *stream)
{
    const char *kind = text_at(stream, "kind"), *inherited = parent_of(drawing, stream)->colour;
    *sketch_of(drawing, json_object_get(stream, "index")) =
        (struct sketch){ stream, .colour = strcmp(kind, "stored") == 0        ? "lightblue"
                                           : strcmp(kind, "destination") == 0 ? "palegreen"
                                           : inherited                        ? inherited
                                                                              : "white" };
}

static void sketch_run(const struct drawing *drawing, const json_t *run)
{
    for (size_t i = 0; i < length_at(run, "inputs"); i++)
        sketch_of(drawing, element_at(run, "inputs", i))->is_operand = true;
    for (size_t i = 0; i < length_at(run, "outputs"); i++) {
        struct sketch *output = sketch_of(drawing, element_at(run, "outputs", i));
        output->is_operand = true;
        *(launches(run) ? &output->is_written : &output->is_renamed) = true;
    }
}

static void draw_alias_edge(const struct drawing *drawing, const struct sketch *from, const struct sketch *to)
{
    if (is_drawn(from) && is_drawn(to))
        printf("  b%zus%td -> b%zus%td [style=dashed];\n", drawing->batch, from - drawing->sketches, drawing->batch,
               to - drawing->sketches);
}

/* An edge follows the data: from a part that a kernel writes to the whole, and from the whole to a part that is read.
 */
static void draw_stream(const struct drawing *drawing, const struct sketch *sketch)
{
    const json_t *stream = sketch->stream;
    const struct sketch *parent = parent_of(drawing, stream);
    printf("  b%zus%lld [style=\"filled%s\", fillcolor=%s, label=\"%lld: ", drawing->batch, integer_at(stream, "index"),
           parent->stream ? ",dashed" : "", sketch->colour, integer_at(stream, "index"));
    print_label_text(text_at(stream, "name"));
    fputs("\\n", stdout);
    print_label_text(text_at(stream, "type"));
    printf(", %s%lld x %lld\"];\n", json_is_true(json_object_get(stream, "bounded")) ? "<= " : "",
           integer_at(stream, "count"), integer_at(stream, "width"));
    if (sketch->is_written)
        draw_alias_edge(drawing, sketch, parent);
    else if (!sketch->is_renamed && strcmp(text_at(parent->stream, "kind"), "stored") != 0)
        draw_alias_edge(drawing, parent, sketch);
}

static void draw_launch(const struct drawing *drawing, size_t number, const json_t *run)
{
    size_t batch = drawing->batch;
    printf("  b%zur%zu [shape=box, label=\"", batch, number);
    print_label_text(text_at(run, "name"));
    fputs("\\n", stdout);
    print_label_text(text_at(run, "kernel"));
    printf("\"];\n  { rank=same; b%zuw%lld; b%zur%zu; }\n", batch, integer_at(run, "wave"), batch, number);
    for (size_t i = 0; i < length_at(run, "inputs"); i++)
        if (is_drawn(sketch_of(drawing, element_at(run, "inputs", i))))
            printf("  b%zus%lld -> b%zur%zu;\n", batch, json_integer_value(element_at(run, "inputs", i)), batch,
                   number);
    for (size_t i = 0; i < length_at(run, "outputs"); i++)
        if (is_drawn(sketch_of(drawing, element_at(run, "outputs", i))))
            printf("  b%zur%zu -> b%zus%lld;\n", batch, number, batch,
                   json_integer_value(element_at(run, "outputs", i)));
}

static void draw_renaming(const struct drawing *drawing, const json_t *run)
{
    for (size_t i = 0; i < length_at(run, "inputs"); i++)
        for (size_t j = 0; j < length_at(run, "outputs"); j++)
            draw_alias_edge(drawing, sketch_of(drawing, element_at(run, "inputs", i)),
                            sketch_of(drawing, element_at(run, "outputs", j)));
}

/* The waves are a time line, with each wave's runs in its rank. */
static void draw_waves(size_t batch, size_t count)
{
    for (size_t wave = 0; wave < count; wave++) {
        printf("  b%zuw%zu [shape=plaintext, label=\"batch %zu\\nwave %zu\"];\n", batch, wave, batch, wave);
        if (wave > 0)
            printf("  b%zuw%zu -> b%zuw%zu [minlen=2, weight=100];\n", batch, wave - 1, batch, wave);
    }
}

static bool draw_batch(size_t number, const json_t *batch)
{
    const json_t *last = element_at(batch, "streams", length_at(batch, "streams") - 1);
    struct drawing drawing = { number, .count = integer_at(last, "index") + 1 };
    drawing.sketches = calloc(drawing.count + 1, sizeof(*drawing.sketches));
    if (!drawing.sketches)
        return complain("out of memory");
    for (size_t i = 0; i < length_at(batch, "streams"); i++)
        sketch_stream(&drawing, element_at(batch, "streams", i));
    for (size_t i = 0; i < length_at(batch, "runs"); i++)
        sketch_run(&drawing, element_at(batch, "runs", i));

    draw_waves(number, length_at(batch, "waves"));
    for (size_t i = 0; i < drawing.count; i++)
        if (is_drawn(&drawing.sketches[i]))
            draw_stream(&drawing, &drawing.sketches[i]);
    for (size_t i = 0; i < length_at(batch, "runs"); i++) {
        const json_t *run = element_at(batch, "runs", i);
        if (launches(run))
            draw_launch(&drawing, i, run);
        else
            draw_renaming(&drawing, run);
    }
    free(drawing.sketches);
    return true;
}

bool print_plan_as_dot(const char *path, const json_t *plan)
{
    fputs("digraph {\n  rankdir=LR;\n  labelloc=t;\n  label=\"", stdout);
    print_label_text(path);
    fputs(": ", stdout);
    print_label_text(text_at(plan, "format"));
    if ((size_t)integer_at(plan, "batch_count") > length_at(plan, "batches"))
        printf(", the first %zu of %lld batches", length_at(plan, "batches"), integer_at(plan, "batch_count"));
    if (json_is_true(json_object_get(plan, "pauses")))
        fputs(", up to where the device must answer", stdout);
    puts("\";");
    bool drawn = true;
    for (size_t i = 0; drawn && i < length_at(plan, "batches"); i++)
        drawn = draw_batch(i, element_at(plan, "batches", i));
    puts("}");
    return drawn;
}
