#include "lib/cli/thaw/file.h"

#include "lib/cli/thaw/names.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* The file that is being decoded. */
struct current {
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

enum result {
    FAILED,
    WHOLE,
    WHOLE_BUT_FOLLOWED /* by other bytes in the source, which therefore stays */
};

/* Clears *succeeded unless it has at most a warning to give. */
static enum result decode_into(const struct current *current, const struct output *output, bool *succeeded)
{
    const struct input *input = current->input;
    struct outcome outcome = { 0 };
    if (output && output_is(output, &input->status)) {
        *succeeded = complain_of_overwriting(input);
    } else if (decode_input(current->work->decoder, current->input, output, &outcome)) {
        if (current->options->verbose)
            print_report(input, &outcome.report);
        return WHOLE;
    } else if (output && outcome.write_error) {
        *succeeded = complain_of_output(input->name, output, outcome.write_error);
    } else if (outcome.status == THAW_E_TRAILING_DATA && !current->options->has_size) {
        /* The tool that thaw stands in for may decode that data, and then a warning would hide a loss. */
        const bool is_content = outcome.report.flags & THAW_COMPRESSED_DATA_FOLLOWS;
        *succeeded = complain_or_warn(is_content ? EXIT_FAILURE : current->options->tool->status_of_trailing_data,
                                      "%s: %s", input->name, outcome.cause);
        return WHOLE_BUT_FOLLOWED;
    } else {
        *succeeded = complain("%s: %s", input->name, outcome.cause);
    }
    return FAILED;
}

static bool decode_to_path(const struct current *current, const char *path)
{
    const struct input *input = current->input;
    struct output output;
    removals_settle(&current->work->removals, path);
    int error = output_open(&output, path, current->options);
    if (error == EEXIST && output_is(&output, &input->status))
        return complain_of_overwriting(input);
    if (error == EEXIST)
        return complain_or_warn(current->options->tool->status_of_skipping, "%s: %s already exists; -f replaces it",
                                input->name, path);
    if (error)
        return complain_of_output(input->name, &output, error);
    bool succeeded = !is_sole_copy(&current->work->removals, &output.existing) ||
                     complain("%s: %s holds another input, which --rm has removed", input->name, path);
    const enum result result = succeeded ? decode_into(current, &output, &succeeded) : FAILED;
    if (result == FAILED) {
        output_discard(&output);
        return false;
    }

    bool is_named_file = input->fd != STDIN_FILENO && S_ISREG(input->status.st_mode);
    error = output_commit(&output, is_named_file ? &input->status : NULL);
    if (error)
        return complain_of_output(input->name, &output, error);
    if (current->options->remove_source && is_named_file && output.is_new_file && result == WHOLE)
        removals_add(&current->work->removals, current->options, input, path);
    return succeeded;
}

static bool decode_beside(const struct current *current)
{
    const struct options *options = current->options;
    const struct input *input = current->input;
    struct stat name;
    char path[PATH_MAX];
    if (options->tool->spares_symbolic_links && !options->force && lstat(input->name, &name) == 0 &&
        S_ISLNK(name.st_mode))
        return complain("%s: is a symbolic link; -f follows it", input->name);
    if (options->tool->spares_hard_links && !options->force && input->status.st_nlink > 1)
        return complain_or_warn(options->tool->status_of_skipping, "%s: has other links; -f decodes it", input->name);
    if (!has_known_suffix(options, input->name))
        return skip_unknown_suffix(options, input);
    return name_output(options, current->input, path) && decode_to_path(current, path);
}

static bool run(struct work *work, struct input *input)
{
    const struct options *options = work->decoder->options;
    struct current current = { work, options, input };
    if (options->test || work->joint_output) {
        bool succeeded = true;
        work->whole_outputs += decode_into(&current, work->joint_output, &succeeded) != FAILED;
        return succeeded;
    }
    if (options->output || input->fd == STDIN_FILENO)
        return decode_to_path(&current, options->output ? options->output : "-");
    return decode_beside(&current);
}

bool decode_file(struct work *work, const char *path, struct input *early)
{
    const struct options *options = work->decoder->options;
    struct input input;
    removals_settle(&work->removals, path);
    /* Since it was opened, an earlier output may have replaced it, or --rm may have removed it under another name. */
    if (early && (options->force || options->remove_source) && has_changed(path, &early->status)) {
        close_input(early);
        early = NULL;
    }
    if (early)
        input = *early;
    else if (!open_input(options, path, &input))
        return false;
    else if (input.fd < 0)
        return true;

    bool decoded = run(work, &input);
    close_input(&input);
    return decoded;
}
