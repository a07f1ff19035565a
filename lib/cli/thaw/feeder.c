#include "lib/cli/thaw/feeder.h"

#include "lib/base/bytes.h"
#include "lib/cli/thaw/channel.h"

/* Room counts as well used if more than this part of it was filled. */
#define WELL_FILLED 8

/* What is left to feed of one piece. */
struct rest {
    const uint8_t *bytes;
    size_t size;
    bool last;
};

enum step {
    STEP_FAILED,
    STEP_DONE, /* with this piece */
    STEP_AGAIN
};

bool fail_with_errno(struct outcome *outcome, int error)
{
    snprintf(outcome->cause, CAUSE_SIZE, "%s", strerror(error));
    return false;
}

static const char *remark_on(const struct options *options, int status, const struct head *head)
{
    if (status == THAW_E_WINDOW && !options->has_size && kind_of(head).format == THAW_FORMAT_OPENZL)
        return "; --size decodes it in one piece";
    if (status == THAW_E_WINDOW)
        return options->params.max_window ? "; raise --memory" : "; raise the daemon's max-window";
    if (status != THAW_E_UNKNOWN_FORMAT && status != THAW_E_TRAILING_DATA)
        return "";
    const char *remark = kind_of(head).remark;
    bool taken_for_compressor = status == THAW_E_UNKNOWN_FORMAT && !options->decompress && !options->test;
    return !*remark && taken_for_compressor ? "; thaw only decompresses" : remark;
}

bool fail_with_status(struct outcome *outcome, const struct options *options, int status, const struct head *head)
{
    outcome->status = status;
    describe_failure(outcome->cause, status);
    size_t length = strlen(outcome->cause);
    snprintf(outcome->cause + length, CAUSE_SIZE - length, "%s", remark_on(options, status, head));
    return false;
}

static enum step fail(const struct feeder *feeder, int status)
{
    fail_with_status(feeder->outcome, feeder->decoder->options, status, &feeder->head);
    return STEP_FAILED;
}

static void set_mark(struct feeder *feeder)
{
    feeder->mark = (struct mark){ feeder->outcome->consumed, feeder->outcome->produced, feeder->outcome->frames };
}

void feeder_close(struct feeder *feeder)
{
    thaw_stream_close(feeder->stream);
    feeder->stream = NULL;
    feeder->head.size = 0;
}

static void advance(struct rest *rest, size_t size)
{
    rest->bytes += size;
    rest->size -= size;
}

/* More room is of use if this was well filled, or if larger input is on its way. */
static void forecast(const struct feeder *feeder, size_t produced, size_t room)
{
    const struct outcome *outcome = feeder->outcome;
    if (produced <= room / WELL_FILLED || outcome->consumed == 0)
        return;
    uint64_t unread = feeder->input_size - min_u64(feeder->input_size, outcome->consumed);
    double to_come = (double)unread * (double)outcome->produced / (double)outcome->consumed;
    channel_expect(feeder->decoder->decoded, outcome->produced + (uint64_t)(to_come < 0x1p62 ? to_come : 0x1p62));
}

static void send_room(struct feeder *feeder, struct piece *room, size_t consumed, size_t produced)
{
    struct outcome *outcome = feeder->outcome;
    room->start = min_u64(feeder->sent - outcome->produced, produced);
    room->size = produced;
    outcome->consumed += consumed;
    outcome->produced += produced;
    feeder->reached = max_u64(feeder->reached, outcome->consumed);
    feeder->sent = max_u64(feeder->sent, outcome->produced);
    forecast(feeder, produced, room->capacity);
    channel_send(feeder->decoder->decoded, room);
    progress_update(&feeder->decoder->progress, feeder->input_size, feeder->reached, feeder->sent);
}

static enum step pass_through(struct feeder *feeder, struct rest *rest)
{
    struct piece *room = channel_take_empty(feeder->decoder->decoded);
    if (!room)
        return STEP_FAILED;
    size_t size = min_u64(rest->size, room->capacity);
    memcpy(room->data, rest->bytes, size);
    send_room(feeder, room, size, size);
    advance(rest, size);
    return rest->size > 0 ? STEP_AGAIN : STEP_DONE;
}

static bool may_change_format(const struct feeder *feeder)
{
    return feeder->decoder->options->params.format == THAW_FORMAT_AUTO;
}

static enum step feed(struct feeder *feeder, struct rest *rest)
{
    struct piece *room = channel_take_empty(feeder->decoder->decoded);
    if (!room)
        return STEP_FAILED;
    struct thaw_progress progress = { .struct_size = sizeof(progress) };
    int status = thaw_stream_decode(feeder->stream, rest->bytes, rest->size, room->data, room->capacity,
                                    rest->last ? THAW_STREAM_END : 0, &progress);
    send_room(feeder, room, progress.consumed, progress.produced);
    advance(rest, progress.consumed);
    feeder->outcome->frames += progress.frames;
    if (progress.produced || progress.frames)
        feeder->outcome->engines |= 1u << progress.engine;
    if (progress.flags & THAW_PROGRESS_BETWEEN_FRAMES)
        set_mark(feeder);

    bool stretch_ended = status == THAW_E_TRAILING_DATA && feeder->outcome->consumed > feeder->stretch_start;
    if (stretch_ended && may_change_format(feeder) && rest->size > 0) {
        feeder_close(feeder);
        return STEP_AGAIN;
    }
    if (status != THAW_OK)
        return fail(feeder, status);
    bool done = rest->last ? progress.flags & THAW_PROGRESS_FINISHED
                           : rest->size == 0 && !(progress.flags & THAW_PROGRESS_MORE_OUTPUT);
    return done ? STEP_DONE : STEP_AGAIN;
}

/* What begins an input goes to the daemon even if we do not know it, as a newer one may. */
static bool begin_stretch(struct feeder *feeder)
{
    struct outcome *outcome = feeder->outcome;
    struct identity kind = kind_of(&feeder->head);
    set_mark(feeder);
    feeder->stretch_start = outcome->consumed;
    if (kind.format == THAW_FORMAT_AUTO && may_change_format(feeder)) {
        feeder->passing_through = feeder->may_pass_through && !kind.never_plain && feeder->head.size > 0;
        if (feeder->passing_through)
            return true;
        if (outcome->consumed > 0) {
            outcome->status = THAW_E_TRAILING_DATA;
            snprintf(outcome->cause, CAUSE_SIZE, "%s%s", thaw_strerror(outcome->status), kind.remark);
            return false;
        }
    }
    int status = thaw_stream_open(feeder->decoder->client, &feeder->decoder->params, &feeder->stream);
    return status == THAW_OK || fail_with_status(outcome, feeder->decoder->options, status, &feeder->head);
}

static bool is_between_stretches(const struct feeder *feeder)
{
    return !feeder->stream && !feeder->passing_through;
}

/* Until the piece is used up, or a stretch ends in it. */
static enum step run_stretch(struct feeder *feeder, struct rest *rest)
{
    enum step step = STEP_AGAIN;
    while (step == STEP_AGAIN && !is_between_stretches(feeder))
        step = feeder->passing_through ? pass_through(feeder, rest) : feed(feeder, rest);
    return step;
}

/* A head that the end of a piece cuts short is kept, and fed by itself once it is whole. */
static enum step gather_head(struct feeder *feeder, struct rest *rest)
{
    struct head *head = &feeder->head;
    size_t added = min_u64(HEAD_SIZE - head->size, rest->size);
    memcpy(head->bytes + head->size, rest->bytes, added);
    head->size += added;
    advance(rest, added);
    if (head->size < HEAD_SIZE && !rest->last)
        return STEP_DONE;
    struct head whole = *head;
    struct rest alone = { whole.bytes, whole.size, rest->last && rest->size == 0 };
    enum step step = begin_stretch(feeder) ? run_stretch(feeder, &alone) : STEP_FAILED;
    if (step == STEP_AGAIN) /* no frame with a magic number is so short */
        return fail(feeder, THAW_E_TRAILING_DATA);
    return step == STEP_DONE && rest->size > 0 ? STEP_AGAIN : step;
}

bool feeder_take(struct feeder *feeder, const uint8_t *bytes, size_t size, bool last)
{
    struct rest rest = { bytes, size, last };
    enum step step = STEP_AGAIN;
    while (step == STEP_AGAIN) {
        if (!is_between_stretches(feeder)) {
            step = run_stretch(feeder, &rest);
        } else if (may_change_format(feeder) && (feeder->head.size > 0 || rest.size < HEAD_SIZE)) {
            step = gather_head(feeder, &rest);
        } else {
            feeder->head = head_of(rest.bytes, rest.size);
            step = begin_stretch(feeder) ? STEP_AGAIN : STEP_FAILED;
        }
    }
    return step == STEP_DONE;
}
