#include "lib/cli/thaw/files.h"

#include "lib/common/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *compressed, *decoded;
} suffixes[] = { { ".zst", "" }, { ".zstd", "" }, { ".tzst", ".tar" } };

struct work {
    const struct options *options;
    struct decoder *decoder;
    const struct output *joint_output; /* that all inputs share, if they do */
};

static bool is_standard_stream(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* subject is what failed for it: the input, or the program as a whole if NULL. */
static bool complain_of_output(const char *subject, const struct output *output, int error)
{
    if (error == EPIPE) { /* the reader has had enough, which is no news to anyone */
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
    print_escaped(stderr, input->name);
    fprintf(stderr, ": %" PRIu64 " -> %" PRIu64 " bytes%s%s\n", outcome->consumed, outcome->produced,
            opencl ? ", opencl" : "", cpu ? ", cpu" : "");
}

static bool complain_of_overwriting(const struct input *input)
{
    return complain("%s: the output would overwrite this input", input->name);
}

static bool decode_into(const struct work *work, const struct input *input, const struct output *output)
{
    if (output && output_is(output, &input->status))
        return complain_of_overwriting(input);

    const struct options *options = work->options;
    struct outcome outcome = { 0 };
    bool decoded = options->has_size ? decode_whole(work->decoder, input, options->size, output, &outcome)
                                     : decode_stream(work->decoder, input, output, &outcome);
    if (output && outcome.write_error)
        return complain_of_output(input->name, output, outcome.write_error);
    if (!decoded)
        return complain("%s: %s", input->name, outcome.cause);
    if (options->verbose)
        report(input, &outcome);
    return true;
}

static bool decode_to_path(const struct work *work, const struct input *input, const char *path)
{
    struct output output;
    int error = output_open(&output, path, work->options->force);
    if (error == EEXIST && output_is(&output, &input->status))
        return complain_of_overwriting(input);
    if (error)
        return complain_of_output(input->name, &output, error);
    if (!decode_into(work, input, &output)) {
        output_discard(&output);
        return false;
    }

    bool is_named_file = input->fd != STDIN_FILENO && S_ISREG(input->status.st_mode);
    error = output_commit(&output, is_named_file ? &input->status : NULL);
    if (error)
        return complain_of_output(input->name, &output, error);
    if (work->options->remove_source && is_named_file && output.is_new_file && unlink(input->name) != 0)
        return complain("%s: cannot remove it: %s", input->name, strerror(errno));
    return true;
}

/* The name has been opened, so it is shorter than PATH_MAX, and no suffix grows. */
static bool name_output(const char *name, char path[PATH_MAX])
{
    const char *suffix = strrchr(name, '.');
    if (!suffix || suffix == name || suffix[-1] == '/')
        return false;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        if (strcmp(suffix, suffixes[i].compressed) == 0) {
            snprintf(path, PATH_MAX, "%.*s%s", (int)(suffix - name), name, suffixes[i].decoded);
            if (is_standard_stream(path))
                snprintf(path, PATH_MAX, "./-");
            return true;
        }
    }
    return false;
}

static bool decode_input(const struct work *work, struct input *input)
{
    const struct options *options = work->options;
    if (fstat(input->fd, &input->status) != 0)
        return complain("%s: %s", input->name, strerror(errno));
    if (S_ISDIR(input->status.st_mode))
        return complain("%s: is a directory; -r decompresses the files under it", input->name);
    if (!options->force && isatty(input->fd))
        return complain("%s: is a terminal; name a file, or see thaw --help", input->name);

    if (options->test || work->joint_output)
        return decode_into(work, input, work->joint_output);
    if (options->output || input->fd == STDIN_FILENO)
        return decode_to_path(work, input, options->output ? options->output : "-");
    char path[PATH_MAX];
    if (!name_output(input->name, path))
        return complain("%s: unknown suffix (not .zst or .tzst); name the output with -o, or use -c", input->name);
    return decode_to_path(work, input, path);
}

static bool decode_file(const struct work *work, const char *path)
{
    struct input input = { .name = path, .fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC) };
    if (input.fd < 0)
        return complain("%s: %s", path, strerror(errno));
    bool decoded = decode_input(work, &input);
    close(input.fd);
    return decoded;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* The joint output, while it is written, may lie in the very tree that is being read. */
static bool is_being_written(const struct work *work, const struct stat *file)
{
    struct stat written;
    return work->joint_output && work->joint_output->is_new_file && fstat(work->joint_output->fd, &written) == 0 &&
           written.st_dev == file->st_dev && written.st_ino == file->st_ino;
}

/* fts lists a directory before it visits any of it, so outputs are not met as inputs.
 * Links, devices and pipes below the root are passed over. */
static bool decode_tree(const struct work *work, char *root)
{
    FTS *tree = fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_names);
    if (!tree)
        return complain("%s: %s", root, strerror(errno));
    bool all_decoded = true;
    for (FTSENT *entry; (errno = 0, entry = fts_read(tree));) {
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            all_decoded = complain("%s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (entry->fts_info == FTS_F && !is_being_written(work, entry->fts_statp))
            all_decoded &= decode_file(work, entry->fts_path);
    }
    if (errno)
        all_decoded = complain("%s: %s", root, strerror(errno));
    fts_close(tree);
    return all_decoded;
}

static bool is_tree(const struct options *options, const char *path)
{
    struct stat status;
    return options->recursive && !is_standard_stream(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool decode_each(const struct work *work)
{
    bool all_decoded = true;
    for (int i = 0; i < work->options->file_count; i++) {
        char *path = work->options->files[i];
        if (is_standard_stream(path))
            all_decoded &= decode_input(work, &(struct input){ .name = "standard input", .fd = STDIN_FILENO });
        else
            all_decoded &= is_tree(work->options, path) ? decode_tree(work, path) : decode_file(work, path);
    }
    return all_decoded;
}

bool decode_files(const struct options *options, struct decoder *decoder)
{
    struct work work = { .options = options, .decoder = decoder };
    bool several = options->file_count > 1 || is_tree(options, options->files[0]);
    if (options->test || !options->output || !several)
        return decode_each(&work);

    struct output output;
    int error = output_open(&output, options->output, options->force);
    if (error)
        return complain_of_output(NULL, &output, error);
    work.joint_output = &output;
    if (!decode_each(&work)) {
        output_discard(&output);
        return false;
    }
    error = output_commit(&output, NULL);
    return !error || complain_of_output(NULL, &output, error);
}
