#include "lib/cli/thaw/files.h"

#include "lib/cli/thaw/ahead.h"
#include "lib/cli/thaw/file.h"

#include <unistd.h>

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
    struct ahead *ahead = inputs->count > 1 && !options->has_size && !options->has_range && !options->stored_name
                              ? ahead_create(work->decoder, inputs)
                              : NULL;
    bool all_decoded = true;
    if (wants_progress(options, inputs))
        progress_start(&work->decoder->progress, inputs->count, options->progress == CHOICE_YES);
    for (size_t i = 0; i < inputs->count; i++) {
        struct input early;
        all_decoded &= decode_file(work, inputs->names[i], ahead && ahead_take(ahead, i, &early) ? &early : NULL);
        progress_end_file(&work->decoder->progress);
    }
    ahead_destroy(ahead);
    removals_finish(&work->removals);
    progress_stop(&work->decoder->progress);
    return all_decoded && !work->removals.has_failed;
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
    const bool succeeded = decode_each(&work, inputs) && all_found;
    if (work.whole_outputs < inputs->count || !all_found) {
        output_discard(&output);
        return succeeded;
    }
    error = output_commit(&output, NULL);
    return error ? complain_of_output(NULL, &output, error) : succeeded;
}
