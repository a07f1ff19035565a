#include "lib/cli/thaw/decoder.h"

#include "lib/base/bytes.h"
#include "lib/cli/connect.h"
#include "lib/cli/contents.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGEST_WHOLE_INPUT (4 * GIB)

/* Written at a time, so that the progress bar moves while a slow reader takes it. */
#define LARGEST_WRITE (8 * MIB)

/* All that the readers can hold at once, so that the next file finds it ready. */
#define KEPT_MEMORY (512 * MIB)

static const char *advice_on(const struct options *options, const struct input *input, const struct outcome *outcome)
{
    if (outcome->status == THAW_E_WINDOW && !options->has_size &&
        identity_of(&input->head).format == THAW_FORMAT_OPENZL)
        return "; --size decodes it in one piece";
    if (outcome->status == THAW_E_WINDOW)
        return options->params.max_window ? "; raise --memory" : "; raise the daemon's max-window";
    if (outcome->report.format == THAW_FORMAT_ZLIB && !*options->tool->formats &&
        options->params.format == THAW_FORMAT_AUTO)
        return "; if it is zlib data, give --format zlib";
    const bool is_taken_for_compressor = !options->decompress && !options->test;
    const bool has_remark = strchr(outcome->cause, ';') != NULL; /* such as that it is xz data */
    if (outcome->status == THAW_E_UNKNOWN_FORMAT && is_taken_for_compressor && !has_remark)
        return "; thaw only decompresses";
    return "";
}

static void append(char cause[CAUSE_SIZE], const char *text)
{
    snprintf(cause + strlen(cause), CAUSE_SIZE - strlen(cause), "%s", text);
}

/* Without -d, the caller may be tar or a script that means to compress, and must not get its own input back. */
static bool asks_for_pass_through(const struct options *options, bool is_standard_output)
{
    if (options->pass_through != CHOICE_DEFAULT)
        return options->pass_through == CHOICE_YES;
    const enum pass_through when = options->tool->pass_through;
    return options->force && options->decompress && is_standard_output &&
           (when == PASSES_TO_STANDARD_OUTPUT || (when == PASSES_WITH_C && options->output));
}

static bool may_pass_through(const struct options *options, const struct input *input, bool is_standard_output)
{
    const struct tool *tool = options->tool;
    return !options->test && !options->list && asks_for_pass_through(options, is_standard_output) &&
           !(tool->passes_only_whole_inputs && format_among(tool->formats, input) != THAW_FORMAT_AUTO);
}

static int open_reader(const struct decoder *decoder, struct input *input, bool is_standard_output, uint32_t flags)
{
    const bool passes = may_pass_through(decoder->options, input, is_standard_output);
    struct thaw_source source = { .struct_size = sizeof source, .flags = flags, .fd = input->fd };
    struct thaw_params params = decoder->params;
    source.path = input->fd == STDIN_FILENO ? NULL : input->name;
    source.flags |= decoder->options->length == UINT64_MAX ? THAW_READ_TO_END : 0;
    source.flags |= passes ? THAW_PASS_THROUGH : 0;
    source.flags |= decoder->options->tool->allows_empty_input ? THAW_ALLOW_EMPTY : 0;
    params.format = format_for(decoder->options, input, passes);
    return thaw_reader_open(decoder->client, &source, &params, &input->reader);
}

void decoder_start_early(const struct decoder *decoder, struct input *input)
{
    const struct options *options = decoder->options;
    open_reader(decoder, input, options->output && is_standard_stream(options->output), THAW_START_EARLY);
}

static void decode_stream(struct decoder *decoder, struct input *input, const struct output *output,
                          struct outcome *outcome)
{
    const uint64_t input_size = S_ISREG(input->status.st_mode) ? input->status.st_size : 0;
    if (!input->reader)
        outcome->status = open_reader(decoder, input, output && output->fd == STDOUT_FILENO, 0);
    if (outcome->status == THAW_OK && decoder->options->offset > 0)
        outcome->status = thaw_reader_seek(input->reader, decoder->options->offset);
    progress_update(&decoder->progress, input_size, 0, 0);
    uint64_t left = decoder->options->length;
    for (size_t size = 1; outcome->status == THAW_OK && !outcome->write_error && size > 0 && left > 0; left -= size) {
        const void *data;
        outcome->status =
            thaw_reader_next(input->reader, min_u64(left, output ? LARGEST_WRITE : SIZE_MAX), &data, &size);
        if (output && size > 0)
            outcome->write_error = output_write(output, data, size);
        thaw_reader_report(input->reader, &outcome->report);
        progress_update(&decoder->progress, input_size, outcome->report.consumed, outcome->report.position);
    }
    if (outcome->status != THAW_OK)
        describe_failure(outcome->cause, outcome->status);
}

static void write_result(struct decoder *decoder, const struct thaw_result *result, uint64_t input_size,
                         const struct output *output, struct outcome *outcome)
{
    outcome->report.consumed = input_size;
    outcome->report.position = result->size;
    outcome->report.engines = 1u << result->engine;
    outcome->write_error = output ? output_write(output, result->output, result->size) : 0;
    progress_update(&decoder->progress, input_size, input_size, result->size);
}

static void decode_whole(struct decoder *decoder, const struct input *input, const struct output *output,
                         struct outcome *outcome)
{
    struct contents contents;
    int error = read_descriptor(input->fd, LARGEST_WHOLE_INPUT, EXCESS_REFUSED, &contents);
    if (error) {
        outcome->status = THAW_E_SYSTEM;
        append(outcome->cause, strerror(error));
        return;
    }
    const uint64_t room = decoder->options->size;
    struct thaw_result result = { .struct_size = sizeof result };
    struct thaw_params params = decoder->params;
    if (params.format == THAW_FORMAT_AUTO && input->fd != STDIN_FILENO)
        params.format = format_by_suffix(input->name, contents.data, contents.size);
    outcome->status = thaw_decode(decoder->client, contents.data, contents.size, &params, room, &result);
    const struct identity identity = identify_head(contents.data, contents.size);
    free(contents.data);
    if (outcome->status == THAW_OK)
        write_result(decoder, &result, contents.size, output, outcome);
    else if (outcome->status == THAW_E_NO_ROOM)
        snprintf(outcome->cause, CAUSE_SIZE, "%s (--size %" PRIu64 ")", thaw_strerror(outcome->status), room);
    else
        describe_failure(outcome->cause, outcome->status);
    if (outcome->status == THAW_E_UNKNOWN_FORMAT) {
        append(outcome->cause, identity.remark);
        outcome->report.format = identity.likely_format;
    }
    thaw_free(decoder->client, result.output);
}

bool decode_input(struct decoder *decoder, struct input *input, const struct output *output, struct outcome *outcome)
{
    *outcome = (struct outcome){ .report.struct_size = sizeof outcome->report };
    if (input->decoded)
        write_result(decoder, input->decoded, input->status.st_size, output, outcome);
    else if (decoder->options->has_size)
        decode_whole(decoder, input, output, outcome);
    else
        decode_stream(decoder, input, output, outcome);
    if (outcome->report.flags & THAW_LACKS_END_MARKER)
        complain_or_warn(EXIT_SUCCESS, "%s: BGZF's end marker is missing, so the file may have been cut short",
                         input->name);
    append(outcome->cause, advice_on(decoder->options, input, outcome));
    return outcome->status == THAW_OK && !outcome->write_error;
}

bool decoder_connect(struct decoder *decoder)
{
    const struct options *options = decoder->options;
    if (decoder->ready)
        return true;
    if (!decoder->client)
        decoder->client = connect_to_daemon(options->socket, THAW_START_DAEMON);
    if (decoder->client)
        thaw_set_kept_memory(decoder->client, KEPT_MEMORY);

    decoder->params = options->params;
    decoder->ready =
        decoder->client &&
        (options->reference ? load_reference_file(decoder->client, options->reference, &decoder->params)
                            : load_dictionary_file(decoder->client, options->dictionary, &decoder->params));
    return decoder->ready;
}
