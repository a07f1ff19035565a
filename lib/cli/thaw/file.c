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
    const struct thaw_result *decoded; /* NULL: still to be done */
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

static void report(const struct input *input, const struct outcome *outcome)
{
    bool opencl = outcome->engines & 1u << THAW_ENGINE_OPENCL, cpu = outcome->engines & 1u << THAW_ENGINE_CPU;
    flockfile(stderr);
    show_status_line("");
    print_escaped(stderr, input->name);
    fprintf(stderr, ": %" PRIu64 " -> %" PRIu64 " bytes%s%s\n", outcome->consumed, outcome->produced,
            opencl ? ", opencl" : "", cpu ? ", cpu" : "");
    funlockfile(stderr);
}

static bool complain_of_overwriting(const struct input *input)
{
    return complain("%s: the output would overwrite this input", input->name);
}

static bool produce(const struct task *task, const struct output *output, struct outcome *outcome)
{
    struct decoder *decoder = task->work->decoder;
    const struct thaw_result *decoded = task->decoded;
    if (!decoded)
        return task->options->has_size ? decode_whole(decoder, task->input, task->options->size, output, outcome)
                                       : decode_stream(decoder, task->input, output, outcome);
    outcome->consumed = task->input->status.st_size;
    outcome->produced = decoded->size;
    outcome->engines = 1u << decoded->engine;
    outcome->write_error = output ? output_write(output, decoded->output, decoded->size) : 0;
    progress_update(&decoder->progress, outcome->consumed, outcome->consumed, outcome->produced);
    return !outcome->write_error;
}

static bool decode_into(const struct task *task, const struct output *output)
{
    const struct input *input = task->input;
    if (output && output_is(output, &input->status))
        return complain_of_overwriting(input);
    struct outcome outcome = { 0 };
    bool decoded = produce(task, output, &outcome);
    if (output && outcome.write_error)
        return complain_of_output(input->name, output, outcome.write_error);
    if (!decoded)
        return complain("%s: %s", input->name, outcome.cause);
    if (task->options->verbose)
        report(input, &outcome);
    return true;
}

static uint64_t key_of(const struct stat *file)
{
    return (file->st_dev << 40 ^ file->st_ino) | (uint64_t)1 << 63;
}

/* Two inputs may name the same output, and -f must not cost the only copy of the first. */
static bool note_sole_copy(struct work *work, const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    return thawlib_table_get(&work->sole_copies, key_of(&file)) ||
           thawlib_table_add(&work->sole_copies, key_of(&file), work);
}

static bool is_sole_copy(const struct work *work, const struct output *output)
{
    return S_ISREG(output->existing.st_mode) && thawlib_table_get(&work->sole_copies, key_of(&output->existing));
}

static bool remove_source(const struct task *task, const char *output_path)
{
    const struct input *input = task->input;
    if ((task->options->force && !note_sole_copy(task->work, output_path)) || unlink(input->name) != 0)
        return complain("%s: cannot remove it: %s", input->name, strerror(errno));
    /* It may be an earlier output, and the next file may get its number. */
    thawlib_table_take(&task->work->sole_copies, key_of(&input->status));
    return true;
}

static bool decode_to_path(const struct task *task, const char *path)
{
    const struct input *input = task->input;
    struct output output;
    int error = output_open(&output, path, task->options);
    if (error == EEXIST && output_is(&output, &input->status))
        return complain_of_overwriting(input);
    if (error)
        return complain_of_output(input->name, &output, error);
    bool decoded = is_sole_copy(task->work, &output)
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
    return !task->options->remove_source || !is_named_file || !output.is_new_file || remove_source(task, path);
}

static bool run(struct work *work, struct input *input, const struct thaw_result *decoded)
{
    const struct options *options = work->decoder->options;
    struct task task = { work, options, input, decoded };
    if (options->test || work->joint_output)
        return decode_into(&task, work->joint_output);
    if (options->output || input->fd == STDIN_FILENO)
        return decode_to_path(&task, options->output ? options->output : "-");
    char path[PATH_MAX];
    return name_output(options, input, path) && decode_to_path(&task, path);
}

static bool examine(const struct options *options, struct input *input)
{
    if (fstat(input->fd, &input->status) != 0)
        return complain("%s: %s", input->name, strerror(errno));
    if (S_ISDIR(input->status.st_mode))
        return complain("%s: is a directory; -r takes the files under it", input->name);
    if (!options->force && isatty(input->fd))
        return complain("%s: is a terminal; name a file, or see thaw --help", input->name);
    if (S_ISREG(input->status.st_mode))
        input->head = head_of_file(input->fd);
    return true;
}

bool open_input(const struct options *options, const char *path, struct input *input)
{
    *input = is_standard_stream(path)
                 ? (struct input){ .name = "standard input", .fd = STDIN_FILENO }
                 : (struct input){ .name = path, .fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC) };
    if (input->fd < 0)
        return complain("%s: %s", path, strerror(errno));
    if (examine(options, input))
        return true;
    close_input(input);
    return false;
}

void close_input(const struct input *input)
{
    if (input->fd != STDIN_FILENO)
        close(input->fd);
}

bool decode_file(struct work *work, const char *path)
{
    struct input input;
    if (!open_input(work->decoder->options, path, &input))
        return false;
    bool decoded = run(work, &input, NULL);
    close_input(&input);
    return decoded;
}

/* The input was read some files ago. One of those may since have replaced it, or been it and been removed. */
static bool is_stale(const struct options *options, const struct input *input)
{
    struct stat now;
    return (options->force || options->remove_source) &&
           (stat(input->name, &now) != 0 || !same_file(&now, &input->status) ||
            now.st_ctim.tv_sec != input->status.st_ctim.tv_sec || now.st_ctim.tv_nsec != input->status.st_ctim.tv_nsec);
}

bool deliver_file(struct work *work, struct input *input, const struct thaw_result *result)
{
    if (result->status != THAW_OK || is_stale(work->decoder->options, input))
        return decode_file(work, input->name);
    return run(work, input, result);
}
