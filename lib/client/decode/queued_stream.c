#include "lib/client/decode/queued_stream.h"

#include "lib/client/link/call.h"

#include <string.h>

void thawlib_queued_stream_begin(struct queued_stream *stream, struct place start)
{
    *stream = (struct queued_stream){ .epoch = stream->epoch,
                                      .start = start,
                                      .reached = { start.input, start.output, start.frames, NULL },
                                      .boundary = start,
                                      .sent_input = start.input,
                                      .good_input = start.input };
}

static int send_message(const struct queued_stream *stream, thaw_client *client, enum thaw_wire_type type,
                        struct request *request, struct iovec body, struct iovec rest)
{
    request->tag = client->next_tag++;
    struct thaw_wire_header header = { (uint32_t)(sizeof header + body.iov_len + rest.iov_len), type, 0, request->tag };
    struct transmission transmission = { request, { { &header, sizeof header }, body, rest }, .epoch = stream->epoch };
    return thawlib_send(client, &transmission);
}

bool thawlib_can_use_checkpoints(const thaw_client *client)
{
    const size_t longest = sizeof(struct thaw_wire_header) + sizeof(struct thaw_wire_stream) +
                           sizeof(struct thaw_wire_checkpoint) + THAW_WIRE_HISTORY_BYTES;
    return client->limits.features & THAW_WIRE_FEATURE_CHECKPOINTS && client->limits.max_message_size >= longest;
}

int thawlib_queued_stream_open(struct queued_stream *stream, thaw_client *client, struct thaw_wire_params params,
                               struct request *request)
{
    const struct checkpoint *checkpoint = stream->start.checkpoint;
    if (client->connection.epoch != 0 && !(client->limits.features & THAW_WIRE_FEATURE_QUEUED_FEEDS))
        return FAIL(THAW_E_UNSUPPORTED, "the daemon is older than this client; restart it");
    struct thaw_wire_stream body = { .id = next_id(&client->last_stream_id), .params = params };
    struct iovec rest = { 0 };
    if (checkpoint)
        rest = (struct iovec){ (void *)&checkpoint->wire, sizeof checkpoint->wire + history_size(&checkpoint->wire) };
    stream->id = body.id;
    stream->epoch = client->connection.epoch;
    return send_message(stream, client, THAW_WIRE_OPEN_STREAM, request, (struct iovec){ &body, sizeof body }, rest);
}

int thawlib_queued_stream_feed(struct queued_stream *stream, thaw_client *client, struct thaw_wire_feed feed,
                               struct request *request)
{
    feed.id = stream->id;
    feed.flags |= THAW_WIRE_FEED_QUEUED;
    stream->sent_input += feed.input.size;
    stream->end_was_sent = feed.flags & THAW_WIRE_FEED_END;
    return send_message(stream, client, THAW_WIRE_FEED_STREAM, request, (struct iovec){ &feed, sizeof feed },
                        (struct iovec){ 0 });
}

void thawlib_queued_stream_close(struct queued_stream *stream, thaw_client *client)
{
    if (stream->id != 0 && stream->epoch == client->connection.epoch)
        thawlib_notify(client, THAW_WIRE_CLOSE_STREAM, stream->id);
    stream->id = 0;
}

bool thawlib_queued_stream_believes(const struct queued_stream *stream, const struct thaw_wire_queued_progress *answer,
                                    uint64_t room, bool more_are_in_flight)
{
    const struct thaw_wire_progress *progress = &answer->progress;
    const struct place *start = &stream->start, *reached = &stream->reached;
    if (progress->consumed > stream->sent_input - reached->input || progress->produced > room ||
        answer->boundary_input > reached->input + progress->consumed - start->input ||
        answer->boundary_output > reached->output + progress->produced - start->output)
        return false;
    if (progress->status != THAW_OK || progress->consumed > 0 || progress->produced > 0)
        return true;
    return progress->room_wanted != 0 ? progress->room_wanted > room
                                      : progress->flags & THAW_WIRE_FINISHED || more_are_in_flight ||
                                            (reached->input == stream->sent_input && !stream->end_was_sent);
}

void thawlib_queued_stream_advance(struct queued_stream *stream, const struct thaw_wire_queued_progress *answer)
{
    const struct thaw_wire_progress *progress = &answer->progress;
    const struct place *start = &stream->start;
    stream->reached.input += progress->consumed;
    stream->reached.output += progress->produced;
    stream->reached.frames += progress->frames;
    stream->boundary = (struct place){ start->input + answer->boundary_input, start->output + answer->boundary_output,
                                       stream->reached.frames, answer->boundary_input == 0 ? start->checkpoint : NULL };
    stream->good_input = start->input + answer->good_input;
    stream->room_wanted = progress->room_wanted;
    stream->detail = progress->detail;
}

void thawlib_queued_stream_take_checkpoints(const struct queued_stream *stream, const struct reply *reply,
                                            struct decoded output, struct checkpoints *checkpoints)
{
    struct thaw_wire_checkpoint_list list;
    struct thaw_wire_checkpoint wire;
    size_t at = sizeof(struct thaw_wire_queued_progress) + sizeof list;
    if (reply->size < at)
        return;
    memcpy(&list, reply->body + at - sizeof list, sizeof list);
    for (; list.count > 0 && list.stride >= sizeof wire && list.stride <= reply->size - at; list.count--) {
        memcpy(&wire, reply->body + at, sizeof wire);
        at += list.stride;
        wire.input += stream->start.input;
        wire.output += stream->start.output;
        wire.frames += stream->start.frames;
        const uint64_t in_room = wire.output - output.start;
        if (in_room >= history_size(&wire) && in_room <= output.size && wire.input <= stream->reached.input)
            thawlib_checkpoints_note(checkpoints, &wire, output.data + in_room);
    }
}
