#include "lib/cli/thaw/files.h"

#include "lib/cli/thaw/batch.h"
#include "lib/cli/thaw/file.h"

#include <unistd.h>

/* While the daemon decodes one batch, the other is written out and filled again. */
struct rota {
    struct work *work;
    struct batch *filling, *submitted; /* NULL if files are not batched */
    bool all_decoded;
};

static void note(struct rota *rota, bool decoded)
{
    rota->all_decoded &= decoded;
    progress_end_file(&rota->work->decoder->progress);
}

static void rotate(struct rota *rota)
{
    struct batch *older = rota->submitted;
    batch_submit(rota->filling);
    for (size_t i = 0, count = batch_wait(older); i < count; i++)
        note(rota, deliver_file(rota->work, batch_input(older, i), batch_result(older, i)));
    batch_clear(older);
    rota->submitted = rota->filling;
    rota->filling = older;
}

static void drain(struct rota *rota)
{
    if (rota->filling && rota->submitted) {
        rotate(rota);
        rotate(rota);
    }
}

static void take(struct rota *rota, const char *path)
{
    if (!rota->filling || !rota->submitted || is_standard_stream(path) || !batch_add(rota->filling, path)) {
        drain(rota);
        note(rota, decode_file(rota->work, path));
    } else if (batch_is_full(rota->filling)) {
        rotate(rota);
    }
}

static bool writes_standard_output(const struct options *options, const struct inputs *inputs)
{
    if (options->test || options->output)
        return !options->test && is_standard_stream(options->output);
    for (size_t i = 0; i < inputs->count; i++)
        if (is_standard_stream(inputs->names[i]))
            return true;
    return false;
}

/* What reads a pipe, such as less or tar -v, is likely to be using the terminal too. */
static bool wants_progress(const struct options *options, const struct inputs *inputs)
{
    if (options->progress != CHOICE_DEFAULT || options->quiet || !isatty(STDERR_FILENO))
        return options->progress == CHOICE_YES;
    struct stat output;
    return !writes_standard_output(options, inputs) || (!isatty(STDOUT_FILENO) && fstat(STDOUT_FILENO, &output) == 0 &&
                                                        !S_ISFIFO(output.st_mode) && !S_ISSOCK(output.st_mode));
}

static bool decode_each(struct work *work, const struct inputs *inputs)
{
    const struct options *options = work->decoder->options;
    struct rota rota = { .work = work, .all_decoded = true };
    if (inputs->count > 1 && !options->has_size && !options->stored_name) {
        rota.filling = batch_create(work->decoder->client, &work->decoder->params);
        rota.submitted = batch_create(work->decoder->client, &work->decoder->params);
    }
    if (wants_progress(options, inputs))
        progress_start(&work->decoder->progress, inputs->count, options->progress == CHOICE_YES);
    for (size_t i = 0; i < inputs->count; i++)
        take(&rota, inputs->names[i]);
    drain(&rota);
    batch_destroy(rota.filling);
    batch_destroy(rota.submitted);
    thawlib_table_clear(&work->sole_copies);
    progress_stop(&work->decoder->progress);
    return rota.all_decoded;
}

bool decode_files(struct decoder *decoder, const struct inputs *inputs, bool all_found)
{
    const struct options *options = decoder->options;
    struct work work = { .decoder = decoder };
    if (options->test || !options->output || (!inputs->several && all_found))
        return decode_each(&work, inputs) && all_found;

    struct output output;
    int error = output_open(&output, options->output, options);
    if (error)
        return complain_of_output(NULL, &output, error);
    work.joint_output = &output;
    if (!decode_each(&work, inputs) || !all_found) {
        output_discard(&output);
        return false;
    }
    error = output_commit(&output, NULL);
    return !error || complain_of_output(NULL, &output, error);
}
