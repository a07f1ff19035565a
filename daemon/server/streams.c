#include "daemon/server/streams.h"

#include "daemon/server/admission.h"
#include "daemon/server/quota.h"
#include "daemon/server/reply.h"
#include "daemon/service.h"
#include "lib/common/bytes.h"

#include <inttypes.h>
#include <stdlib.h>

struct client_stream {
    struct connection *owner;
    struct feed_context feeds;
    struct thaw_wire_params params; /* with no dictionary id: the client may unload it and use the id again */
    struct resource *dictionary;
    struct feed *feed;                 /* in flight */
    struct thaw_wire_progress failure; /* what later feeds are told */
    uint64_t window_bytes;             /* that its user is charged */
    bool finished, closed;
    bool ended; /* in any way */
    bool releasing;
    struct chore release;
};

struct feed {
    struct work work;
    struct client_stream *stream;
    uint64_t input_size;
    bool last;
};

/* False if the stream has grown past what its user, or all users, may hold. */
static bool charge_window(struct client_stream *stream)
{
    const uint64_t held = stream->feeds.state ? stream->feeds.state->held : 0, before = stream->window_bytes;
    const bool allowed = held <= before || !quota_excess(stream->owner->user, QUOTA_WINDOW_BYTES, held - before).key;
    if (allowed) {
        quota_remove(stream->owner, QUOTA_WINDOW_BYTES, before);
        quota_add(stream->owner, QUOTA_WINDOW_BYTES, held);
        stream->window_bytes = held;
    }
    return allowed;
}

static void release_state(struct chore *chore)
{
    struct decoder_state *state = CONTAINER_OF(chore, struct client_stream, release)->feeds.state;
    state->release(state);
}

/* The state has gone first, as it may refer to the dictionary. */
static void free_if_closed(struct client_stream *stream)
{
    if (!stream->closed || stream->releasing)
        return;
    resource_unref(stream->dictionary);
    connection_unref(stream->owner);
    free(stream);
}

static void after_release(struct chore *chore)
{
    struct client_stream *stream = CONTAINER_OF(chore, struct client_stream, release);
    stream->releasing = false;
    stream->feeds.state = NULL;
    charge_window(stream);
    free_if_closed(stream);
}

/* For a stream that will decode no more, and has no feed in flight. */
static void wind_up(struct client_stream *stream)
{
    struct connection *owner = stream->owner;
    owner->unfinished_streams -= !stream->ended;
    owner->server->counts.unfinished_streams -= !stream->ended;
    stream->ended = true;
    server_trim_soon(owner->server);
    if (stream->closed)
        quota_remove(owner, QUOTA_STREAMS, 1);
    if (!stream->releasing && stream->feeds.state) {
        stream->releasing = true;
        chore_start(owner->user, LANE_MEMORY, &stream->release, release_state, after_release);
    }
    free_if_closed(stream);
}

static void close_stream(struct client_stream *stream)
{
    stream->closed = true;
    if (!stream->feed)
        wind_up(stream);
}

static void create_stream(const struct call *call, struct resource *dictionary)
{
    struct connection *connection = call->connection;
    struct client_stream *stream = calloc(1, sizeof *stream);
    if (!stream || !thawlib_table_add(&connection->streams, call->body.stream.id, stream)) {
        free(stream);
        reply_status(connection, call->tag, THAW_E_NO_MEMORY);
        return;
    }
    stream->params = call->body.stream.params;
    stream->params.dictionary = 0;
    stream->dictionary = dictionary;
    if (dictionary)
        dictionary->references++;
    stream->owner = connection;
    connection->references++;
    connection->unfinished_streams++;
    connection->server->counts.unfinished_streams++;
    quota_add(connection, QUOTA_STREAMS, 1);
    reply_status(connection, call->tag, THAW_OK);
}

void handle_open_stream(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_stream *wanted = &call->body.stream;
    if (!check_reserved(call, wanted->reserved) || !check_new_id(call, &connection->streams, wanted->id, "stream") ||
        !check_limit(call, connection->streams.count, 1, connection->limits->streams, "max-streams") ||
        !check_quota(call, QUOTA_STREAMS, 1))
        return;
    if (!params_supported(&wanted->params, service_formats())) {
        refuse(connection, call->tag, THAW_E_UNSUPPORTED, "the format, the engine or a flag is not supported");
        return;
    }
    struct resource *dictionary = NULL;
    if (wanted->params.dictionary != 0) {
        dictionary = find_by_id(call, &connection->dictionaries, wanted->params.dictionary, "dictionary");
        if (!dictionary)
            return;
    }
    create_stream(call, dictionary);
}

static uint8_t progress_flags(const struct feed *feed, const struct job *job)
{
    if (job->status != THAW_OK || feed->stream->feeds.state || job->room_wanted != 0)
        return 0;
    return THAW_WIRE_BETWEEN_FRAMES | (feed->last && job->consumed == feed->input_size ? THAW_WIRE_FINISHED : 0);
}

static void complete_feed(struct operation *operation)
{
    struct feed *feed = (struct feed *)operation;
    struct client_stream *stream = feed->stream;
    struct job *job = feed->work.request.jobs;
    if (!charge_window(stream) && job->status == THAW_OK) {
        stream->owner->server->counts.limit_refusals++;
        job->status = THAW_E_WINDOW_BYTES;
        job->room_wanted = 0;
    }
    const struct thaw_wire_progress progress = { .status = job->status,
                                                 .engine = job->engine_used,
                                                 .flags = progress_flags(feed, job),
                                                 .consumed = job->consumed,
                                                 .produced = job->size,
                                                 .frames = job->frames,
                                                 .room_wanted = job->room_wanted,
                                                 .detail = job->detail };
    reply_with(operation->connection, THAW_WIRE_PROGRESS, operation->tag, &progress, sizeof progress);

    stream->feed = NULL;
    stream->finished = (progress.flags & THAW_WIRE_FINISHED) != 0;
    stream->failure =
        (struct thaw_wire_progress){ .status = job->status, .engine = job->engine_used, .detail = job->detail };
    if (stream->finished || stream->closed || job->status != THAW_OK)
        wind_up(stream);
    work_end(&feed->work);
    work_free(&feed->work);
}

static void begin_feed(const struct call *call, struct client_stream *stream)
{
    const struct thaw_wire_feed *wanted = &call->body.feed;
    struct admission admission;
    struct feed *feed = work_begin(&admission, call, sizeof *feed, 1, call->body_end);
    if (!feed)
        return;
    struct job *job = feed->work.request.jobs;
    admit(&admission, &(struct thaw_wire_item){ wanted->input, wanted->output, stream->params }, job);
    if (job->status != THAW_OK) {
        reply_status(call->connection, call->tag, job->status);
        work_end(&feed->work);
        work_free(&feed->work);
        return;
    }

    feed->stream = stream;
    feed->input_size = wanted->input.size;
    feed->last = (wanted->flags & THAW_WIRE_FEED_END) != 0;
    job->feeds = &stream->feeds;
    job->dictionary = stream->dictionary ? &stream->dictionary->memory : NULL;
    job->more_input = !feed->last;
    stream->feed = feed;
    work_submit(&feed->work, complete_feed);
}

void handle_feed(const struct call *call)
{
    struct connection *connection = call->connection;
    const struct thaw_wire_feed *wanted = &call->body.feed;
    if (!check_reserved(call, wanted->flags & ~(uint32_t)THAW_WIRE_FEED_END))
        return;
    struct client_stream *stream = find_by_id(call, &connection->streams, wanted->id, "stream");
    if (!stream)
        return;

    if (stream->feed)
        refuse(connection, call->tag, THAW_E_AGAIN, "stream %" PRIu32 " has a feed in flight", wanted->id);
    else if (stream->failure.status != THAW_OK)
        reply_with(connection, THAW_WIRE_PROGRESS, call->tag, &stream->failure, sizeof stream->failure);
    else if (stream->finished && (wanted->input.size > 0 || !(wanted->flags & THAW_WIRE_FEED_END)))
        refuse(connection, call->tag, THAW_E_INVALID, "the input of stream %" PRIu32 " has ended", wanted->id);
    else
        begin_feed(call, stream);
}

void handle_close_stream(const struct call *call)
{
    struct connection *connection = call->connection;
    if (!check_reserved(call, call->body.id.reserved))
        return;
    struct client_stream *stream = find_by_id(call, &connection->streams, call->body.id.id, "stream");
    if (!stream || !acknowledge_after(connection, call->tag, stream->feed ? &stream->feed->work.operation : NULL))
        return;
    thawlib_table_take(&connection->streams, call->body.id.id);
    close_stream(stream);
}

void streams_drop_all(struct connection *connection)
{
    size_t cursor = 0;
    for (struct client_stream *each; (each = thawlib_table_next(&connection->streams, &cursor));)
        close_stream(each);
    thawlib_table_clear(&connection->streams);
}
