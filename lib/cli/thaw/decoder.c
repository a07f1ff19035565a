#include "lib/cli/thaw/decoder.h"

#include "lib/base/bytes.h"
#include "lib/base/clock.h"
#include "lib/cli/connect.h"
#include "lib/cli/contents.h"
#include "lib/cli/thaw/channel.h"
#include "lib/cli/thaw/resume.h"
#include "lib/cli/thaw/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Sizes of compressed pieces. A GPU gains little from more than the largest. */
#define SMALLEST_PIECE (64 * KIB)
#define FIRST_PIPE_PIECE MIB
#define LARGEST_FIRST_PIECE (4 * MIB)
#define LARGEST_PIECE (64 * MIB)
#define ROOM_PER_BYTE 4

/* How long bytes from a pipe wait for more before they are decoded. */
#define GATHERING_TIME (20 * MILLISECOND)

#define LARGEST_WHOLE_INPUT (4 * GIB)

/* One input on its way. The reader fills `compressed`, the main thread turns that into `decoded`, and the writer
 * empties it. */
struct transfer {
    struct channel *compressed, *decoded;
    const struct input *input;
    const struct output *output;
    struct feeder *feeder;
    int stop_fd; /* wakes a reader that waits on a pipe */
    int read_error, write_error;
};

/* A deadline of 0 is none. False if it passes or the transfer stops. */
static bool await_input(const struct transfer *transfer, int64_t deadline)
{
    struct pollfd fds[] = { { transfer->input->fd, POLLIN, 0 }, { transfer->stop_fd, POLLIN, 0 } };
    int64_t left = deadline - clock_now();
    if (deadline && left <= 0)
        return false;
    return poll(fds, COUNT_OF(fds), deadline ? (int)divide_up(left, MILLISECOND) : -1) > 0 && !fds[1].revents;
}

static void fill_piece(struct transfer *transfer, struct piece *piece)
{
    bool may_stall = !S_ISREG(transfer->input->status.st_mode);
    int64_t deadline = 0;
    while (piece->size < piece->capacity && (!may_stall || await_input(transfer, deadline))) {
        ssize_t got = read(transfer->input->fd, piece->data + piece->size, piece->capacity - piece->size);
        if (got > 0) {
            piece->size += got;
            deadline = deadline ? deadline : clock_now() + GATHERING_TIME;
        } else if (got == 0 || (errno != EINTR && errno != EAGAIN)) {
            transfer->read_error = got ? errno : 0;
            piece->last = true;
            return;
        }
    }
}

static void *read_pieces(void *argument)
{
    struct transfer *transfer = argument;
    uint64_t total = 0;
    bool last = false;
    for (struct piece *piece; !last && (piece = channel_take_empty(transfer->compressed));) {
        fill_piece(transfer, piece);
        total += piece->size;
        last = piece->last;
        if (piece->size == piece->capacity)
            channel_expect(transfer->compressed, max_u64(total, transfer->feeder->input_size));
        channel_send(transfer->compressed, piece);
    }
    return NULL;
}

static void *write_pieces(void *argument)
{
    struct transfer *transfer = argument;
    int error = 0;
    bool last = false;
    for (struct piece *piece; !last && !error && (piece = channel_receive(transfer->decoded));) {
        if (transfer->output)
            error = output_write(transfer->output, piece->data + piece->start, piece->size - piece->start);
        last = piece->last;
        channel_give_back(transfer->decoded, piece);
    }
    transfer->write_error = error;
    channel_stop(transfer->decoded);
    channel_stop(transfer->compressed);
    return NULL;
}

static void send_end(struct channel *channel)
{
    struct piece *end = channel_take_empty(channel);
    if (end) {
        end->last = true;
        channel_send(channel, end);
    }
}

static bool decode_pieces(struct transfer *transfer)
{
    for (struct piece *piece; (piece = channel_receive(transfer->compressed));) {
        bool last = piece->last;
        if (last && transfer->read_error)
            return fail_with_errno(transfer->feeder->outcome, transfer->read_error);
        if (!feeder_take(transfer->feeder, piece->data, piece->size, last))
            return false;
        if (last)
            return true;
        channel_give_back(transfer->compressed, piece);
    }
    return false;
}

static bool run_threads(struct transfer *transfer)
{
    struct outcome *outcome = transfer->feeder->outcome;
    pthread_t reader, writer;
    int error = start_thread(&reader, read_pieces, transfer);
    if (error)
        return fail_with_errno(outcome, error);

    bool decoded = false;
    error = start_thread(&writer, write_pieces, transfer);
    if (error) {
        fail_with_errno(outcome, error);
    } else {
        decoded = decode_pieces(transfer);
        send_end(transfer->decoded);
        pthread_join(writer, NULL);
    }
    channel_stop(transfer->compressed);
    eventfd_write(transfer->stop_fd, 1);
    pthread_join(reader, NULL);

    channel_reset(transfer->compressed);
    channel_reset(transfer->decoded);
    outcome->write_error = transfer->write_error;
    return decoded && !outcome->write_error;
}

/* From where the input stands to its end, or to a fault. */
static bool run_pass(struct feeder *feeder, const struct input *input, const struct output *output)
{
    struct transfer transfer = {
        .compressed = feeder->decoder->compressed,
        .decoded = feeder->decoder->decoded,
        .input = input,
        .output = output,
        .feeder = feeder,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
    };
    if (transfer.stop_fd < 0)
        return fail_with_errno(feeder->outcome, errno);
    bool decoded = run_threads(&transfer);
    close(transfer.stop_fd);
    feeder_close(feeder);
    return decoded;
}

/* A byte to spare lets the reader see the end of a small file within its first piece. */
static size_t first_piece_size(const struct stat *input)
{
    if (!S_ISREG(input->st_mode))
        return FIRST_PIPE_PIECE;
    size_t size = SMALLEST_PIECE;
    while (size <= (uint64_t)input->st_size && size < LARGEST_FIRST_PIECE)
        size *= 2;
    return size;
}

/* The daemon picks a frame's engine at its first piece, so a large file must not start in a small file's buffers. */
static int prepare_channel(thaw_client *client, size_t first_capacity, size_t largest_capacity,
                           struct channel **channel)
{
    if (*channel && channel_capacity(*channel) >= first_capacity)
        return THAW_OK;
    channel_destroy(*channel);
    *channel = NULL;
    return channel_create(client, first_capacity, largest_capacity, channel);
}

/* A pipe's usual 64 KiB costs a pair of context switches each time it fills. It is only a wish. */
static void widen_pipe(int fd, const struct stat *status)
{
    if (S_ISFIFO(status->st_mode))
        fcntl(fd, F_SETPIPE_SZ, (int)MIB);
}

/* Without -d, the caller may be tar or a script that means to compress, and must not get its own input back. */
static bool may_pass_through(const struct options *options, const struct output *output)
{
    if (!output || options->pass_through != CHOICE_DEFAULT)
        return output && options->pass_through == CHOICE_YES;
    return options->force && options->decompress && output->fd == STDOUT_FILENO;
}

bool decode_stream(struct decoder *decoder, const struct input *input, const struct output *output,
                   struct outcome *outcome)
{
    size_t first = first_piece_size(&input->status);
    int status = prepare_channel(decoder->client, first, LARGEST_PIECE, &decoder->compressed);
    if (status == THAW_OK)
        status =
            prepare_channel(decoder->client, first * ROOM_PER_BYTE, LARGEST_PIECE * ROOM_PER_BYTE, &decoder->decoded);
    if (status != THAW_OK)
        return fail_with_status(outcome, decoder->options, status, &input->head);

    widen_pipe(input->fd, &input->status);
    if (output)
        widen_pipe(output->fd, &output->existing);
    struct feeder feeder = { .decoder = decoder,
                             .outcome = outcome,
                             .input_size = S_ISREG(input->status.st_mode) ? input->status.st_size : 0,
                             .may_pass_through = may_pass_through(decoder->options, output) };
    progress_update(&decoder->progress, feeder.input_size, 0, 0);
    struct resumption resumption = { 0 };
    resume_prepare(&resumption, input);
    while (!run_pass(&feeder, input, output))
        if (!resume(&resumption, &feeder, input))
            return false;
    return true;
}

bool decode_whole(struct decoder *decoder, const struct input *input, uint64_t room, const struct output *output,
                  struct outcome *outcome)
{
    struct contents contents;
    int error = read_descriptor(input->fd, LARGEST_WHOLE_INPUT, EXCESS_REFUSED, &contents);
    if (error)
        return fail_with_errno(outcome, error);

    struct thaw_result result = { .struct_size = sizeof(result) };
    int status = thaw_decode(decoder->client, contents.data, contents.size, &decoder->params, room, &result);
    struct head head = head_of(contents.data, contents.size);
    free(contents.data);
    if (status == THAW_E_NO_ROOM) {
        snprintf(outcome->cause, CAUSE_SIZE, "%s (--size %" PRIu64 ")", thaw_strerror(status), room);
        return false;
    }
    if (status != THAW_OK)
        return fail_with_status(outcome, decoder->options, status, &head);

    *outcome = (struct outcome){ .consumed = contents.size, .produced = result.size, .engines = 1u << result.engine };
    if (output)
        outcome->write_error = output_write(output, result.output, result.size);
    thaw_free(decoder->client, result.output);
    return !outcome->write_error;
}

bool decoder_connect(struct decoder *decoder)
{
    const struct options *options = decoder->options;
    if (decoder->ready)
        return true;
    if (!decoder->client)
        decoder->client = connect_to_daemon(options->socket, THAW_START_DAEMON);
    decoder->params = options->params;
    decoder->ready =
        decoder->client &&
        (options->reference ? load_reference_file(decoder->client, options->reference, &decoder->params)
                            : load_dictionary_file(decoder->client, options->dictionary, &decoder->params));
    return decoder->ready;
}

void decoder_release(struct decoder *decoder)
{
    channel_destroy(decoder->compressed);
    channel_destroy(decoder->decoded);
    thaw_disconnect(decoder->client);
}
