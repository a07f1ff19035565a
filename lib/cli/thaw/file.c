#include "lib/cli/thaw/file.h"

#include "lib/cli/thaw/names.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct task {
    struct work *work;
    const struct options *options;
    struct input *input;
};

bool complain_of_output(const char *subject, const struct output *output, int error)
{
    if (error == EPIPE) { /* the reader has had enough, which is no news to anyone */
        show_status_line("");
        raise(SIGPIPE);
        _exit(EXIT_FAILURE);
    }
    const char *separator = subject ? ": " : "";
    subject = subject ? subject : "";
    if (error == EEXIST)
        return complain("%s%s%s already exists; -f replaces it", subject, separator, output->name);
    return complain("%s%scannot write %s: %s", subject, separator, output->name, strerror(error));
}

static void print_report(const struct input *input, const struct thaw_report *report)
{
    bool opencl = report->engines & 1u << THAW_ENGINE_OPENCL, cpu = report->engines & 1u << THAW_ENGINE_CPU;
    flockfile(stderr);
    show_status_line("");
    print_escaped(stderr, input->name);
    fprintf(stderr, ": %" PRIu64 " -> %" PRIu64 " bytes%s%s\n", report->consumed, report->position,
            opencl ? ", opencl" : "", cpu ? ", cpu" : "");
    funlockfile(stderr);
}

static bool complain_of_overwriting(const struct input *input)
{
    return complain("%s: the output would overwrite this input", input->name);
}

static bool decode_into(const struct task *task, const struct output *output)
{
    const struct input *input = task->input;
    if (output && output_is(output, &input->status))
        return complain_of_overwriting(input);
    struct outcome outcome;
    bool decoded = decode_input(task->work->decoder, task->input, output, &outcome);
    if (output && outcome.write_error)
        return complain_of_output(input->name, output, outcome.write_error);
    if (!decoded)
        return complain("%s: %s", input->name, outcome.cause);
    if (task->options->verbose)
        print_report(input, &outcome.report);
    return true;
}

static bool decode_to_path(const struct task *task, const char *path)
{
    const struct input *input = task->input;
    struct output output;
    removals_settle(&task->work->removals, path);
    int error = output_open(&output, path, task->options);
    if (error == EEXIST && output_is(&output, &input->status))
        return complain_of_overwriting(input);
    if (error)
        return complain_of_output(input->name, &output, error);
    bool decoded = is_sole_copy(&task->work->removals, &output.existing)
                       ? complain("%s: %s holds another input, which --rm has removed", input->name, path)
                       : decode_into(task, &output);
    if (!decoded) {
        output_discard(&output);
        return false;
    }

    bool is_named_file = input->fd != STDIN_FILENO && S_ISREG(input->status.st_mode);
    error = output_commit(&output, is_named_file ? &input->status : NULL);
    if (error)
        return complain_of_output(input->name, &output, error);
    if (task->options->remove_source && is_named_file && output.is_new_file)
        removals_add(&task->work->removals, task->options, input, path);
    return true;
}

static bool run(struct work *work, struct input *input)
{
    const struct options *options = work->decoder->options;
    struct task task = { work, options, input };
    if (options->test || work->joint_output)
        return decode_into(&task, work->joint_output);
    if (options->output || input->fd == STDIN_FILENO)
        return decode_to_path(&task, options->output ? options->output : "-");
    char path[PATH_MAX];
    return name_output(options, input, path) && decode_to_path(&task, path);
}

bool decode_file(struct work *work, const char *path, struct input *early)
{
    const struct options *options = work->decoder->options;
    struct input input;
    removals_settle(&work->removals, path);
    /* One of the files before it may have replaced it since, or been it and been removed. */
    if (early && (options->force || options->remove_source) && has_changed(path, &early->status)) {
        close_input(early);
        early = NULL;
    }
    if (early)
        input = *early;
    else if (!open_input(options, path, &input))
        return false;
    bool decoded = run(work, &input);
    close_input(&input);
    return decoded;
}
