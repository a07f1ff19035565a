#include "lib/client/decode/restart.h"

#include "lib/client/decode/carried.h"
#include "lib/client/decode/dictionary.h"
#include "lib/client/link/call.h"

#include <inttypes.h>
#include <string.h>

#define MOST_LOSSES_WITHOUT_OUTPUT 8

struct head {
    uint8_t bytes[LONG_HEAD_SIZE];
    size_t size;
};

static int restart_as(struct restarter *restarter, struct place place, enum thaw_format format)
{
    struct pipeline *pipeline = restarter->pipeline;
    if (place.input > 0 && !restarter->dictionary && !restarter->has_sought_dictionary &&
        source_can_seek(&pipeline->source)) {
        restarter->has_sought_dictionary = true;
        restarter->dictionary = thawlib_load_carried_dictionary(&pipeline->source);
    }
    pipeline->params.format = (uint8_t)format;
    pipeline->params.dictionary = restarter->dictionary ? restarter->dictionary->id : 0;
    int status = thawlib_source_move(&pipeline->source, place.input);
    if (status == THAW_OK)
        thawlib_pipeline_start(pipeline, place);
    return status;
}

int thawlib_restart(struct restarter *restarter, struct place place)
{
    return restart_as(restarter, place, restarter->given_format);
}

static bool is_loss(int status)
{
    return status == THAW_E_DISCONNECTED || status == THAW_E_SHUTDOWN || status == THAW_E_DEVICE;
}

/* A second loss in the very feeds that would have given new output is taken to be this input's doing. */
static bool is_hopeless(struct restarter *restarter, uint64_t position)
{
    const struct pipeline *pipeline = restarter->pipeline;
    if (restarter->position_at_loss != position)
        restarter->losses_here = 0;
    restarter->position_at_loss = position;
    const bool is_same_place = pipeline->stream.sent_input > pipeline->stream.reached.input &&
                               pipeline->fault.status != THAW_E_SHUTDOWN &&
                               position - pipeline->stream.reached.output < pipeline->pacing.room_size;
    return ++restarter->losses_here >= (is_same_place ? 2 : MOST_LOSSES_WITHOUT_OUTPUT);
}

static int give_up(const struct restarter *restarter, uint64_t position, int status, const char *cause,
                   const char *remark)
{
    return FAIL(status, "%s, at input offset %" PRIu64 " and output offset %" PRIu64 "%s", cause,
                restarter->pipeline->stream.reached.input, position, remark);
}

static int give_up_on_daemon(const struct restarter *restarter, uint64_t position)
{
    return give_up(restarter, position, THAW_E_DISCONNECTED, status_text(THAW_E_DISCONNECTED),
                   restarter->pipeline->client->recovery.timeout_ms != 0 ? "; no daemon came back" : "");
}

static bool has_left(const thaw_client *client, const void *pipeline)
{
    return client->connection.epoch != ((const struct pipeline *)pipeline)->stream.epoch || thawlib_is_interrupted();
}

static int resume(struct restarter *restarter, uint64_t position)
{
    struct pipeline *pipeline = restarter->pipeline;
    thaw_client *client = pipeline->client;
    const struct fault *loss = &pipeline->fault;
    if (client->recovery.timeout_ms == 0)
        return give_up(restarter, position, loss->status, loss->text, "");
    if (!thawlib_source_can_return(&pipeline->source, pipeline->stream.boundary.input))
        return give_up(restarter, position, loss->status, loss->text, "; a pipe cannot be read again");
    if (is_hopeless(restarter, position))
        return loss->status == THAW_E_DEVICE
                   ? give_up(restarter, position, loss->status, loss->text, "")
                   : give_up(restarter, position, THAW_E_CRASHED, status_text(THAW_E_CRASHED), "");
    if (loss->status == THAW_E_SHUTDOWN)
        thawlib_wait_for_daemon(client, has_left, pipeline, deadline_after(client->recovery.timeout_ms));
    int status = thawlib_ensure_connected(client);
    if (status == THAW_E_NO_DAEMON)
        return give_up_on_daemon(restarter, position);
    return status == THAW_OK ? thawlib_restart(restarter, pipeline->stream.boundary) : status;
}

static int read_head(struct pipeline *pipeline, uint64_t offset, size_t wanted, struct head *head)
{
    *head = (struct head){ 0 };
    int status = thawlib_source_move(&pipeline->source, offset);
    if (status == THAW_OK)
        status = thawlib_pipeline_await_input(pipeline, offset + wanted);
    for (struct extent extent; status == THAW_OK && head->size < wanted &&
                               (extent = thawlib_source_view(&pipeline->source, offset + head->size)).size > 0;) {
        const size_t size = min_u64(extent.size, wanted - head->size);
        memcpy(head->bytes + head->size, extent.data, size);
        head->size += size;
    }
    return status;
}

/* gzip's members may be padded with zeros. A stream knows that, unless it has started between a member and them. */
static int pass_padding(struct pipeline *pipeline, uint64_t *offset, struct head *next)
{
    for (;;) {
        int status = thawlib_pipeline_await_input(pipeline, *offset + 1);
        const struct extent extent = thawlib_source_view(&pipeline->source, *offset);
        size_t zeros = 0;
        while (zeros < extent.size && extent.data[zeros] == 0)
            zeros++;
        *offset += zeros;
        if (status != THAW_OK || zeros == 0)
            return status == THAW_OK ? read_head(pipeline, *offset, HEAD_SIZE, next) : status;
        thawlib_source_release(&pipeline->source, *offset);
    }
}

static int fail_at(const struct pipeline *pipeline, int status, uint64_t offset, const char *remark)
{
    return FAIL(status, "%s, at input offset %" PRIu64 "%s",
                status == pipeline->fault.status ? pipeline->fault.text : status_text(status), offset, remark);
}

/* The daemon has found no frame of the stream's format at this place. */
static int look_beyond(struct restarter *restarter, struct place place)
{
    struct pipeline *pipeline = restarter->pipeline;
    const uint32_t flags = pipeline->source.given.flags;
    struct head head;
    const bool is_free = restarter->given_format == THAW_FORMAT_AUTO,
               is_at_start = place.input == pipeline->stream.start.input;
    const bool is_by_suffix = is_free && pipeline->params.format != THAW_FORMAT_AUTO;
    const bool tries_suffix = is_free && is_at_start && !is_by_suffix && find_suffix(restarter->path) &&
                              (place.input == 0 || restarter->goes_by_suffix);
    int status = read_head(pipeline, place.input, tries_suffix ? LONG_HEAD_SIZE : HEAD_SIZE, &head);
    if (status != THAW_OK)
        return status;
    const enum thaw_format named =
        tries_suffix ? format_by_suffix(restarter->path, head.bytes, head.size) : THAW_FORMAT_AUTO;
    restarter->goes_by_suffix |= named != THAW_FORMAT_AUTO;
    if (named != THAW_FORMAT_AUTO)
        return restart_as(restarter, place, named);
    if (head.size > 0 && head.bytes[0] == 0 && is_at_start && place.input > 0) {
        struct place beyond = place;
        status = pass_padding(pipeline, &beyond.input, &head);
        const bool is_padding = head.size == 0 || identify_head(head.bytes, head.size).format == THAW_FORMAT_GZIP;
        if (status == THAW_OK && (is_padding || !thawlib_source_can_return(&pipeline->source, place.input)))
            return thawlib_restart(restarter, beyond);
        if (status != THAW_OK || (status = read_head(pipeline, place.input, HEAD_SIZE, &head)) != THAW_OK)
            return status;
    }
    const struct identity identity = identify_head(head.bytes, head.size);
    restarter->has_ended = head.size == 0 && (place.input > 0 || flags & (THAW_ALLOW_EMPTY | THAW_PASS_THROUGH));
    if (restarter->has_ended)
        return THAW_OK;
    if (is_free && identity.format != THAW_FORMAT_AUTO && !is_at_start &&
        pipeline->fault.status == THAW_E_TRAILING_DATA)
        return thawlib_restart(restarter, place);
    restarter->is_passing = is_free && identity.format == THAW_FORMAT_AUTO && flags & THAW_PASS_THROUGH &&
                            !identity.never_plain && !pipeline->target.region && !(is_by_suffix && is_at_start);
    if (restarter->is_passing) {
        pipeline->stream.reached = pipeline->stream.boundary = place;
        return THAW_OK;
    }
    restarter->at_fault = identity;
    status = pipeline->fault.status;
    if (status == THAW_E_TRUNCATED)
        return fail_at(pipeline, status, pipeline->source.filled, "");
    return fail_at(pipeline, place.input > 0 ? THAW_E_TRAILING_DATA : status, place.input, identity.remark);
}

/* Joined files may each carry a dictionary, and only a stream from the start meets them all. */
static bool has_missed_dictionary(struct restarter *restarter)
{
    const struct pipeline *pipeline = restarter->pipeline;
    const bool is_new = restarter->lacked_dictionary_at != pipeline->stream.boundary.input + 1;
    restarter->lacked_dictionary_at = pipeline->stream.boundary.input + 1;
    return is_new && pipeline->stream.start.input > 0 && thawlib_source_can_return(&pipeline->source, 0);
}

static int take_fault(struct restarter *restarter, uint64_t position)
{
    const struct pipeline *pipeline = restarter->pipeline;
    const int status = pipeline->fault.status;
    const struct place place = pipeline->stream.boundary;
    if (is_loss(status))
        return resume(restarter, position);
    /* The loss showed while memory was being shared, and that call has waited for the next daemon already. */
    if (status == THAW_E_NO_DAEMON)
        return give_up_on_daemon(restarter, position);
    if (status < THAW_E_CORRUPT)
        return FAIL_AGAIN(&pipeline->fault);
    if ((status == THAW_E_DICTIONARY_NEEDED || status == THAW_E_DICTIONARY_WRONG) && has_missed_dictionary(restarter))
        return thawlib_restart(restarter, (struct place){ 0 });
    const bool is_at_head = status == THAW_E_TRAILING_DATA || status == THAW_E_UNKNOWN_FORMAT ||
                            (status == THAW_E_TRUNCATED && pipeline->source.filled < place.input + HEAD_SIZE);
    if (is_at_head && !place.checkpoint && place.output == pipeline->stream.reached.output &&
        thawlib_source_can_return(&pipeline->source, place.input))
        return look_beyond(restarter, place);
    return status == THAW_E_TRUNCATED ? fail_at(pipeline, status, pipeline->source.filled, "")
                                      : fail_at(pipeline, status, pipeline->stream.good_input, " or later");
}

int thawlib_restart_after_halt(struct restarter *restarter, uint64_t position)
{
    struct pipeline *pipeline = restarter->pipeline;
    switch (pipeline->halt) {
    case HALT_FINISHED:
        restarter->has_ended = true;
        return THAW_OK;
    case HALT_GPU_READY:
        pipeline->moved_at = pipeline->stream.boundary.input + 1;
        return thawlib_restart(restarter, pipeline->stream.boundary);
    case HALT_FULL:
        return FAIL(THAW_E_NO_ROOM, "the output needs more room than %" PRIu64 " bytes", pipeline->target.room);
    default:
        return take_fault(restarter, position);
    }
}
